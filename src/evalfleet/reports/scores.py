"""A grader's score: over a run, and over each value of a column."""

import re
from typing import Any

from msgspec import Struct, structs

from evalfleet.reports.verdicts import credit
from evalfleet.stats import Estimate, estimate
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError, suggest
from evalfleet_ledger.identity import Verdict
from evalfleet_ledger.reading import columns, totals
from evalfleet_ledger.reading.graded import ScoreSums
from evalfleet_ledger.reading.snapshot import Snapshot, snapshot_of

GROUPS_MAX = 10_000


class Score(Estimate, frozen=True):
    coverage: float  # The share of the slots that are in this score.
    cases: int
    no_answer: int


def score(sums: ScoreSums, *, slots: int, no_answer: int) -> Score:
    return Score(
        **structs.asdict(estimate(**sums._asdict(), slots=slots)),
        coverage=sums.results / slots,
        cases=sums.cases,
        no_answer=no_answer,
    )


def mismatched(view: Snapshot) -> list[str]:
    """The evidence of the outputs that another model produced."""
    return [each for each in totals.evidence(view) if credit(view.run, each).verdict is Verdict.MISMATCH]


class Group(Struct, frozen=True):
    value: str | None  # None: the column is null, blank or missing.
    cases: int
    slots: int
    scores: dict[str, Score]


def scores_by(ledger: Ledger, run_id: int, column: str) -> list[Group]:
    """A group for each value of a dataset's column, in order of value."""
    with snapshot_of(ledger, run_id) as view:
        return groups(view, column, mismatched(view))


def groups(view: Snapshot, column: str, others: list[str]) -> list[Group]:
    run = view.run
    parts = columns.parts(view, column, others, GROUPS_MAX)
    if parts is None:
        raise UsageError(
            f"The column {column!r} has over {GROUPS_MAX:,} values in {run.name}. "
            "Choose one that many cases share, or use `evalfleet export`."
        )
    if all(part.value is None for part in parts) and column not in (names := columns.names(view)):
        from evalfleet.datasets.columns import fold

        alike = [name for name in names if fold(name) == fold(column)]  # As templates spell it.
        if len(alike) == 1:
            return groups(view, alike[0], others)
        raise UsageError(
            f"{run.name} has no column {column!r}.{suggest(column, names)} "
            f"Its columns are: {', '.join(names) or 'none'}."
        )
    found = []
    for part in sorted(parts, key=lambda part: _natural(part.value)):
        slots = part.cases * run.plan.repetitions
        scores = {
            grader.name: score(sums, slots=slots, no_answer=no_answer)
            for grader, sums, no_answer in zip(run.plan.graders, part.sums, part.no_answer, strict=True)
        }
        found.append(Group(part.value, part.cases, slots, scores))
    return found


def _natural(value: str | None) -> tuple[Any, ...]:
    """Level 2 comes before level 10, and no value comes last."""
    if value is None:
        return (1,)
    pieces = re.split(r"((?:^-)?[0-9]+(?:\.[0-9]+)?)", value.casefold())
    return 0, [float(piece) if i % 2 else piece for i, piece in enumerate(pieces)], value
