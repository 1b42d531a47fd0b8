"""The trace artifacts that are still to be written. Triggers in `sql/attempts.sql` record the need."""

from typing import NamedTuple

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.reading.records import case_of
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.slot_ids import OURS, PER_RUN, run_range
from evalfleet_ledger.text import pack, unpack


class Owed(NamedTuple):
    slot_id: int
    case_id: str


def runs_with_gaps(ledger: Ledger, only: list[int] | None = None) -> list[int]:
    return ledger.column(
        f"""SELECT id FROM runs r
        WHERE traces IS NOT NULL AND coalesce(id = ANY(CAST(:only AS int[])), true) AND (
            SELECT min(slot_id) FROM artifacts WHERE slot_id >= r.id * {PER_RUN}) < (r.id + 1) * {PER_RUN}""",
        only=only,
    )


def owed(view: Snapshot, *, after: int, limit: int) -> list[Owed]:
    rows = view.rows(
        f"""SELECT slot_id, (SELECT case_id FROM {case_of("slot_id")}) FROM artifacts
        WHERE slot_id > greatest(:after, :first) AND slot_id <= :last ORDER BY slot_id LIMIT :limit""",
        after=after,
        limit=limit,
    )
    return [Owed(slot_id, unpack(case_id)) for slot_id, case_id in rows]


def place_of(view: Snapshot) -> str | None:
    """The run's `traces`, in the form that `note_written` takes."""
    place: str | None = view.rows("SELECT traces FROM runs WHERE id = :run")[0][0]
    return place


def note_written(ledger: Ledger, run_id: int, place: str | None, slot_ids: list[int]) -> int:
    """Returns how many were still owed. If a resume has named another place since, they all stay owed."""
    gone = ledger.rows(
        """DELETE FROM artifacts WHERE slot_id = ANY(ARRAY(
            SELECT slot_id FROM artifacts
            WHERE slot_id = ANY(CAST(:ids AS bigint[])) AND :place = (SELECT traces FROM runs WHERE id = :run)
            FOR UPDATE SKIP LOCKED
        )) RETURNING slot_id""",
        ids=slot_ids,
        run=run_id,
        place=place,
    )
    return len(gone)


def note_failure(ledger: Ledger, slot_id: int, detail: str) -> None:
    ledger.rows("UPDATE artifacts SET detail = :detail WHERE slot_id = :id", id=slot_id, detail=pack(detail))


def gaps(view: Snapshot) -> tuple[int, str | None]:
    """How many are owed, and why one of them failed."""
    [(count, detail)] = view.rows(f"SELECT count(*), min(detail) FROM artifacts WHERE {OURS}")
    return count, detail and unpack(detail)


def first_owed(ledger: Ledger, run_id: int) -> int | None:
    """It moves as traces are written, which changes a summary and nothing in the run's own row."""
    slot_id: int | None = ledger.value(
        f"SELECT min(slot_id) FROM artifacts WHERE {OURS}", **run_range(run_id)
    )
    return slot_id
