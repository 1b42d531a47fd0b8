"""The planner: one task for each missing slot, through a bounded window."""

from evalfleet_broker.queues import Lane, Queues
from evalfleet_ledger import queueing
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.runs import Run

WINDOW = 2048  # Tasks in each of a run's queues, so that Redis stays flat however many slots there are.
PROBE_S = 3  # How long a run's first request goes alone.
_LANES = ((Lane.UNTRIED, Lane.RETRY), (Lane.GRADE, Lane.GRADE))  # By `answered`, then by `retry`.


def feed(ledger: Ledger, queues: Queues, run: Run) -> int:
    """Top up a run's queues. Returns the number of tasks published."""
    depth = queues.depths(run.id)
    room = WINDOW - depth[Lane.UNTRIED] - depth[Lane.GRADE]
    untried_max = room if room >= WINDOW // 4 else 0  # Few large batches cost less than many small ones.
    if not (untried_max or run.failed):
        return 0
    due_max = max(0, WINDOW - depth[Lane.RETRY] - max(0, -room))
    slots = queueing.queue(ledger, run.id, due_max=due_max, untried_max=untried_max, probe_s=PROBE_S)
    if slots:
        queues.publish(run.id, ((slot_id, _LANES[answered][retry]) for slot_id, answered, retry in slots))
    return len(slots)
