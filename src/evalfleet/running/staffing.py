"""Keeping workers on an attached command's runs, and saying why a run has none."""

import os
import time

from evalfleet.connect import Fleet
from evalfleet.running.local_workers import LocalWorkers
from evalfleet_ledger import leases, lifecycle
from evalfleet_ledger.runs import Run
from evalfleet_ledger.work import GROUP_MAX

EVERY_S = 0.3
CRASHES_MAX = 5
UNASKED_WORKERS_MAX = min(os.cpu_count() or 1, 4)
SLOTS_PER_WORKER = 8000  # Fewer would not pay for a worker's start.


def useful_workers(runs: list[Run]) -> int:
    """Sharing out a few permits would only make every group of writes smaller."""
    permits = sum({run.plan.route.key: run.plan.route.concurrency for run in runs}.values())
    left = sum(run.slots - run.results - run.failed for run in runs)
    return max(1, min(UNASKED_WORKERS_MAX, permits // GROUP_MAX, left // SLOTS_PER_WORKER))


class Staffing:
    def __init__(self, fleet: Fleet, run_ids: list[int], local: LocalWorkers, workers: int | None) -> None:
        """`workers` is how many of its own to keep. None: as needed, whenever no other worker is able."""
        self.note: str | None = None  # Why the runs are not moving.
        self._fleet, self._run_ids, self._local, self._workers = fleet, run_ids, local, workers
        self._began = time.monotonic()
        self._due_at = 0.0

    def tend(self, going: list[Run]) -> None:
        if not going or time.monotonic() < self._due_at:
            return
        fleet, local, waited_s = self._fleet, self._local, time.monotonic() - self._began
        beats = leases.at_work(fleet.ledger)
        unstaffed = [run for run in going if not any(run.id in beat.run_ids for beat in beats)]
        self.note = _first_note(going, beats)
        if unstaffed and waited_s > 5:
            self.note = self.note or "No worker is able to fill this run."
        if local.crashes >= CRASHES_MAX:
            for run in unstaffed:
                lifecycle.pause(
                    fleet.ledger, run.id, "crash: its workers keep crashing; see their errors above."
                )
        else:
            own = [beat for beat in beats if beat.name in map(leases.worker_name, local.pids)]
            for run in unstaffed if waited_s > 3 else ():  # Time for a fleet's workers to take it up.
                if why := _first_note([run], own):
                    lifecycle.pause(fleet.ledger, run.id, f"unable: this command's worker {why}")
            if self._workers is not None:
                self._keep(self._workers)
            # A fleet's workers take a moment to notice a new run.
            elif len(own) == len(beats) or (unstaffed and waited_s > 1):
                self._keep(useful_workers(going))
        self._due_at = time.monotonic() + EVERY_S

    def _keep(self, count: int) -> None:
        order = {
            "database_url": self._fleet.servers.database_url,
            "broker_url": self._fleet.servers.broker_url,
            "ledger_id": self._fleet.ledger.id,
            "runs": self._run_ids,
        }
        self._local.keep(count, order)


def _first_note(runs: list[Run], beats: list[leases.Heartbeat]) -> str | None:
    return next((note for run in runs for beat in beats if (note := beat.notes.get(str(run.id)))), None)
