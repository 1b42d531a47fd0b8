"""A worker process: follows the active runs, keeps its lease, and drains when told to."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from weakref import WeakSet

from evalfleet_broker import presence
from evalfleet_broker.connection import Broker, BrokerUnavailable
from evalfleet_broker.pool import CeleryWorker
from evalfleet_broker.queues import Lane, Queues
from evalfleet_ledger import leases, lifecycle, runs
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable, UsageError
from evalfleet_ledger.records import new_id
from evalfleet_workers.dispatch import Line
from evalfleet_workers.drift import Drift
from evalfleet_workers.intake import Intake
from evalfleet_workers.job import Job
from evalfleet_workers.providers.transport import Transport

log = logging.getLogger(__name__)

CAPACITY = 10_000
POLL_S = 0.2
HEARTBEAT_S = 1
ABANDON_S = 3  # For the last writes after a second signal.


class Worker:
    def __init__(
        self, ledger: Ledger, broker: Broker, *, capacity: int = CAPACITY, only: list[int] | None = None
    ) -> None:
        """`only` names the runs to fill. The default is every active run."""
        self.id = new_id()
        self.name = leases.worker_name(os.getpid())
        self._ledger, self._broker, self._capacity, self._only = ledger, broker, capacity, only
        self._jobs: dict[int, Job] = {}
        self._stopped: WeakSet[Job] = WeakSet()  # Their agents may still be finishing.
        self._unable: dict[int, tuple[runs.Run, str, float]] = {}
        self._troubles: dict[str, str] = {}
        self._watched_at = time.monotonic()
        self._draining = asyncio.Event()
        self._abandoning = asyncio.Event()
        self._beat: tuple[object, float] = (None, 0)
        # Its own, so that the lease never waits for a thread, and its writes stay in order.
        self._lease_thread = ThreadPoolExecutor(1, thread_name_prefix="lease")

    def drain(self) -> None:
        """Take no more tasks, and leave when the calls in flight have committed."""
        self._draining.set()

    def signalled(self) -> None:
        """The first signal drains. The second abandons the calls in flight."""
        (self._abandoning if self._draining.is_set() else self._draining).set()

    async def run(self) -> None:
        celery = CeleryWorker(self._broker, name=self.name, capacity=self._capacity)
        client = self._broker.async_client()
        present = asyncio.create_task(presence.stay_present(self._broker, client, self.id))
        async with Transport() as transport:
            line = Line(self._ledger, self.id, transport)
            intake = Intake(self._broker, client, celery.pool, line, self.id, self._capacity)
            await celery.start()
            log.info("Worker %s is ready for %d calls at once", self.name, self._capacity)
            following = asyncio.create_task(self._follow(intake, celery, line))
            renewing = asyncio.create_task(self._keep_lease(intake))
            await _first(following, renewing, self._draining.wait())
            self.drain()
            for job in self._jobs.values():
                job.halt(let_agents_finish=True)
            intake.serve(self._jobs.values())
            await self._finish(intake, line)
            for task in (following, renewing):
                if task.done():
                    task.result()
                task.cancel()
        with suppress(TimeoutError, LedgerUnavailable):
            async with asyncio.timeout(ABANDON_S):
                await intake.close()
                await asyncio.wrap_future(self._lease_thread.submit(leases.end, self._ledger, [self.id]))
        present.cancel()
        celery.stop()

    async def _finish(self, intake: Intake, line: Line) -> None:
        async def idle() -> None:
            while intake.tasks:
                await asyncio.wait(intake.tasks)

        if intake.tasks:
            log.info("Finishing %d calls. Signal again to abandon them.", len(intake.tasks))
        await _first(idle(), self._abandoning.wait())
        for job in (*self._jobs.values(), *self._stopped):
            job.halt()
        line.abandon()
        await _first(idle(), asyncio.sleep(ABANDON_S))

    async def _follow(self, intake: Intake, celery: CeleryWorker, line: Line) -> None:
        while True:
            if line.broken or not celery.alive:
                self.drain()
            with suppress(LedgerUnavailable):  # Tasks wait in `books`, which says so.
                active = await asyncio.to_thread(runs.active, self._ledger, self._only)
                if not self._draining.is_set():
                    await self._update_jobs(active)
                # The lease comes first: a worker without one cannot claim.
                await self._renew(intake)
                intake.routes_in_use = (
                    await asyncio.to_thread(runs.routes_in_use, self._ledger) if self._jobs else []
                )
                intake.serve(self._jobs.values())
                await self._watch_routes()
            await asyncio.sleep(POLL_S)

    async def _update_jobs(self, active: list[runs.Run]) -> None:
        jobs = {}
        for run in active:
            job = self._jobs.get(run.id)
            if job is None or job.plan != run.plan or (job.halted and job.run.resumed_at != run.resumed_at):
                job = await self._prepare(run)
            if job:
                job.run, job.snapshot = run, run.snapshot or job.snapshot
                jobs[run.id] = job
        over = [job for at, job in self._jobs.items() if jobs.get(at) is not job or self._draining.is_set()]
        # An agent that was left to finish must not wait out a hold once its run is paused.
        for job in (*over, *(job for job in self._stopped if job.has_waiters)):
            now = await asyncio.to_thread(runs.by_id, self._ledger, [job.run.id]) if job.program else []
            job.halt(let_agents_finish=any(run.status in ("active", "stopped") for run in now))
            self._stopped.add(job)
        self._unable = {
            run.id: self._unable[run.id] for run in active if run.id in self._unable.keys() - jobs
        }
        if not self._draining.is_set():
            self._jobs = jobs

    async def _prepare(self, run: runs.Run) -> Job | None:
        before = self._unable.get(run.id)
        if before and before[0].resumed_at == run.resumed_at and time.monotonic() < before[2]:
            return None
        try:
            return await asyncio.to_thread(Job, run)
        except Drift as error:
            log.warning("Pausing %s: %s", run.name, error, extra={"run": run.name})
            await asyncio.to_thread(lifecycle.pause, self._ledger, run.id, str(error))
            return None
        except UsageError as error:
            if not before or before[1] != str(error):
                log.warning("Leaving %s to other workers: %s", run.name, error, extra={"run": run.name})
            self._unable[run.id] = run, str(error), time.monotonic() + 5  # A missing file may yet arrive.
            return None

    async def _keep_lease(self, intake: Intake) -> None:
        """Preparing a new run may take minutes of imports, which must not cost the calls in flight."""
        while True:
            await asyncio.sleep(HEARTBEAT_S / 2)
            if self._beat[0] and time.monotonic() > self._beat[1] + HEARTBEAT_S + POLL_S:
                with suppress(LedgerUnavailable):
                    await self._renew(intake)

    async def _renew(self, intake: Intake) -> None:
        notes = {str(run_id): f"cannot fill it: {why}" for run_id, (_, why, _) in self._unable.items()}
        notes |= self._troubles
        news = (list(self._jobs), notes.keys(), self._draining.is_set())
        if news == self._beat[0] and time.monotonic() < self._beat[1] + HEARTBEAT_S:
            return
        beat = leases.Heartbeat(
            id=self.id,
            name=self.name,
            capacity=self._capacity,
            in_flight=len(intake.tasks),
            draining=self._draining.is_set(),
            run_ids=list(self._jobs),
            notes=notes,
        )
        await asyncio.wrap_future(self._lease_thread.submit(leases.renew, self._ledger, beat))
        self._beat = news, time.monotonic()

    async def _watch_routes(self) -> None:
        """Say which runs a route is holding up, and pause those that have waited long enough."""
        self._troubles = {}
        before, self._watched_at = self._watched_at, time.monotonic()
        for job in self._stopped:
            job.leave_held_routes()
        for job in list(self._jobs.values()):
            job.leave_held_routes()
            stalled = job.count_wait(self._watched_at - before, calls_queued=await self._calls_queued(job))
            if job.barred or not stalled:
                continue
            route, limit_s = stalled.route, job.plan.retry.give_up_after_s
            kind, state = (
                ("outage", "down, and being probed") if stalled.gate.outage else ("throttled", "throttled")
            )
            self._troubles[str(job.run.id)] = f"{route.model} is {state}"
            if stalled.waited_s > limit_s:
                reason = (
                    f"{kind}: no request to {route.model} at {route.base_url} has succeeded for {limit_s:g} s "
                    "(retry.give_up_after_s). Run again when it is back."
                )
                await asyncio.to_thread(lifecycle.pause, self._ledger, job.run.id, reason)
                job.halt()

    async def _calls_queued(self, job: Job) -> bool:
        """Whether tasks wait behind a main route's trouble. A run that only grades has none."""
        if not job.halted and (main := job.last_resort) and main.gate.stalled_s:
            with suppress(BrokerUnavailable):
                depths = await asyncio.to_thread(Queues(self._broker).depths, job.run.id)
                return bool(depths[Lane.UNTRIED] or depths[Lane.RETRY])
        return False


async def _first(*awaitables: Awaitable[object]) -> None:
    """Wait for any one. Coroutines that lose are cancelled; tasks go on."""
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task, given in zip(tasks, awaitables, strict=True):
        if task is not given:
            task.cancel()
