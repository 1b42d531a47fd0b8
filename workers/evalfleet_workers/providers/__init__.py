"""Wire protocols. An adapter encodes and decodes; `transport`, which imports aiohttp, sends."""

from functools import cache
from pkgutil import resolve_name

from evalfleet_ledger.errors import UsageError
from evalfleet_workers.plugins import installed
from evalfleet_workers.providers.adapter import Adapter, Call, Decoded, Encoded, Tool

__all__ = ["Adapter", "Call", "Decoded", "Encoded", "Tool", "adapter_for"]

ENTRY_POINT_GROUP = "evalfleet.protocols"
_BUILT_IN = {
    "openai-chat": "openai_chat:OpenAIChat",
    "openai-responses": "openai_responses:OpenAIResponses",
    "anthropic": "anthropic:Anthropic",
    "gemini": "gemini:Gemini",
}


@cache
def adapter_for(api: str) -> Adapter:
    if api in _BUILT_IN:
        adapter: Adapter = resolve_name(f"{__name__}.{_BUILT_IN[api]}")()
        return adapter
    cls = installed(ENTRY_POINT_GROUP, api, kind="api", base=Adapter, built_in=_BUILT_IN)  # type: ignore[type-abstract]
    try:
        adapter = cls()
    except Exception as error:
        raise UsageError(f"Cannot load the api {api!r} from {cls.__module__}: {error!r:.300}") from error
    adapter.name = api
    return adapter
