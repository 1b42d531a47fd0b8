"""Which queues a worker reads through which gate, and how many tasks each may have running."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial

import redis.asyncio

from evalfleet_broker.connection import Broker
from evalfleet_broker.limits import Gate, Limits, Permit
from evalfleet_broker.pool import AsyncioPool
from evalfleet_broker.queues import Lane, queue_name
from evalfleet_ledger.plan import Route
from evalfleet_ledger.slot_ids import run_of
from evalfleet_ledger.work import GROUP_MAX
from evalfleet_workers.attempt import fill_slot
from evalfleet_workers.dispatch import Line
from evalfleet_workers.job import Job

# A task lives on after its permit, while it is graded. A run may pile up this many per permit behind a slow grader.
BACKLOG_PER_PERMIT = 4
AGENTS_MAX = 1000  # On one route. Each has a thread.


class Intake:
    def __init__(
        self,
        broker: Broker,
        client: redis.asyncio.Redis,
        pool: AsyncioPool,
        line: Line,
        worker_id: str,
        capacity: int,
    ) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self.routes_in_use: list[Route] = []  # In the whole fleet, as of the next `serve`.
        self._broker, self._pool, self._line = broker, pool, line
        self._new_gate = partial(Gate, broker, client, worker_id=worker_id, intake=self)
        self._capacity = capacity
        self._jobs: dict[int, Job] = {}
        self._gates: dict[str, Gate] = {}
        self._pumps: dict[str, asyncio.Task[None]] = {}
        self._running: Counter[Gate] = Counter()  # Tasks, and room reserved for more.
        self._readers: dict[Gate, dict[int, tuple[str, str]]] = {}  # By run: its retry and untried queues.
        self._backlogs: dict[Gate, Counter[int]] = {}  # Tasks, by run.
        self._agent_gates: set[Gate] = set()

    def serve(self, jobs: Iterable[Job]) -> None:
        """Take tasks for these jobs, and for no others."""
        self._jobs = {job.run.id: job for job in jobs}
        self._readers = {}
        shared: dict[str, list[Route]] = {}
        for gate in self._gates.values():
            gate.retry_queues, gate.untried_queues, gate.untried = [], [], False
        for job in self._jobs.values():
            for endpoint in job.endpoints:
                endpoint.gate = self._gate(endpoint.key)
                endpoint.gate.untried |= job.run.untried
                shared.setdefault(endpoint.key, []).append(endpoint.route)
            if not job.halted:
                self._subscribe(job)
        self._agent_gates = {each.gate for job in self._jobs.values() if job.program for each in job.main}
        in_use: dict[str, list[Route]] = {}
        for route in self.routes_in_use:
            in_use.setdefault(route.key, []).append(route)
        for key, gate in list(self._gates.items()):
            # Workers must agree, whichever runs each fills, or the looser one takes every permit.
            if routes := in_use.get(key) or shared.get(key):
                gate.limits = _strictest(routes)
            if gate in self._readers:
                self._read(gate, self._readers[gate])
            if gate.untried_queues:
                gate.wake()
            elif key not in shared and not self.tasks and gate.reported_idle:
                self._pumps.pop(key).cancel()
                del self._gates[key], self._running[gate], self._backlogs[gate]
            if key in self._pumps and self._pumps[key].done():
                self._pumps[key].result()  # A gate that crashed must not leave a worker that looks healthy.

    def _gate(self, key: str) -> Gate:
        if key not in self._gates:
            gate = self._gates[key] = self._new_gate(key)
            self._backlogs[gate] = Counter()
            self._pumps[key] = asyncio.create_task(gate.run())
        return self._gates[key]

    def _subscribe(self, job: Job) -> None:
        name = partial(queue_name, self._broker, job.run.id)
        for endpoint in job.main:
            self._readers.setdefault(endpoint.gate, {})[job.run.id] = name(Lane.RETRY), name(Lane.UNTRIED)
            if not endpoint.gate.outage:  # A held route is only probed; its fallback does the work.
                break
        grading = self._gate(f"grade.{job.run.id}")
        grading.limits = Limits(
            max([4 * GROUP_MAX, *(endpoint.route.concurrency for endpoint in job.endpoints)])
        )
        grading.untried_queues.append(name(Lane.GRADE))

    def _read(self, gate: Gate, run_ids: Collection[int]) -> None:
        gate.retry_queues = [self._readers[gate][run_id][0] for run_id in run_ids]
        gate.untried_queues = [self._readers[gate][run_id][1] for run_id in run_ids]

    def reserve(self, gate: Gate) -> int:
        mine, free = self._running[gate], self._capacity - self._running.total()
        readers, backlog_max = self._readers.get(gate, {}), BACKLOG_PER_PERMIT * gate.limits.concurrency
        # An even share, so that a slow route cannot fill the worker and hold up the others.
        share = min(-(-self._capacity // max(1, len(self._readers))), backlog_max * max(1, len(readers)))
        if gate in self._agent_gates:
            share = min(share, AGENTS_MAX)
        if len(readers) > 1:  # Nor can a run whose judge is down fill the route's share.
            backlog = self._backlogs[gate]
            self._read(gate, [run_id for run_id in readers if backlog[run_id] < backlog_max] or readers)
        spaced = gate.spacing.room(min(gate.limits.concurrency, self._capacity))
        room = max(0, min(free, share - mine, spaced, GROUP_MAX))
        self._running[gate] += room
        return room

    def deliver(self, gate: Gate, reserved: int, messages: Sequence[tuple[bytes, Permit]]) -> None:
        self._running[gate] -= reserved
        gate.spacing.started(len(messages))
        done = partial(self._done, gate)
        for raw, permit in messages:
            task = self._pool.start_task(raw, partial(self._fill, permit))
            if task is None:
                permit.release()
            else:
                self._running[gate] += 1
                self.tasks.add(task)
                task.add_done_callback(done)

    async def _fill(self, permit: Permit, slot_id: int) -> str:
        backlog, run_id = self._backlogs[permit.gate], run_of(slot_id)
        backlog[run_id] += 1
        try:
            return await fill_slot(self._line, self._jobs.get(run_id), permit, slot_id)
        finally:
            backlog[run_id] -= 1

    def _done(self, gate: Gate, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        self._running[gate] -= 1
        gate.wake()

    async def close(self) -> None:
        """Hand the permits back now, and not when they expire."""
        for pump in self._pumps.values():
            pump.cancel()
        await asyncio.gather(
            *(gate.exchange(leaving=True) for gate in self._gates.values()), return_exceptions=True
        )


def _strictest(routes: list[Route]) -> Limits:
    return Limits(
        min(route.concurrency for route in routes),
        min((route.rpm for route in routes if route.rpm), default=None),
        min((route.tpm for route in routes if route.tpm), default=None),
    )
