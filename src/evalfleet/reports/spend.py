"""What a run's requests used and cost, and how long they took."""

from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec import Struct, structs

from evalfleet.stats import percentile
from evalfleet_ledger.reading.totals import Bill

UNNAMED = "unknown"  # Stands for a served model that the provider did not name.


class Latency(Struct, frozen=True):
    """Of the requests that were answered, in milliseconds."""

    n: int
    p50: int
    p90: int
    p95: int
    p99: int


class Spend(Struct, frozen=True):
    """Totals cover the known part."""

    requests: int
    requests_usage_unknown: int
    requests_cost_unknown: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_usd: float | None  # None: no part of it is known.
    latency_ms: Latency | None  # None: no request was answered.


class RunSpend(Spend, frozen=True):
    by_role: dict[str, Spend]
    by_served_model: dict[str, Spend]


def run_spend(bills: list[Bill]) -> RunSpend:
    return RunSpend(
        **structs.asdict(_spend(bills)),
        by_role=_spend_by(bills, lambda bill: bill.role),
        by_served_model=_spend_by(bills, lambda bill: bill.served_model or UNNAMED),
    )


def _spend(bills: list[Bill]) -> Spend:
    requests = sum(bill.requests for bill in bills)
    cost_unknown = requests - sum(bill.with_cost for bill in bills)
    cost_known = not cost_unknown or any(bill.priced for bill in bills)
    return Spend(
        requests=requests,
        requests_usage_unknown=requests - sum(bill.with_usage for bill in bills),
        requests_cost_unknown=cost_unknown,
        input_tokens=sum(bill.input_tokens for bill in bills),
        output_tokens=sum(bill.output_tokens for bill in bills),
        total_tokens=sum(bill.input_tokens + bill.output_tokens for bill in bills),
        cached_tokens=sum(bill.cached_tokens for bill in bills),
        cache_write_tokens=sum(bill.cache_write_tokens for bill in bills),
        reasoning_tokens=sum(bill.reasoning_tokens for bill in bills),
        # Rounded, or the order in which Postgres added them up would show in the last digits.
        cost_usd=round(sum((bill.cost_usd for bill in bills), 0.0), 10) if cost_known else None,
        latency_ms=_latency(bills),
    )


def _latency(bills: list[Bill]) -> Latency | None:
    counts = Counter[int]()
    for bill in bills:
        counts.update(bill.latencies)
    if not counts:
        return None
    return Latency(counts.total(), *(percentile(counts, percent) for percent in (50, 90, 95, 99)))


def _spend_by(bills: list[Bill], key: Callable[[Bill], str]) -> dict[str, Spend]:
    split = defaultdict[str, list[Bill]](list)
    for bill in bills:
        split[key(bill)].append(bill)
    return {name: _spend(split[name]) for name in sorted(split)}
