"""One HTTP request per call, for every protocol."""

import ssl
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Self

import aiohttp
from msgspec import Struct
from msgspec.structs import replace

from evalfleet_ledger.outcomes import Answer, Exchange, Failure, Reason
from evalfleet_ledger.plan import Route
from evalfleet_ledger.text import write_json
from evalfleet_workers.providers import adapter_for, azure, network, posting
from evalfleet_workers.providers.adapter import Adapter, Decoded, Encoded, Json
from evalfleet_workers.providers.errors import classify
from evalfleet_workers.providers.link import BadReply, Received
from evalfleet_workers.providers.redact import KEY_MIN_CHARS, Redactor, without_login

REPLY_MAX_BYTES = 32 << 20
STREAM_MAX_BYTES = 128 << 20  # A stream wraps each token in a few hundred bytes.
DETAIL_MAX_CHARS = 500


class _Endpoint(Struct):
    """What is worked out once for a URL, model and key."""

    adapter: Adapter
    target: posting.Target
    redactor: Redactor | None
    is_azure: bool
    proven_params: Json | None = None  # The route's parameters when it last answered.


class Transport:
    """A worker's connections. Use it as an async context manager."""

    async def __aenter__(self) -> Self:
        self._endpoints: dict[tuple[object, ...], _Endpoint] = {}
        self._pool = posting.connector()
        return self

    async def __aexit__(self, *_: object) -> None:
        for endpoint in self._endpoints.values():
            endpoint.target.close()
        await self._pool.close()

    async def send(self, route: Route, encoded: Encoded, *, request_id: str, api_key: str | None) -> Exchange:
        """Send once. Whatever goes wrong comes back as a `Failure`; only cancellation is raised."""
        key = api_key.strip() if api_key else None
        if key and not (key.isascii() and key.isprintable()):
            detail = f"The key in {route.api_key_env} holds a line break or a character that is not ASCII."
            return Exchange(outcome=Failure(Reason.AUTH, detail))
        try:
            endpoint = self._endpoint(route, encoded, key)
            data = write_json(encoded.body)
        except Exception as error:
            detail = _one_line(f"Cannot make a request for {route.base_url}: {error}")
            return Exchange(outcome=Failure(Reason.BAD_REQUEST, detail))

        broken, response = None, Received(STREAM_MAX_BYTES if encoded.stream else REPLY_MAX_BYTES)
        started = time.monotonic()
        try:
            await endpoint.target.post(data, request_id, response, route.timeout_s)
        except Exception as error:
            broken = _failure(error, route)
        exchange = _exchange(route, endpoint, response, broken, round((time.monotonic() - started) * 1000))
        if endpoint.redactor:
            exchange = endpoint.redactor.clean(exchange)
        if isinstance(outcome := exchange.outcome, Failure):
            # Shortened last: a key cut in two would not be recognised.
            return replace(exchange, outcome=replace(outcome, detail=_one_line(outcome.detail)))
        if exchange.status == 200:
            endpoint.proven_params = route.params
        return exchange

    def _endpoint(self, route: Route, encoded: Encoded, key: str | None) -> _Endpoint:
        url, own = encoded.url, encoded.headers or {}
        name = (route.api, url, route.model, key, *own.items())
        if (endpoint := self._endpoints.get(name)) is None:
            adapter = adapter_for(route.api)
            headers = {
                "Content-Type": "application/json",
                "User-Agent": "evalfleet",
                **adapter.headers(key, url),
                **own,
            }
            tls = self._tls if url.lower().startswith("https:") else True
            endpoint = self._endpoints[name] = _Endpoint(
                adapter=adapter,
                target=posting.Target(self._pool, url, headers, tls),
                redactor=Redactor(key) if key and len(key) >= KEY_MIN_CHARS else None,
                is_azure=azure.is_azure(url),
            )
        return endpoint

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return network.tls_context()


def _exchange(
    route: Route, endpoint: _Endpoint, response: Received, broken: Failure | None, latency_ms: int
) -> Exchange:
    status, headers = response.status, response.headers
    if status is None:
        assert broken is not None
        return Exchange(outcome=broken, latency_ms=latency_ms)
    raw = b"".join(response.chunks)
    decoded = endpoint.adapter.read(raw, status)
    outcome = _outcome(decoded, status, headers, route, proven=endpoint.proven_params == route.params)
    # A whole answer, or an error's status, stands even if the connection then broke.
    if broken and status < 300 and isinstance(decoded.outcome, Failure):
        outcome = broken
    deployed = headers.get(azure.SERVED_MODEL_HEADER) if endpoint.is_azure else None
    return Exchange(
        outcome=outcome,
        usage=decoded.usage,
        served_model=deployed or decoded.served_model,
        status=status,
        provider_request_id=headers.get("x-request-id") or headers.get("request-id") or decoded.request_id,
        latency_ms=latency_ms,
        raw=raw or None,
    )


def _outcome(
    decoded: Decoded, status: int, headers: Mapping[str, str], route: Route, *, proven: bool
) -> Answer | Failure:
    if 300 <= status < 400:
        # Following it would send the prompt, and perhaps the key, to a place that the plan does not name.
        target = headers.get("location", "another address")
        detail = (
            f"HTTP {status}: base_url {route.base_url} redirects to {target}. Set base_url to the final URL."
        )
        return Failure(Reason.BAD_REQUEST, detail)
    if not isinstance(decoded.outcome, dict):
        return decoded.outcome
    outcome = classify(status, decoded.outcome, headers, params=route.params, proven=proven)
    if isinstance(outcome, Failure) and status in (404, 405):
        advice = f"Check base_url {route.base_url} and model {route.model!r}."
        return replace(outcome, detail=f"{advice} {outcome.detail}")
    return outcome


def _failure(error: Exception, route: Route) -> Failure:
    url = route.base_url
    match error:
        case aiohttp.ClientConnectorCertificateError():
            detail = f"Cannot trust {url}: {error.certificate_error}. Set SSL_CERT_FILE to its CA's file."
            return Failure(Reason.BAD_REQUEST, detail)
        case aiohttp.ClientHttpProxyError():
            reason = Reason.AUTH if error.status == 407 else Reason.UNREACHABLE
            return Failure(reason, f"The proxy answered HTTP {error.status} for {url}.")
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return Failure(Reason.UNREACHABLE, f"Cannot reach {url}: {error}")
        case TimeoutError():
            return Failure(Reason.TIMEOUT, f"No complete reply within {route.timeout_s:g} s.")
        case BadReply():
            return Failure(Reason.BAD_REPLY, f"The reply from {url} {error}")
        case aiohttp.ClientResponseError():
            return Failure(
                Reason.BAD_REPLY, f"The proxy's reply for {url} is not valid HTTP: {error.message}"
            )
        case ValueError():
            return Failure(Reason.BAD_REQUEST, f"Cannot make a request for base_url {url}: {error}")
        case _:
            return Failure(
                Reason.CONNECTION, f"Lost the connection to {url}: {type(error).__name__}: {error}"
            )


def _one_line(detail: str) -> str:
    """Short, and with no control character for a terminal to obey."""
    line = " ".join(without_login(detail[: DETAIL_MAX_CHARS * 8]).split())
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    return line if len(line) <= DETAIL_MAX_CHARS else line[: DETAIL_MAX_CHARS - 3] + "..."
