"""SQL for the scores of a range of cases, slot by slot or case by case, and the sums that are made of them."""

from collections.abc import Sequence
from operator import add
from typing import Any, NamedTuple, TypeVar

from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.slot_ids import case_no_sql, slot_id

CASE_NO = case_no_sql("slot_id")


def graded_slots(view: Snapshot, cases: range, others: str | None = None) -> str:
    """SQL for these cases' results, and their gaps that have an output and some of its grades.

    `others` names a parameter that lists the evidence of outputs to leave out.
    """
    ids = f"BETWEEN {slot_id(view.run.id, cases.start, 0)} AND {slot_id(view.run.id, cases.stop, 0)}"
    # "|| ''" keeps Postgres off the index of gaps, all of which it would read for each range.
    gaps = f"""
        UNION ALL
        SELECT id, false, attempt_id, (SELECT evidence FROM attempts WHERE id = s.attempt_id),
               NULL, NULL, scores, NULL, NULL
        FROM slots s WHERE id {ids} AND state || '' <> 'done' AND answered AND scores IS NOT NULL"""
    return f"""(
        SELECT * FROM (
            SELECT slot_id, true AS filled, attempt_id, evidence, finish, basis, scores, no_answer, committed_at
            FROM results WHERE slot_id {ids} {gaps if view.has_graded_gaps else ""}
        ) AS any_model {f"WHERE evidence <> ALL (CAST(:{others} AS text[]))" if others else ""}
    ) AS graded"""


def cases_in(cases: range) -> str:
    """SQL for these rows of `cases`."""
    return f"cases WHERE case_set_id = :case_set AND case_no BETWEEN {cases[0]} AND {cases[-1]}"


class ScoreSums(NamedTuple):
    """One grader's sums, as `evalfleet.stats.estimate` takes them."""

    cases: int = 0
    mean_sum: float = 0
    mean_square_sum: float = 0
    results: int = 0
    score_sum: float = 0


Sums = TypeVar("Sums", bound=tuple[Any, ...])


def plus(ours: Sums, theirs: Sums) -> Sums:
    """Two named tuples, added field by field."""
    return type(ours)(*map(add, ours, theirs))


def added(ours: Sequence[Sums], theirs: Sequence[Sums]) -> list[Sums]:
    """As `plus`, grader by grader."""
    return list(map(plus, ours, theirs))


def each_grader(view: Snapshot, expression: str, type_: str) -> str:
    """An SQL array of the expression, with `#` standing for each grader's position."""
    items = (expression.replace("#", str(i + 1)) for i in range(len(view.run.plan.graders)))
    return f"ARRAY[{', '.join(items)}]::{type_}[]"


def case_totals(view: Snapshot) -> str:
    """SQL columns, each after a comma, for a group of graded slots: `n1` and `total1` are the first grader's."""
    positions = range(1, len(view.run.plan.graders) + 1)
    return "".join(f", count(scores[{i}]) AS n{i}, sum(scores[{i}]) AS total{i}" for i in positions)


def by_case(view: Snapshot, cases: range, others: str) -> str:
    """SQL for each graded case: its `case_no`, its `case_totals`, and `silent1` and so on, which count no answer."""
    positions = range(1, len(view.run.plan.graders) + 1)
    if view.run.plan.repetitions > 1:
        silent = "".join(
            f", count(scores[{i}]) FILTER (WHERE no_answer[{i}]) AS silent{i}" for i in positions
        )
        return f"""
            SELECT {CASE_NO} AS case_no{case_totals(view)}{silent}
            FROM {graded_slots(view, cases, others)} GROUP BY 1"""
    # A slot is a case, and grouping a million of them would take most of the time.
    columns = "".join(
        f""", (scores[{i}] IS NOT NULL)::int AS n{i}, scores[{i}] AS total{i},
        (no_answer[{i}] AND scores[{i}] IS NOT NULL)::int AS silent{i}"""
        for i in positions
    )
    return f"SELECT {CASE_NO} AS case_no{columns} FROM {graded_slots(view, cases, others)}"


def case_sums(view: Snapshot) -> str:
    """SQL columns that add up rows of `case_totals`. `to_sums` reads them."""
    return ", ".join(
        each_grader(view, f"coalesce(sum({expression}), 0)", type_)
        for expression, type_ in (
            ("(total# IS NOT NULL)::int", "bigint"),
            ("total# / n#", "float8"),
            ("total# / n# * total# / n#", "float8"),
            ("n#", "bigint"),
            ("total#", "float8"),
        )
    )


def to_sums(columns: Sequence[Sequence[float]]) -> list[ScoreSums]:
    return [ScoreSums._make(sums) for sums in zip(*columns, strict=True)]
