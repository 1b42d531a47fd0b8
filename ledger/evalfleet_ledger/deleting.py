"""Deleting a run. An attempt that another run uses stays, with its requests and grades."""

from evalfleet_ledger import lifecycle
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.runs import TENDED, Run
from evalfleet_ledger.slot_ids import PER_RUN, run_range

_OURS = "BETWEEN :first AND :last"
_STATEMENTS = (
    "SELECT set_config('evalfleet.deleting', CAST(:run AS text), true)",
    # Our own attempts, and those that we carried over from a run that has since been deleted.
    f"""CREATE TEMPORARY TABLE unused ON COMMIT DROP AS
        SELECT id FROM attempts WHERE slot_id {_OURS}
        UNION
        SELECT a.id FROM slots s JOIN attempts a ON a.id = s.attempt_id
        WHERE s.id {_OURS} AND s.basis IS NOT NULL AND NOT EXISTS (SELECT FROM runs WHERE id = a.slot_id / {PER_RUN})
        EXCEPT
        SELECT attempt_id FROM slots WHERE basis IS NOT NULL AND run_id <> :run""",
    "ANALYZE unused",
    f"DELETE FROM results WHERE slot_id {_OURS}",
    f"DELETE FROM artifacts WHERE slot_id {_OURS}",
    f"DELETE FROM slots WHERE id {_OURS}",
    "DELETE FROM grades WHERE attempt_id IN (TABLE unused)",
    "DELETE FROM requests WHERE attempt_id IN (TABLE unused)",
    "DELETE FROM attempts WHERE id IN (TABLE unused)",
    "DELETE FROM tallies WHERE run_id = :run",
    "DELETE FROM runs WHERE id = :run",
    """WITH gone AS (
           DELETE FROM case_sets WHERE id = :cases AND NOT EXISTS (SELECT FROM runs WHERE case_set_id = :cases)
           RETURNING id)
       DELETE FROM cases WHERE case_set_id = (TABLE gone)""",
)

_BUSY = f"""
    SELECT status = 'active' AND {TENDED} AND any_slot(id, '{{untried, queued, waiting}}')
        OR EXISTS (SELECT FROM slots_in(r.id, 'running') s JOIN workers w ON w.id = s.worker_id
                   WHERE w.seen_at > now() - interval '10 seconds')
    FROM runs r WHERE id = :run FOR UPDATE"""


def delete(ledger: Ledger, doomed: list[Run]) -> None:
    """Delete all these runs of one eval, or none."""
    with lifecycle.planning(ledger, doomed[0].plan.eval) as tx:
        # Waits for late writes to them, and holds off others: see `lock_slots`.
        tx.rows(
            "SELECT pg_advisory_xact_lock(4, unnest(CAST(:ids AS int[])))",
            ids=sorted(run.id for run in doomed),
        )
        for run in doomed:
            params = run_range(run.id) | {"run": run.id, "cases": run.case_set_id}
            if tx.value(_BUSY, **params):
                raise UsageError(
                    f"{run.name} is being filled. Cancel it, let its calls end, and delete it then."
                )
            for statement in _STATEMENTS:
                tx.rows(statement, **params)
            tx.rows("DROP TABLE unused")
