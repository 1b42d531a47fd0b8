"""Carrying outputs from earlier runs into a new one. `compatibility` decides; this counts and copies.

Offers collect in a temporary table of the planning transaction, by the new run's slot less its run id.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from evalfleet_ledger.case_sets import CaseSet
from evalfleet_ledger.compatibility import Basis
from evalfleet_ledger.database import Transaction
from evalfleet_ledger.lifecycle import EVERY_SLOT
from evalfleet_ledger.outcomes import Reason
from evalfleet_ledger.plan import Plan
from evalfleet_ledger.runs import Run
from evalfleet_ledger.slot_ids import OURS, PER_CASE, PER_RUN, case_no_sql, run_range

Window = tuple[datetime, datetime] | tuple[None, None]


class Kind(NamedTuple):
    """All that the rules need to know of an output. A run has few distinct kinds, however large it is."""

    evidence: str
    was_assumed: bool
    in_window: bool


_RESULTS = f"""
    SELECT slot_id, attempt_id, attempt_slot_id, finish, evidence, began_at, scores, no_answer, basis
    FROM results WHERE {OURS}"""
# An ungraded gap has a paid output too.
_UNGRADED = """
    SELECT s.id, a.id, a.slot_id, a.outcome, a.evidence, a.started_at AS began_at, NULL, NULL, s.basis
    FROM slots s, LATERAL (SELECT * FROM attempts WHERE id = s.attempt_id LIMIT 1) a
    WHERE s.run_id = :run AND s.state <> 'done' AND s.answered"""
_KIND = """evidence,
    coalesce(basis = 'assumed' OR began_at < (SELECT assumed_at FROM runs WHERE id = :run), false) AS was_assumed,
    coalesce(began_at BETWEEN :earliest AND :latest, false) AS in_window"""
_OUTPUTS = f"""
    SELECT slot_id, attempt_id, attempt_slot_id, finish, began_at, scores, no_answer, {_KIND}
    FROM ({_RESULTS} UNION ALL {_UNGRADED}) AS outputs"""

# Each case of the earlier run, beside today's case with the same input and occurrence.
_PAIRS = """
    SELECT old.case_no AS old_no, new.case_no AS new_no, old.digest = new.digest AS same_grading
    FROM cases old JOIN cases new USING (input_digest, occurrence)
    WHERE old.case_set_id = :old_cases AND new.case_set_id = :new_cases"""


def _params(run: Run, window: Window) -> dict[str, Any]:
    return run_range(run.id) | {"run": run.id, "earliest": window[0], "latest": window[1]}


class Amount(NamedTuple):
    outputs: int
    oldest: datetime | None


def kinds(tx: Transaction, run: Run, window: Window) -> dict[Kind, Amount]:
    # Counted apart, or the look-ups of the second would keep Postgres from reading the first in parallel.
    counts = " UNION ALL ".join(
        f"SELECT {_KIND}, count(*) AS n, min(began_at) AS oldest FROM ({outputs}) o GROUP BY 1, 2, 3"
        for outputs in (_RESULTS, _UNGRADED)
    )
    rows = tx.rows(
        f"SELECT evidence, was_assumed, in_window, sum(n)::bigint, min(oldest) FROM ({counts}) c GROUP BY 1, 2, 3",
        **_params(run, window),
    )
    return {Kind(*row[:3]): Amount(*row[3:]) for row in rows}


def begin(tx: Transaction) -> None:
    tx.rows("""
        DROP TABLE IF EXISTS pg_temp.offers;
        CREATE TEMPORARY TABLE offers (
            slot bigint NOT NULL, basis text, reason text, detail text, attempt_id uuid, attempt_slot_id bigint,
            finish text, evidence text, began_at timestamptz, scores float8[], no_answer bool[]
        ) ON COMMIT DROP""")


def _joined(tx: Transaction, statement: str, params: dict[str, Any]) -> list[Any]:
    with tx.without_nested_loops():
        return tx.rows(statement, **params)


_NEW_SLOT = f"p.new_no::bigint * {PER_CASE} + o.slot_id % {PER_CASE}"
_TO_TODAYS_CASES = f"JOIN ({_PAIRS}) p ON p.old_no = {case_no_sql('o.slot_id')}"
_STILL_WANTED = (
    f"o.slot_id % {PER_CASE} <= :reps AND NOT EXISTS (SELECT FROM offers WHERE slot = {_NEW_SLOT})"
)


def offer(
    tx: Transaction, source: Run, plan: Plan, cases: CaseSet, window: Window, bases: Mapping[Kind, Basis]
) -> dict[Kind, int]:
    """Offer `source`'s outputs of these kinds for the slots that have no offer yet. Returns how many of each."""
    listed = list(bases)
    same_graders = [g.identity for g in source.plan.graders] == [g.identity for g in plan.graders]
    rows = _joined(
        tx,
        f"""WITH found AS (
            SELECT {_NEW_SLOT} AS slot, k.n, k.basis, o.*, :same_rules AND p.same_grading AS graded
            FROM ({_OUTPUTS}) o
            JOIN unnest(CAST(:evidence AS text[]), CAST(:assumed AS bool[]),
                        CAST(:fresh AS bool[]), CAST(:bases AS text[]))
                WITH ORDINALITY AS k (evidence, was_assumed, in_window, basis, n)
                USING (evidence, was_assumed, in_window)
            {_TO_TODAYS_CASES} WHERE {_STILL_WANTED}
        ), offered AS (
            INSERT INTO offers (slot, basis, attempt_id, attempt_slot_id, finish, evidence, began_at, scores, no_answer)
            SELECT slot, basis, attempt_id, attempt_slot_id, finish, evidence, began_at,
                   CASE WHEN graded THEN scores END, no_answer
            FROM found
        )
        SELECT n, count(*) FROM found GROUP BY n""",
        _params(source, window)
        | {
            "old_cases": source.case_set_id,
            "new_cases": cases.id,
            "reps": plan.repetitions,
            "same_rules": same_graders and source.plan.outcomes == plan.outcomes,
            "evidence": [kind.evidence for kind in listed],
            "assumed": [kind.was_assumed for kind in listed],
            "fresh": [kind.in_window for kind in listed],
            "bases": list(bases.values()),
        },
    )
    return {listed[n - 1]: count for n, count in rows}


def keep_gaps(tx: Transaction, source: Run, plan: Plan, cases: CaseSet) -> int:
    """Offer the slots that `source` has no output for as dead letters, so that the new run does not call them."""
    [(count,)] = _joined(
        tx,
        f"""WITH kept AS (
            INSERT INTO offers (slot, reason, detail)
            SELECT {_NEW_SLOT}, CASE WHEN o.state = 'dead' THEN o.reason ELSE '{Reason.NOT_CALLED}' END,
                   CASE WHEN o.state = 'dead' THEN o.detail ELSE 'The earlier run had no output for it.' END
            FROM (SELECT id AS slot_id, * FROM slots WHERE run_id = :run AND state <> 'done' AND NOT answered) o
            {_TO_TODAYS_CASES} WHERE {_STILL_WANTED}
            RETURNING 1
        )
        SELECT count(*) FROM kept""",
        {"run": source.id, "old_cases": source.case_set_id, "new_cases": cases.id, "reps": plan.repetitions},
    )
    return int(count)


def count_ungraded(tx: Transaction) -> int:
    """Offers whose grades no longer apply, or were never complete."""
    return int(tx.value("SELECT count(*) FROM offers WHERE attempt_id IS NOT NULL AND scores IS NULL"))


def count_unjudged(tx: Transaction, grader_digest: str, cases: CaseSet, resumed: Run | None) -> int:
    """Stored outputs that this grader has yet to grade: a resumed run's, or else the offers."""
    outputs = "SELECT slot, attempt_id FROM offers WHERE attempt_id IS NOT NULL AND scores IS NULL"
    if resumed:
        outputs = f"""SELECT id % {PER_RUN} AS slot, attempt_id FROM slots
            WHERE run_id = :run AND state <> 'done' AND answered"""
    cases_id = resumed.case_set_id if resumed else cases.id
    [(count,)] = _joined(
        tx,
        f"""SELECT count(*) FROM ({outputs}) o
        JOIN cases k ON k.case_set_id = :cases AND k.case_no = o.slot / {PER_CASE}
        WHERE NOT EXISTS (
            SELECT FROM grades g WHERE g.attempt_id = o.attempt_id AND g.case_digest = k.digest
                AND g.grader_digest = :grader AND g.score IS NOT NULL)""",
        {"run": resumed and resumed.id, "cases": cases_id, "grader": grader_digest},
    )
    return int(count)


def has_grades(tx: Transaction, run: Run, grader_digest: str) -> bool:
    found = tx.value(
        """
        SELECT EXISTS (SELECT FROM slots s JOIN grades g USING (attempt_id)
            WHERE s.id BETWEEN :first AND :last AND g.grader_digest = :grader AND g.score IS NOT NULL)""",
        **run_range(run.id),
        grader=grader_digest,
    )
    return bool(found)


def shared_inputs(tx: Transaction, source: Run, cases: CaseSet) -> tuple[int, int]:
    """How many of today's cases the earlier run had too, and how many of those with another target or row."""
    [(shared, differing)] = _joined(
        tx,
        f"SELECT count(*), count(*) FILTER (WHERE NOT same_grading) FROM ({_PAIRS}) p",
        {"old_cases": source.case_set_id, "new_cases": cases.id},
    )
    return shared, differing


def accept(tx: Transaction, run_id: int, cases: int, repetitions: int) -> None:
    """Make this new run's slots, with the offers in them. One whose grades still apply is a result at once."""
    params = run_range(run_id) | {"run": run_id, "cases": cases, "reps": repetitions}
    for statement in (
        f"""INSERT INTO slots (id, state, due_at, attempt_id, answered, basis, reason, detail)
        SELECT :first + slot,
               CASE WHEN scores IS NOT NULL THEN 'done' WHEN reason IS NOT NULL THEN 'dead' ELSE 'untried' END,
               now(), attempt_id, attempt_id IS NOT NULL, basis, reason, detail
        FROM ({EVERY_SLOT}) AS planned LEFT JOIN offers USING (slot) ORDER BY slot""",
        """WITH filled AS (
            INSERT INTO results (
                slot_id, attempt_id, attempt_slot_id, basis, finish, evidence, began_at, scores, no_answer)
            SELECT :first + slot, attempt_id, attempt_slot_id, basis, finish, evidence, began_at, scores, no_answer
            FROM offers WHERE scores IS NOT NULL ORDER BY slot
            RETURNING 1
        )
        INSERT INTO tallies SELECT :run, 0, count(*), 0, 0 FROM filled""",
    ):
        _joined(tx, statement, params)
