"""The sums behind a run's summary. Each function is one pass over one table."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from evalfleet_ledger.outcomes import ANSWERS
from evalfleet_ledger.reading.graded import (
    CASE_NO,
    ScoreSums,
    added,
    case_sums,
    case_totals,
    each_grader,
    graded_slots,
    to_sums,
)
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.slot_ids import OURS
from evalfleet_ledger.text import unpack


def evidence(view: Snapshot) -> list[str]:
    """Each kind that the graded slots have."""
    rows = view.by_window(lambda cases: f"SELECT evidence FROM {graded_slots(view, cases)} GROUP BY 1")
    return sorted({row[0] for row in rows})


class Graded(NamedTuple):
    """Graded slots that are alike in the first four fields. A large run has several of each kind."""

    filled: bool  # False: gaps with some grades.
    evidence: str
    finish: str | None
    reused: bool
    slots: int
    first_at: datetime | None
    last_at: datetime | None
    sums: list[ScoreSums]  # By grader, with each slot taken as a case of its own.
    no_answer: list[int]


def graded(view: Snapshot) -> list[Graded]:
    rows = view.by_window(
        lambda cases: (
            f"""
        SELECT filled, evidence, finish, basis IS NOT NULL, count(*), min(committed_at), max(committed_at),
               {each_grader(view, "count(scores[#])", "bigint")},
               {each_grader(view, "coalesce(sum(scores[#]), 0)", "float8")},
               {each_grader(view, "coalesce(sum(scores[#] * scores[#]), 0)", "float8")},
               {each_grader(view, "count(scores[#]) FILTER (WHERE no_answer[#])", "bigint")}
        FROM {graded_slots(view, cases)} GROUP BY 1, 2, 3, 4"""
        )
    )
    found = []
    for *head, counts, totals, squares, no_answer in rows:
        sums = [ScoreSums(n, s, q, n, s) for n, s, q in zip(counts, totals, squares, strict=True)]
        found.append(Graded._make([*head, sums, no_answer]))
    return found


def sums_by_case(view: Snapshot, model_of: Mapping[str, str]) -> dict[str, list[ScoreSums]]:
    """Each model's sums by grader, with a case's repetitions taken together.

    `model_of` is by evidence. Outputs with any other evidence are left out.
    """
    models = sorted(set(model_of.values()))
    rows = view.by_window(
        lambda cases: (
            f"""
        SELECT model_no, {case_sums(view)} FROM (
            SELECT (CAST(:numbers AS jsonb) -> evidence)::int AS model_no, {CASE_NO}{case_totals(view)}
            FROM {graded_slots(view, cases)} WHERE evidence = ANY (CAST(:wanted AS text[])) GROUP BY 1, 2
        ) AS by_case GROUP BY 1"""
        ),
        numbers=json.dumps({kind: models.index(model) for kind, model in model_of.items()}),
        wanted=list(model_of),
    )
    found = {model: [ScoreSums()] * len(view.run.plan.graders) for model in models}
    for number, *columns in rows:
        found[models[number]] = added(found[models[number]], to_sums(columns))
    return found


class GapCount(NamedTuple):
    state: str
    reason: str | None
    answered: bool
    slots: int


def gap_counts(view: Snapshot) -> list[GapCount]:
    rows = view.rows("""
        SELECT state, reason, answered, count(*) FROM slots
        WHERE run_id = :run AND state <> 'done' GROUP BY 1, 2, 3""")
    return [GapCount._make(row) for row in rows]


def attempt_counts(view: Snapshot) -> dict[str | None, int]:
    """By outcome. None: still running."""
    rows = view.rows(f"SELECT outcome, count(*) FROM attempts WHERE {OURS} GROUP BY 1")
    return {row[0]: row[1] for row in rows}


class Bill(NamedTuple):
    """The requests of one role that one model served. Sums cover the known part."""

    role: str
    served_model: str | None
    requests: int
    with_usage: int
    with_cost: int
    priced: bool  # Some tokens had a price. A request that used none costs 0 at any price.
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_usd: float
    latencies: dict[int, int]  # How many of the answered requests took each number of milliseconds.


PRICED = "cost_usd IS NOT NULL AND (input_tokens > 0 OR output_tokens > 0)"


# Three digits at most, so that there are few distinct values to count and none need be sorted.
_LATENCY = f"""CASE WHEN outcome IN {ANSWERS} THEN CASE
    WHEN latency_ms < 1000 THEN latency_ms
    WHEN latency_ms < 10000 THEN (latency_ms + 5) / 10 * 10
    WHEN latency_ms < 100000 THEN (latency_ms + 50) / 100 * 100
    ELSE (latency_ms + 500) / 1000 * 1000 END END"""
TOKEN_KINDS = ("input", "output", "cached", "cache_write", "reasoning")


def bills(view: Snapshot) -> list[Bill]:
    rows = view.rows(f"""
        SELECT role, served_model, sum(n)::bigint, sum(with_usage)::bigint, sum(with_cost)::bigint, bool_or(priced),
               {", ".join(f"coalesce(sum({kind}_tokens), 0)::bigint" for kind in TOKEN_KINDS)},
               coalesce(sum(cost_usd), 0), array_agg(ARRAY[ms, n]) FILTER (WHERE ms IS NOT NULL)
        FROM (
            SELECT role, served_model, {_LATENCY} AS ms, count(*) AS n, count(input_tokens) AS with_usage,
                   count(cost_usd) AS with_cost, bool_or({PRICED}) AS priced, sum(cost_usd) AS cost_usd,
                   {", ".join(f"sum({kind}_tokens) AS {kind}_tokens" for kind in TOKEN_KINDS)}
            FROM requests WHERE {OURS} GROUP BY 1, 2, 3
        ) AS by_latency GROUP BY 1, 2""")
    return [
        Bill._make([role, served and unpack(served), *sums, dict(latencies or ())])
        for role, served, *sums, latencies in rows
    ]
