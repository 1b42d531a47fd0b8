"""Staying with runs until they end: reconciling for them, and keeping workers on them."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from evalfleet.connect import Fleet
from evalfleet.running.local_workers import LocalWorkers
from evalfleet.running.options import Stop
from evalfleet.running.staffing import Staffing
from evalfleet_broker.connection import BrokerUnavailable
from evalfleet_broker.queues import Queues
from evalfleet_ledger import lifecycle, queueing
from evalfleet_ledger.errors import LedgerUnavailable
from evalfleet_ledger.runs import Run
from evalfleet_workers.planner import WINDOW
from evalfleet_workers.reconciler import Reconciler

# Called often, with the runs and why they are not moving, if they are not.
Watcher = Callable[[list[Run], str | None], None]

TICK_MIN_S, TICK_MAX_S = 0.01, 0.1


class Pace:
    """Looking costs milliseconds. It is done often only at a run's start and end, or to keep a queue full."""

    def __init__(self) -> None:
        self._began = self._at = time.monotonic()
        self._done: dict[int, int] = {}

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
        self._fleet, self._run_ids, self._local = fleet, run_ids, local
        self._watch, self._stop = watch, stop
        self._staffing = Staffing(fleet, run_ids, local, workers)
        self._reconciler = Reconciler(fleet.ledger, Queues(fleet.broker))
        self._runs: list[Run] = []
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
            self._staffing.tend(going)
            self._watch(self._runs, self._staffing.note)
            # A pause leaves calls in flight, which belong in the report.
            return bool(going) or any(run.open and queueing.any_running(ledger, run.id) for run in self._runs)
        except (LedgerUnavailable, BrokerUnavailable) as error:
            self._watch(self._runs, f"{error} Waiting for it.")
            self._fleet.servers.revive()
            time.sleep(0.2)
            return True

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
