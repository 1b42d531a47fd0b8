"""What the viewer shows of a run beyond its summary."""

from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec import Struct

from evalfleet.reports.verdicts import credit
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.identity import Verdict
from evalfleet_ledger.reading import browsing, timeline, totals
from evalfleet_ledger.reading.snapshot import snapshot_of
from evalfleet_ledger.reading.timeline import Interval
from evalfleet_ledger.runs import Run

_VALUE_CHARS_MAX = 80


class Series(Struct, frozen=True):
    steps: list[Interval]
    latencies: list[tuple[int, int]]  # Milliseconds, and how many answered main requests took them.


def series(ledger: Ledger, run_id: int) -> Series:
    latencies = Counter[int]()
    with snapshot_of(ledger, run_id) as view:
        for bill in totals.bills(view):
            if bill.role == "main":
                latencies.update(bill.latencies)
        return Series(timeline.steps(view), sorted(latencies.items()))


class Columns(NamedTuple):
    names: list[str]  # Those whose values are short, and shared by several cases.
    likeliest: str | None


def group_columns(ledger: Ledger, run_id: int) -> Columns:
    """The dataset's columns that look like groups, going by a sample."""
    with snapshot_of(ledger, run_id) as view:
        sample = browsing.sample(view)
    values, as_target = defaultdict[str, set[str]](set), Counter[str]()
    for fields, targets in sample:
        for name, value in fields.items():
            values[name].add(str(value))
            as_target[name] += str(value) in targets
    names = sorted(
        name
        for name, seen in values.items()
        if 1 < len(seen) <= len(sample) * 0.7 and max(map(len, seen)) <= _VALUE_CHARS_MAX
    )
    # Words make better groups than numbers, and the answer itself the worst.
    likely = [name for name in names if as_target[name] < len(sample)]
    likely.sort(key=lambda name: not all(any(map(str.isalpha, value)) for value in values[name]))
    return Columns(names, next(iter(likely), None))


def is_mismatch(run: Run, evidence: str | None) -> bool:
    return evidence is not None and credit(run, evidence).verdict is Verdict.MISMATCH
