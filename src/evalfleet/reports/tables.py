"""A summary's tables, for the terminal and Markdown alike."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalfleet.reports.layout import Cell, dollars, duration, percent, styled
from evalfleet.reports.repeated import CaseRate, Repeated
from evalfleet.reports.scores import Group, Score
from evalfleet.reports.spend import Spend
from evalfleet.terminal import harmless


class Grid(NamedTuple):
    headers: list[str]
    rows: list[list[Cell]]
    right: Sequence[int]  # The columns that hold numbers.
    names: int = 1  # So many columns, from the left, hold users' or models' text. No other cell does.


class Title(NamedTuple):
    name: str  # A user's or a model's text.
    rest: str


class Facts(NamedTuple):
    rows: list[tuple[str, Cell]]


def of_scores(scores: Mapping[str, Score], slots: int) -> Grid:
    rows = [([name], score, score.n, slots) for name, score in scores.items()]
    return _estimates(["Grader"], "Scored", rows)


def of_groups(groups: Sequence[Group]) -> Grid:
    rows = [
        ([harmless(group.value or "(none)", line_chars=80), name], score, score.n, group.slots)
        for group in groups
        for name, score in group.scores.items()
    ]
    return _estimates(["Value", "Grader"], "Scored", rows)


def of_repeated(repeated: Mapping[str, Repeated], *, gaps: bool) -> Grid:
    rows = [
        ([name, measure], rate, rate.cases, rate.cases + rate.undefined)
        for name, own in repeated.items()
        for measure, rate in (
            (f"pass@{own.k}", own.pass_at_k),
            (f"pass^{own.k}", own.pass_hat_k),
            ("majority", own.majority),
        )
    ]
    return _estimates(["Grader", "Measure"], "Cases", rows, bounded=gaps)


def _estimates(
    labels: list[str],
    counts: str,
    estimates: Sequence[tuple[list[str], Score | CaseRate, int, int]],
    *,
    bounded: bool = False,
) -> Grid:
    """Each estimate comes with its labels, how many it counts, and how many it would with no gaps."""
    bounded = bounded or any(count < whole for _, _, count, whole in estimates)
    rows: list[list[Cell]] = [
        [
            *names,
            styled("No score", "yellow") if found.mean is None else styled(percent(found.mean), "bold"),
            _span(found.ci95) if found.ci95 else "",
            styled(f"{count:,} of {whole:,}", "yellow" if count < whole else ""),
            *[_span(found.bounds) if count else ""] * bounded,
        ]
        for names, found, count, whole in estimates
    ]
    headers = [*labels, "Score", "95% interval", counts, *["Bounds"] * bounded]
    return Grid(headers, rows, right=[len(labels), len(labels) + 2], names=len(labels))


def _span(ends: tuple[float, float]) -> str:
    return f"{percent(ends[0])} to {percent(ends[1])}"


def of_spend(label: str, spends: Mapping[str, Spend]) -> Grid:
    rows: list[list[Cell]] = [
        [
            name,
            f"{spend.requests:,}",
            _known(f"{spend.input_tokens:,}", spend.requests_usage_unknown, spend.requests),
            _known(f"{spend.output_tokens:,}", spend.requests_usage_unknown, spend.requests),
            _known(dollars(spend.cost_usd), spend.requests_cost_unknown, spend.requests),
            duration(spend.latency_ms.p50) if spend.latency_ms else "",
        ]
        for name, spend in spends.items()
    ]
    return Grid(
        [label, "Requests", "Tokens in", "Tokens out", "Cost", "Median time"], rows, right=range(1, 6)
    )


def _known(total: str, unknown: int, requests: int) -> str:
    if unknown == requests or total == "unknown":
        return "unknown"
    return f"≥ {total}" if unknown else total
