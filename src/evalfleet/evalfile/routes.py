"""Model entries as routes, and which key may go where. No message here repeats a URL or a key."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

import msgspec

from evalfleet.evalfile.document import Document, Place, is_one_line
from evalfleet.evalfile.schema import RouteEntry
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.plan import Route
from evalfleet_workers.providers import adapter_for

_DEFAULT_PORTS = {"http": 80, "https": 443}
_USE_A_VARIABLE = "Put the key in an environment variable, and give that variable's name in api_key_env."
_SECRET_PARAMS = ("api_key", "apikey", "api-key", "x-api-key", "authorization", "headers", "extra_headers")
_API_VERSION = re.compile(r"api-version=(\d{4}-\d\d-\d\d(-preview)?|preview|latest|v\d)")
_OF_ONE_PROTOCOL = ("base_url", "provider", "api_key_env", "params", "stream")
_PROTOCOL_PATHS = {
    "openai-chat": "/chat/completions",
    "openai-responses": "/responses",
    "anthropic": "/messages",
    "gemini": r"/models(/[^/]+)?:(streamG|g)enerateContent|/models",
}


def normalise_url(url: str) -> str:
    """One spelling for each endpoint, since it names the endpoint in identity and limits."""
    url = url.strip()
    if "@" in url.partition("//")[2].partition("/")[0] or re.search(r"\bsk-[\w-]{20}", url):
        raise UsageError(f"credentials in a URL would be stored with the run. {_USE_A_VARIABLE}")
    _, mark, query = url.partition("?")
    if "#" in url or (mark and not _API_VERSION.fullmatch(query)):
        raise UsageError(
            "remove the part from '?' or '#' on: only Azure's, such as ?api-version=2024-10-21, may stay. "
            f"Is it a key? {_USE_A_VARIABLE}"
        )
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
        if parts.scheme not in _DEFAULT_PORTS or not host or not url.isprintable() or " " in url:
            raise ValueError
        host.encode("idna")
    except ValueError:
        raise UsageError("expected an http or https URL, such as http://127.0.0.1:8000/v1.") from None
    host = f"[{host}]" if ":" in host else host
    suffix = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
    return f"{parts.scheme}://{host}{suffix}{parts.path.rstrip('/')}{mark}{query}"


def _check_path(base_url: str, api: str) -> None:
    for owner, path in _PROTOCOL_PATHS.items():
        # Azure's model inference endpoint, for Chat, does end in /models.
        if (found := re.search(f"({path})$", urlsplit(base_url).path)) and (
            owner == api or found[0] != "/models"
        ):
            also = "" if owner == api else f", and set `api: {owner}`"
            raise UsageError(f"remove {found[0]} from the end{also}: the protocol adds it.")


def _origin(url: str) -> tuple[str, str]:
    """Scheme, host and port: another port may be another server, and http shows the key to the network."""
    return urlsplit(normalise_url(url))[:2]


def _check_variable_name(name: str) -> None:
    """Many keys are valid variable names too, and the name is stored and shown."""
    random_looking = re.search("[A-Za-z0-9]{20}", name) or (
        len(name) >= 20 and re.search("[a-z]", name) and re.search("[0-9]", name)
    )
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or (random_looking and name not in os.environ):
        raise UsageError(f"expected a variable's name, such as MY_KEY, with no $. {_USE_A_VARIABLE}")


def build_route(
    document: Document, place: Place, own: dict[str, Any], primary: tuple[dict[str, Any], Route] | None = None
) -> Route:
    """`own` holds the keys that the entry sets. A fallback gets its model's keys and route as `primary`."""
    inherited = primary[0] if primary else {}
    if primary and own.get("api", primary[1].api) != primary[1].api:
        inherited = {key: value for key, value in inherited.items() if key not in _OF_ONE_PROTOCOL}
    keys = {key: value for key, value in (inherited | own).items() if key in RouteEntry.__struct_fields__}
    entry = msgspec.convert(keys, RouteEntry)
    with document.at((*place, "api")):
        adapter = adapter_for(entry.api)
    with document.at((*place, "base_url")):
        if not (url := entry.base_url or adapter.default_base_url):
            raise UsageError(f"{entry.api} has no provider of its own. Set base_url.")
        base_url = normalise_url(url)
        _check_path(base_url, entry.api)
    if not entry.model or entry.model != entry.model.strip() or not entry.model.isprintable():
        raise document.error((*place, "model"), "expected a name on one line, with no space around it.")

    if primary:
        for differs, names in (
            (entry.model != primary[1].model, ("price", "serves", "pinned")),
            (base_url != primary[1].base_url, ("provider",)),
            (_origin(base_url) != _origin(primary[1].base_url), ("api_key_env",)),
        ):
            if differs:
                keys = {key: value for key, value in keys.items() if key in own or key not in names}

    if (
        "api_key_env" not in keys
        and (home := adapter.default_base_url)
        and _origin(base_url) == _origin(home)
    ):
        keys["api_key_env"] = adapter.usual_key_env
    elif keys.get("api_key_env"):
        with document.at((*place, "api_key_env")):
            _check_variable_name(keys["api_key_env"])

    provider = keys.get("provider") or base_url
    with document.at((*place, "provider")):
        if not is_one_line(provider):
            raise UsageError("expected a name on one line.")
        provider = normalise_url(provider) if "://" in provider else provider

    for name in entry.params:
        if name.lower() in _SECRET_PARAMS:
            problem = f"params go in the request's body and are stored with the run. {_USE_A_VARIABLE}"
            raise document.error((*place, "params", name), problem)
    route = msgspec.convert(
        keys
        | {"api": entry.api, "base_url": base_url, "provider": provider, "adapter_version": adapter.version},
        Route,
    )
    for keys_to_fault, problem in adapter.refusals(route):
        raise document.error((*place, *keys_to_fault), problem)
    return route


def check_key(route: Route) -> None:
    name = route.api_key_env
    if name is None:
        return
    value = os.environ.get(name)
    if value is None or not value.strip():
        state = "not set" if value is None else "empty"
        raise UsageError(f"{route.model} needs an API key, but {name} is {state}. Run: export {name}=...")
    if not re.fullmatch(r"[!-~]+", value.strip()):  # Workers strip it too.
        raise UsageError(
            f"{name} holds a space, a line break or a character outside ASCII, so it cannot go in a header. "
            "Set it to the key alone."
        )
