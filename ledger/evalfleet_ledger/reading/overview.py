"""What `status` needs besides the runs. It reads a bounded number of rows for each."""

from datetime import datetime
from typing import NamedTuple

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.reading.totals import PRICED
from evalfleet_ledger.slot_ids import PER_RUN
from evalfleet_ledger.text import unpack, unpack_json

_ALIVE_S = 30
_SAMPLE_REQUESTS = 200


class LiveWorker(NamedTuple):
    name: str
    capacity: int
    in_flight: int
    draining: bool
    run_ids: list[int]
    notes: dict[str, str]  # By run id.
    started_at: datetime
    seen_at: datetime


def live_workers(ledger: Ledger) -> list[LiveWorker]:
    rows = ledger.rows(f"""
        SELECT name, capacity, in_flight, draining, run_ids, notes, started_at, seen_at FROM workers
        WHERE seen_at > now() - interval '{_ALIVE_S} seconds' ORDER BY started_at""")
    return [
        LiveWorker._make(row)._replace(name=unpack(row.name), notes=unpack_json(row.notes)) for row in rows
    ]


def backoff_left_s(ledger: Ledger, run_id: int) -> float | None:
    """Seconds until a retry is due, if waiting for that is all that the run is doing."""
    left_s: float | None = ledger.value(
        """SELECT extract(epoch FROM min(due_at) - now())::float8 FROM slots_in(:run, 'waiting')
        WHERE NOT any_slot(:run, '{untried, queued, running}') HAVING min(due_at) > now()""",
        run=run_id,
    )
    return left_s


def unpriced(ledger: Ledger, run_ids: list[int]) -> set[int]:
    """Of runs whose running total is 0, those for which that means "unknown" and not "free"."""
    found = ledger.column(
        f"""SELECT run FROM unnest(CAST(:ids AS bigint[])) AS run
            WHERE (
                SELECT bool_or(cost_usd IS NULL) AND NOT bool_or({PRICED}) FROM (
                    SELECT cost_usd, input_tokens, output_tokens FROM requests
                    WHERE slot_id >= run * {PER_RUN} AND slot_id < (run + 1) * {PER_RUN}
                    ORDER BY slot_id LIMIT {_SAMPLE_REQUESTS}
                ) AS sample)""",
        ids=run_ids,
    )
    return set(found)
