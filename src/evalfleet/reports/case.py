"""Everything that the ledger holds about one case."""

from evalfleet.reports.rows import COLUMNS, Rows
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.reading import records
from evalfleet_ledger.reading.records import Record
from evalfleet_ledger.reading.snapshot import Snapshot, snapshot_of
from evalfleet_ledger.slot_ids import slot_id

_OF_CASE = ("run", "case_id", "prompt", "messages", "target", "targets", "fields")
_OF_SLOT = [*(key for key in COLUMNS["results"] if key not in _OF_CASE), "attribution_reasons", "grades"]


def read_case(ledger: Ledger, run_id: int, case_id: str, rep: int | None = None) -> Record:
    """The case, its slots, their attempts and their requests, nested, with the columns of `export`."""
    with snapshot_of(ledger, run_id) as view:
        reps = view.run.plan.repetitions
        if rep is not None and not 1 <= rep <= reps:
            raise UsageError(f"{view.run.name} has no repetition {rep}. Give --rep at most {reps}.")
        case_no = records.case_no(view, case_id)
        bounds = {"first": slot_id(run_id, case_no, rep or 1), "last": slot_id(run_id, case_no, rep or reps)}
        rows = Rows(view)
        slots = [rows.result(slot) for slot in records.slots(view, **bounds)]
        return {key: slots[0][key] for key in _OF_CASE} | {
            "slots": [
                {key: slot[key] for key in _OF_SLOT}
                | {"attempts": _attempts(view, rows, slot, slot_id(run_id, case_no, slot["rep"]))}
                for slot in slots
            ]
        }


def _attempts(view: Snapshot, rows: Rows, slot: Record, its_id: int) -> list[Record]:
    attempts = list(records.attempts(view, first=its_id, last=its_id))
    requests = list(records.requests(view, first=its_id, last=its_id))
    if slot["reused"]:
        attempt, its_requests = records.borrowed(view, slot["attempt_id"])
        attempts, requests = [attempt, *attempts], [*its_requests, *requests]

    def own(row: Record, table: str) -> Record:
        return {key: row[key] for key in COLUMNS[table] if key not in ("run", "case_id", "rep")}

    return [
        own(rows.attempt(attempt), "attempts")
        | {
            "requests": [
                own(rows.request(request), "requests")
                for request in requests
                if request["attempt_id"] == attempt["attempt_id"]
            ]
        }
        for attempt in attempts
    ]
