"""The ledger's side of the queue: which slots have a task, or should."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.lifecycle import UNQUEUE


class Queued(NamedTuple):
    slot_id: int
    answered: bool
    retry: bool  # It has used some of its allowance.


def queue(ledger: Ledger, run_id: int, *, due_max: int, untried_max: int, probe_s: float) -> list[Queued]:
    """Mark slots as queued. The caller must publish them; if it fails to, `unqueue` recovers them."""
    rows = ledger.rows(
        "SELECT * FROM queue_slots(:run, :due_max, :untried_max, :probe_s)",
        run=run_id,
        due_max=due_max,
        untried_max=untried_max,
        probe_s=probe_s,
    )
    return sorted(map(Queued._make, rows))


def count_queued(ledger: Ledger, run_id: int) -> int:
    return int(ledger.value("SELECT count_slots(:run, '{queued}')", run=run_id))


def queued_since(ledger: Ledger, run_id: int) -> set[tuple[int, datetime]]:
    return {
        (row.id, row.due_at)
        for row in ledger.rows("SELECT id, due_at FROM slots_in(:run, 'queued')", run=run_id)
    }


def unqueue(ledger: Ledger, lost: Sequence[tuple[int, datetime]]) -> int:
    """Take back these (slot id, time queued) pairs, unless they have moved on. Returns how many."""
    return len(
        ledger.rows(
            f"""{UNQUEUE} WHERE id IN (
                SELECT s.id FROM unnest(CAST(:ids AS bigint[]), CAST(:times AS timestamptz[])) AS lost (id, at)
                JOIN slots s ON s.id = lost.id AND s.due_at = lost.at AND s.state || '' = 'queued'
                FOR NO KEY UPDATE OF s SKIP LOCKED
            ) RETURNING id""",
            ids=[slot_id for slot_id, _ in lost],
            times=[at for _, at in lost],
        )
    )


def note_tended(ledger: Ledger, run_ids: list[int]) -> None:
    ledger.rows(
        """UPDATE runs SET tended_at = now() WHERE id IN (
            SELECT id FROM runs WHERE id = ANY(:ids) AND tended_at < now() - interval '2 seconds'
            FOR NO KEY UPDATE SKIP LOCKED)""",
        ids=run_ids,
    )


def any_running(ledger: Ledger, run_id: int) -> bool:
    return bool(ledger.value("SELECT any_slot(:run, '{running}')", run=run_id))
