"""Counting dead letters, and giving them a new allowance."""

from collections.abc import Collection
from datetime import datetime

from evalfleet_ledger.database import Ledger, Transaction
from evalfleet_ledger.outcomes import INFRASTRUCTURE
from evalfleet_ledger.runs import Run

_CHOSEN = """
    run_id = :run AND state = 'dead' AND reason = ANY(:reasons) AND due_at >= coalesce(:since, due_at)"""


def revivable(
    tx: Transaction, run_id: int, reasons: Collection[str], since: datetime | None
) -> dict[str, int]:
    """How many `revive` would take, by reason."""
    rows = tx.rows(
        f"SELECT reason, count(*) FROM slots WHERE {_CHOSEN} GROUP BY 1 ORDER BY 2 DESC",
        run=run_id,
        reasons=list(map(str, reasons)),
        since=since,
    )
    return {row.reason: row[1] for row in rows}


def staying_dead(tx: Transaction, run_id: int, reasons: Collection[str]) -> int:
    """Dead letters with no output, of other reasons than these."""
    others = "run_id = :run AND state = 'dead' AND NOT answered AND reason <> ALL(:reasons)"
    params = {"run": run_id, "reasons": list(map(str, reasons))}
    return int(tx.value(f"SELECT count(*) FROM slots WHERE {others}", **params))


def revive(tx: Transaction, run_id: int, reasons: Collection[str], since: datetime | None = None) -> int:
    """Give dead letters a new allowance."""
    return int(
        tx.value(
            f"""WITH revived AS (
                UPDATE slots SET state = 'untried', tries = 0, rounds = 0 WHERE {_CHOSEN} RETURNING 1)
            SELECT count(*) FROM revived""",
            run=run_id,
            reasons=list(map(str, reasons)),
            since=since,
        )
    )


def new_round(ledger: Ledger, run: Run, *, rounds_max: int, wait_s: float, growth: float) -> int:
    """Give infrastructure dead letters a new allowance, `wait_s * growth ** rounds` after they died."""
    return int(
        ledger.value(
            """WITH due AS (
                SELECT id FROM slots WHERE id = ANY(ARRAY(
                    SELECT id FROM slots_in(:run, 'dead')
                    WHERE reason = ANY(:reasons) AND rounds < :rounds_max
                      AND due_at + :wait_s * power(:growth, rounds) * interval '1 second' <= now()
                    LIMIT 10000
                )) AND state || '' = 'dead' AND (SELECT status FROM runs WHERE id = :run) IN ('active', 'settled')
                FOR NO KEY UPDATE SKIP LOCKED
            ), revived AS (
                UPDATE slots SET state = 'untried', tries = 0, rounds = rounds + 1
                WHERE id = ANY(ARRAY(TABLE due)) RETURNING id
            )
            SELECT count(*) FROM revived""",
            run=run.id,
            reasons=list(map(str, INFRASTRUCTURE)),
            rounds_max=rounds_max,
            wait_s=float(wait_s),
            growth=float(growth),
        )
    )


def unsettle(ledger: Ledger) -> None:
    """Make runs active that were given a new round. Apart from `new_round`, so that no race can strand one."""
    ledger.rows("UPDATE runs SET status = 'active' WHERE status = 'settled' AND any_slot(id, '{untried}')")
