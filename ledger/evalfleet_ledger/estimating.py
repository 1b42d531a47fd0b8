"""What an earlier run's requests say about the cost of the next."""

from evalfleet_ledger.database import Transaction
from evalfleet_ledger.outcomes import Usage
from evalfleet_ledger.runs import Run
from evalfleet_ledger.slot_ids import OURS, run_range


def mean_usage(tx: Transaction, run_id: int) -> Usage | None:
    """Of the main requests for one slot, over a sample."""
    tokens = tx.rows(
        f"""
        SELECT sum(input_tokens) / count(DISTINCT slot_id), sum(output_tokens) / count(DISTINCT slot_id) FROM (
            SELECT slot_id, input_tokens, output_tokens FROM requests
            WHERE {OURS} AND role = 'main' AND input_tokens IS NOT NULL
            ORDER BY slot_id LIMIT 2000) AS sample""",
        **run_range(run_id),
    )[0]
    return None if tokens[0] is None else Usage(*tokens)


def children_usd(tx: Transaction, run: Run) -> float | None:
    """What an agent's children cost for one slot, over a sample. None if a price is unknown."""
    unpriced, mean = tx.rows(
        f"""
        SELECT bool_or(role = 'child' AND cost_usd IS NULL),
               coalesce(sum(cost_usd) FILTER (WHERE role = 'child') / count(DISTINCT slot_id), 0)
        FROM (SELECT slot_id, role, cost_usd FROM requests
              WHERE {OURS} AND role <> 'judge' AND input_tokens IS NOT NULL
              ORDER BY slot_id LIMIT 2000) AS sample""",
        **run_range(run.id),
    )[0]
    return None if unpriced else float(mean)
