"""Staying with runs until they end: reconciling for them, and keeping workers on them."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from evalfleet.connect import Fleet
from evalfleet.running.local_workers import LocalWorkers
from evalfleet.running.options import Stop
from evalfleet_broker.connection import BrokerUnavailable
from evalfleet_broker.queues import Queues
from evalfleet_ledger import leases, lifecycle, queueing
from evalfleet_ledger.errors import LedgerUnavailable
from evalfleet_ledger.runs import Run
from evalfleet_ledger.work import GROUP_MAX
from evalfleet_workers.planner import WINDOW
from evalfleet_workers.reconciler import Reconciler

# Called often, with the runs and why they are not moving, if they are not.
Watcher = Callable[[list[Run], str | None], None]

TICK_MIN_S, TICK_MAX_S = 0.01, 0.1
STAFF_EVERY_S = 0.3
CRASHES_MAX = 5
BUSY_RATE = 1200  # Slots a second, at which a worker uses about half of a core.
OWN_WORKERS_MAX = min(os.cpu_count() or 1, 4)  # Unless more are asked for.


class Pace:
    """Looking costs milliseconds. It is done often only at a run's start and end, or to keep a queue full."""

    def __init__(self) -> None:
        self._began = self._at = time.monotonic()
        self._done: dict[int, int] = {}
        self._measured = self._began, 0

    def outruns(self, workers: int, runs: list[Run]) -> bool:
        """Whether the provider is so quick that the workers are the limit, and one more would pay for its start."""
        now, done = time.monotonic(), sum(run.results for run in runs)
        (then, before), self._measured = self._measured, (now, done)
        rate = (done - before) / (now - then) if before else 0
        left = sum(run.slots - run.failed for run in runs) - done
        # Sharing out a few permits would only make every group of writes smaller.
        room = sum(run.plan.route.concurrency for run in runs) // GROUP_MAX
        return workers < min(OWN_WORKERS_MAX, room) and rate > BUSY_RATE * workers and left > 3 * rate

    def next_s(self, runs: list[Run]) -> float:
        now = time.monotonic()
        wait_s = (now - self._began) / 10
        for run in runs:
            done = run.results + run.failed
            if gained := max(0, done - self._done.get(run.id, done)):
                wait_s = min(wait_s, min(run.slots - done, WINDOW / 2) / gained * (now - self._at) / 2)
            self._done[run.id] = done
        self._at = now
        return min(max(wait_s, TICK_MIN_S), TICK_MAX_S)


class Attachment:
    def __init__(
        self,
        fleet: Fleet,
        run_ids: list[int],
        local: LocalWorkers,
        workers: int | None,
        watch: Watcher,
        stop: Stop,
    ) -> None:
        """`workers` is how many of its own to keep. None: as needed, whenever no other worker is able."""
        self._fleet, self._run_ids, self._local = fleet, run_ids, local
        self._workers, self._watch, self._stop = workers, watch, stop
        self._reconciler = Reconciler(fleet.ledger, Queues(fleet.broker))
        self._runs: list[Run] = []
        self._note: str | None = None
        self._began = time.monotonic()
        self._staff_at = 0.0
        self._pace = Pace()

    def stay(self) -> bool:
        """Returns when nothing is left to try: False if that is because of a signal."""
        with self._catching_signals():
            while not self._stop.requests and self._tick():
                time.sleep(self._pace.next_s(self._runs))
            self._wind_down()
            signals = self._stop.requests
            self._reconciler.repair_artifacts(
                self._run_ids, stop=lambda: self._stop.requests > min(signals, 1)
            )
        return not self._stop.requests

    def _tick(self) -> bool:
        ledger = self._fleet.ledger
        try:
            self._runs = self._reconciler.tend(self._run_ids)
            going = [run for run in self._runs if run.open and run.status not in ("paused", "cancelled")]
            for run in going:
                if run.status != "active":
                    lifecycle.reactivate(ledger, run.id)
            if going and time.monotonic() >= self._staff_at:
                self._staff(going)
                self._staff_at = time.monotonic() + STAFF_EVERY_S
            self._watch(self._runs, self._note)
            # A pause leaves calls in flight, which belong in the report.
            return bool(going) or any(run.open and queueing.any_running(ledger, run.id) for run in self._runs)
        except (LedgerUnavailable, BrokerUnavailable) as error:
            self._watch(self._runs, f"{error} Waiting for it.")
            self._fleet.servers.revive()
            time.sleep(0.2)
            return True

    def _staff(self, going: list[Run]) -> None:
        fleet = self._fleet
        beats = leases.at_work(fleet.ledger)
        unstaffed = [run for run in going if not any(run.id in beat.run_ids for beat in beats)]
        notes = [beat.notes[str(run.id)] for run in going for beat in beats if str(run.id) in beat.notes]
        waited_s = time.monotonic() - self._began
        self._note = (
            notes[0]
            if notes
            else "No worker is able to fill this run."
            if unstaffed and waited_s > 5
            else None
        )
        if self._local.crashes >= CRASHES_MAX:
            for run in unstaffed:
                lifecycle.pause(
                    fleet.ledger, run.id, "crash: its workers keep crashing; see their errors above."
                )
            return
        own = [beat for beat in beats if beat.name in map(leases.worker_name, self._local.pids)]
        for run in unstaffed if waited_s > 3 else ():  # Time for a fleet's workers to take it up.
            if why := next(filter(None, (beat.notes.get(str(run.id)) for beat in own)), None):
                lifecycle.pause(fleet.ledger, run.id, f"unable: this command's worker {why}")
        wanted = self._workers
        if wanted is None:
            # A fleet's workers take a moment to notice a new run.
            wanted = int(bool(unstaffed) and (not beats or waited_s > 1))
            if own and len(own) == len(beats) == self._local.alive and self._pace.outruns(len(own), going):
                wanted = len(own) + 1
        order = {
            "database_url": fleet.servers.database_url,
            "broker_url": fleet.servers.broker_url,
            "ledger_id": fleet.ledger.id,
            "runs": self._run_ids,
        }
        self._local.keep(wanted, order)

    def _wind_down(self) -> None:
        self._local.signal()
        if self._stop.requests:
            with suppress(LedgerUnavailable):
                lifecycle.stop(self._fleet.ledger, self._run_ids)
        passed_on = 1
        while self._local.alive:
            if self._stop.requests > passed_on:
                passed_on += 1
                self._local.signal()
            if self._stop.requests:
                self._fleet.servers.revive()
                self._watch(
                    self._runs, "Stopping when the calls in flight are stored. Ctrl-C again abandons them."
                )
            time.sleep(0.002 if not self._stop.requests else TICK_MIN_S)

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        def note(*_: object) -> None:
            self._stop.requests += 1

        numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
