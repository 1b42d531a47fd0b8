"""SQL for the rows that belong to the audited run."""

from evalfleet_ledger.slot_ids import OURS

# With the slots of other runs whose outputs this one uses.
REACHED = f"""slot_id BETWEEN (SELECT least(min(attempt_slot_id), :first) FROM results WHERE {OURS})
                           AND (SELECT greatest(max(attempt_slot_id), :last) FROM results WHERE {OURS})"""
SLOTS = "(SELECT * FROM slots WHERE id BETWEEN :first AND :last)"
RESULTS = f"(SELECT * FROM results WHERE {OURS})"
ATTEMPTS = f"(SELECT * FROM attempts WHERE {REACHED})"
