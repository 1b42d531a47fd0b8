"""The geometry of plots. `templates/plots.html` draws it.

Positions are percentages, so a plot fills any width while its text keeps its size.
"""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import Literal, NamedTuple

from evalfleet.reports.comparison import Paired
from evalfleet.reports.layout import counted, duration
from evalfleet_ledger.reading.timeline import Interval

_BARS_MIN = 12
# Ten to a decade, each about a quarter above the last.
_EDGES_MS = sorted(
    {0, *(m * 10**e // 100 for e in range(10) for m in (100, 125, 160, 200, 250, 315, 400, 500, 630, 800))}
)


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    says: str


class Plot(NamedTuple):
    title: str
    description: str
    x_label: str
    y_label: str
    bars: list[Bar]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _plot(
    title: str,
    description: str,
    labels: tuple[str, str],
    bars: Sequence[tuple[int, str]],
    edges: Sequence[str],
) -> Plot:
    """`bars`: each one's count, and what it says. `edges` name their left sides."""
    highest = max(value for value, _ in bars)
    unit = next(m * 10**e for e in count() for m in (1, 2, 5) if m * 10**e * 4 >= highest)
    top, width = max(-(-highest // unit), 1) * unit, 100 / len(bars)
    return Plot(
        title,
        description,
        *labels,
        [
            Bar(i * width + width * 0.08, width * 0.84, max(value / top * 100, 1), says)
            for i, (value, says) in enumerate(bars)
            if value
        ],
        [(i * width, edges[i]) for i in range(0, len(bars) * 9 // 10 + 1, -(-len(bars) // 4))],
        [(100 - value / top * 100, _short(value)) for value in range(0, top + 1, unit)],
    )


def _short(number: int) -> str:
    size, suffix = next(each for each in ((10**6, "M"), (10**3, "k"), (1, "")) if max(number, 1) >= each[0])
    return f"{number / size:g}{suffix}"


def reach(differences: Sequence[Paired]) -> float:
    """How far a scale must go each way from zero to hold these."""
    farthest = max(
        abs(end) for each in differences for end in (each.mean or 0, *each.bounds, *(each.ci95 or ()))
    )
    return next((size for size in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if size >= farthest), 1)


def span(seconds: float) -> str:
    """In its largest whole unit."""
    units = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
    size, unit = next(each for each in units if max(seconds, 1) >= each[0])
    return f"{int(max(seconds, 0) // size)} {unit}"


def over_time(steps: Sequence[Interval], kind: Literal["answered", "failed"]) -> Plot | None:
    values = {step.start_s: getattr(step, kind) for step in steps}
    if not any(values.values()):
        return None
    length_s = steps[0].length_s
    starts = range(
        steps[0].start_s, max(steps[-1].start_s + 1, steps[0].start_s + _BARS_MIN * length_s), length_s
    )
    times = [datetime.fromtimestamp(start).astimezone() for start in starts]
    form = (
        "%H:%M:%S" if length_s < 60 else "%H:%M" if times[-1] - times[0] < timedelta(days=1) else "%d %b %Hh"
    )
    per = {1: "second", 60: "minute", 3600: "hour", 86400: "day"}.get(length_s, span(length_s))
    title, noun = ("Throughput", "answer") if kind == "answered" else ("Failures", "failed attempt")
    return _plot(
        title,
        f"{counted(sum(values.values()), noun)}, at most {max(values.values()):,} in {span(length_s)}",
        (f"Time ({times[0]:%Z}), from {times[0]:%Y-%m-%d}", f"{noun.capitalize()}s per {per}"),
        [
            (values.get(start, 0), f"{time:{form}}: {counted(values.get(start, 0), noun)}")
            for start, time in zip(starts, times, strict=True)
        ],
        [f"{time:{form}}" for time in times],
    )


def latency(latencies: Sequence[tuple[int, int]]) -> Plot | None:
    if not latencies:
        return None
    counts = [0] * len(_EDGES_MS)
    for ms, requests in latencies:
        counts[bisect_right(_EDGES_MS, ms) - 1] += requests
    used = [i for i, requests in enumerate(counts) if requests]
    bins = range(used[0], max(used[-1] + 1, used[0] + _BARS_MIN))[: len(_EDGES_MS) - 1 - used[0]]
    return _plot(
        "Latency",
        f"{counted(sum(counts), 'main answer')}, from {duration(latencies[0][0])} to {duration(latencies[-1][0])}",
        ("Time to answer (log scale)", "Requests"),
        [
            (counts[i], f"{duration(_EDGES_MS[i])} to {duration(_EDGES_MS[i + 1])}: {counts[i]:,}")
            for i in bins
        ],
        [duration(_EDGES_MS[i]) for i in bins],
    )
