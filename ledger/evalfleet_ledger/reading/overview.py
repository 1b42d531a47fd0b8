"""What `status` needs besides the runs. It reads a bounded number of rows for each."""

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.reading.totals import PRICED
from evalfleet_ledger.slot_ids import PER_RUN

_SAMPLE_REQUESTS = 200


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
