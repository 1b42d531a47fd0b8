"""What a request cost: the route's own price, or the one listed by genai-prices for that exact name."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from evalfleet_ledger.identity import undated
from evalfleet_ledger.outcomes import Usage
from evalfleet_ledger.plan import Price, Route

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_TIER_PARAMS = {"service_tier": "service_tier", "serviceTier": "service_tier", "speed": "speed"}
_STANDARD_TIERS = (None, "auto", "default", "standard", "standard_only")

_Context = tuple[tuple[str, str], ...]


class _Band(Struct, frozen=True):
    """The price of a request with more than `above` input tokens."""

    above: int
    price: Price
    reasoning: float | None
    request_usd: float


def guess_usage(prompt_bytes: int, output_limit: int | None) -> Usage:
    """For budgets, tpm and estimates, where nothing is known yet."""
    return Usage(prompt_bytes // 4 + 1, output_limit or 1000)


def has_price(route: Route) -> bool:
    """The first call for a listed model imports genai-prices, so make it before calls are in flight."""
    return route.price is not None or bool(_listed(route, route.model))


def cost_usd(route: Route, usage: Usage | None, served_model: str | None) -> float | None:
    """None when the usage or the price is unknown."""
    if usage is None:
        return None
    if route.price is not None:
        return _cost(route.price, usage)
    bands = _listed(route, route.model)
    if served_model and served_model != route.model:
        if served_model not in route.serves and _undated(served_model) != _undated(route.model):
            return None
        # Snapshots of one model can differ in price.
        bands = _listed(route, served_model) or bands
    for band in bands:
        if usage.input_tokens > band.above:
            return _cost(band.price, usage, band.reasoning) + band.request_usd
    return None


def _cost(price: Price, usage: Usage, reasoning: float | None = None) -> float:
    fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    micro_usd = (
        fresh * price.input
        + usage.cached_tokens * (price.input if price.cached_input is None else price.cached_input)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    if reasoning is not None:
        micro_usd += min(usage.reasoning_tokens, usage.output_tokens) * (reasoning - price.output)
    return micro_usd / 1e6


@lru_cache(maxsize=1024)
def _undated(model: str) -> str:
    return undated(model.lower())


def _listed(route: Route, model: str) -> tuple[_Band, ...]:
    context: _Context = ()
    for param, name in _TIER_PARAMS.items():
        if (tier := route.params.get(param)) not in _STANDARD_TIERS:
            context += ((name, str(tier)),)
    caching = route.params.get("cache_control")
    hour_cache = isinstance(caching, dict) and caching.get("ttl") == "1h"
    # Listed prices change with the date, and some with the time of day.
    return _bands(route.base_url, model, context, hour_cache, int(time.time() // 60))


@lru_cache(maxsize=1024)
def _bands(base_url: str, model: str, context: _Context, hour_cache: bool, minute: int) -> tuple[_Band, ...]:
    """From the longest prompts down; empty when there is no price."""
    found = _find(base_url, model.lower())
    if found is None:
        return ()
    info, is_own = found
    now = datetime.fromtimestamp(minute * 60, UTC)
    # genai-prices would silently give the standard price for a tier that it does not know.
    variants = (info.price_variants or []) if is_own else []
    if context and not any(
        variant.when == dict(context) and (variant.constraint is None or variant.constraint.active(now))
        for variant in variants
    ):
        return ()
    return tuple(_split(info.get_prices(now, dict(context)), hour_cache))


def _split(prices: "ModelPrice", hour_cache: bool) -> Iterator[_Band]:
    rates = {key: rate for key, rate in vars(prices).items() if rate is not None}
    if rates and not {"input_mtok", "output_mtok"} <= rates.keys():
        return  # Not billed by the token. No rates at all means a free model.
    cache_write = "cache_write_1h_mtok" if hour_cache else "cache_write_mtok"
    if hour_cache and cache_write not in rates:
        return
    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    for above in sorted(starts | {-1}, reverse=True):
        usd = {key: _rate_above(rate, above) for key, rate in rates.items()}
        price = Price(
            input=usd.get("input_mtok", 0),
            output=usd.get("output_mtok", 0),
            cached_input=usd.get("cache_read_mtok"),
            cache_write=usd.get(cache_write),
        )
        yield _Band(above, price, usd.get("output_reasoning_mtok"), usd.get("requests_kcount", 0) / 1000)


def _rate_above(rate: Any, above: int) -> float:
    if not hasattr(rate, "tiers"):
        return float(rate)
    return float(next((tier.price for tier in reversed(rate.tiers) if tier.start <= above), rate.base))


@lru_cache(maxsize=1024)
def _find(base_url: str, model: str) -> "tuple[ModelInfo, bool] | None":
    """The listing, and whether it is the host's own and not borrowed from the model's maker."""
    names = (model, _undated(model))
    if not any(map(_may_be_listed, names)):
        return None
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    # A host that is not listed is taken for a gateway to the model's maker.
    host = base_url if any(re.match(p.api_pattern, base_url) for p in snapshot.providers) else None
    for name in names:
        try:
            provider, info = snapshot.find_provider_model(name, None, None, host)
        except LookupError:
            continue
        if name == info.id.lower() or name in _spelled_out(info.match):
            return info, any(info is own for own in provider.models)
    return None


def _spelled_out(clause: Any) -> Iterator[str]:
    """The names that a listing gives in full. Its prefixes and patterns also match other models."""
    if hasattr(clause, "equals"):
        yield clause.equals.lower()
    for inner in getattr(clause, "or_", ()):
        yield from _spelled_out(inner)


@cache
def _may_be_listed(name: str) -> bool:
    """Look for the name in the price list's source, which is far quicker than importing it."""
    spec = find_spec("genai_prices")
    assert spec is not None and spec.origin is not None
    return ascii(name).encode() in Path(spec.origin).with_name("data.py").read_bytes().lower()
