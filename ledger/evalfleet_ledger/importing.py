"""Outputs made elsewhere, as attempts with no request and no evidence."""

from collections.abc import Iterable
from typing import NamedTuple

from evalfleet_ledger.case_sets import CaseSet
from evalfleet_ledger.database import Transaction
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.lifecycle import EVERY_SLOT
from evalfleet_ledger.outcomes import Reason
from evalfleet_ledger.places import unit_of
from evalfleet_ledger.records import Output, new_id
from evalfleet_ledger.slot_ids import PER_CASE, run_range
from evalfleet_ledger.text import pack, unpack


class Matched(NamedTuple):
    outputs: int
    strangers: int  # Rows for cases that the eval does not have.


def stage(tx: Transaction, outputs: Iterable[Output], cases: CaseSet, reps: int, label: str) -> Matched:
    """Check the outputs against the cases, and hold them for `accept`."""
    tx.rows("""
        DROP TABLE IF EXISTS pg_temp.given, pg_temp.imports;
        CREATE TEMPORARY TABLE given (
            n serial, id uuid, line int, case_id text, rep int, output text, finish text) ON COMMIT DROP""")
    columns = "id, line, case_id, rep, output, finish"
    with tx.copy(f"COPY given ({columns}) FROM STDIN") as copy:
        for line, case_id, rep, output, finish in outputs:
            copy.write_row((new_id(), line, pack(case_id), rep, output and pack(output), str(finish)))
    with tx.without_nested_loops():
        tx.rows(
            """
            CREATE TEMPORARY TABLE imports ON COMMIT DROP AS
            SELECT g.id, g.line, g.case_id, g.output, g.finish, k.case_no,
                   coalesce(g.rep, row_number() OVER (PARTITION BY k.case_no ORDER BY g.n)) AS rep
            FROM given g JOIN cases k ON k.case_set_id = :cases AND k.case_id = g.case_id""",
            cases=cases.id,
        )
    clashes = tx.rows(
        """
        SELECT min(case_id) AS case_id, rep, min(line) AS first, max(line) AS last FROM imports
        GROUP BY case_no, rep HAVING count(*) > 1 OR rep > :reps ORDER BY last LIMIT 1""",
        reps=reps,
    )
    clash = clashes[0] if clashes else None
    if clash and clash.rep > reps:
        raise UsageError(
            f"{label}, {unit_of(label)} {clash.last}: this is output {clash.rep} of case "
            f"{unpack(clash.case_id)!r}, but repetitions is {reps}. Raise repetitions, or remove the extra outputs."
        )
    if clash:
        raise UsageError(
            f"{label}, {unit_of(label)}s {clash.first} and {clash.last}: both are rep {clash.rep} of case "
            f"{unpack(clash.case_id)!r}. Keep one model's outputs in a file, with each rep once."
        )
    counts = "SELECT count(output), (SELECT count(*) FROM given) - count(*) FROM imports"
    matched = Matched(*tx.rows(counts)[0])
    if not matched.outputs:
        raise UsageError(
            f"{label} has no output for any case. Its ids must be the dataset's: "
            "name the two columns in dataset.id and outputs.id."
        )
    return matched


def accept(tx: Transaction, run_id: int, cases: int, repetitions: int) -> None:
    """Make this new run's slots: to be graded where there is an output, and dead letters elsewhere."""
    with tx.without_nested_loops():
        tx.rows(
            f"""
            WITH found AS (
                SELECT *, case_no::bigint * {PER_CASE} + rep AS slot FROM imports WHERE output IS NOT NULL
            ), made AS (
                INSERT INTO attempts (id, slot_id, number, worker_id, ended_at, outcome, evidence, output)
                SELECT id, :first + slot, 1, '{"0" * 32}', now(), finish, '[]', output FROM found
            )
            INSERT INTO slots (id, state, due_at, attempt_id, attempts, answered, reason, detail)
            SELECT :first + slot, CASE WHEN id IS NULL THEN 'dead' ELSE 'untried' END, now(), id,
                   (id IS NOT NULL)::int, id IS NOT NULL, CASE WHEN id IS NULL THEN '{Reason.NO_OUTPUT}' END,
                   CASE WHEN id IS NULL THEN 'The imported file has no output for it.' END
            FROM ({EVERY_SLOT}) AS planned LEFT JOIN found USING (slot) ORDER BY slot""",
            **run_range(run_id),
            cases=cases,
            reps=repetitions,
        )
