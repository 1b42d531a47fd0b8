"""A run, made ready for this worker to fill."""

import asyncio
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from evalfleet_broker.limits import Gate, Permit
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import INFRASTRUCTURE, Answer, Failure, Usage
from evalfleet_ledger.plan import Route, size_of
from evalfleet_ledger.runs import Run
from evalfleet_workers import drift, graders
from evalfleet_workers.agents.program import Program
from evalfleet_workers.prices import guess_usage, has_price
from evalfleet_workers.providers import Call, adapter_for
from evalfleet_workers.providers.redact import MARK, secrets_of


class Endpoint:
    """A route, with what this process needs to call it."""

    def __init__(self, route: Route, *, fallback: bool = False) -> None:
        self.route = route
        self.fallback = fallback
        self.key = route.key
        self.adapter = adapter_for(route.api)
        self.api_key = os.environ.get(route.api_key_env, "").strip() if route.api_key_env else None
        if self.api_key == "":
            raise UsageError(f"{route.api_key_env} is not set")
        self.priced = has_price(route)
        self.gate: Gate  # Shared with other runs; the worker sets it.
        self.waited_s = 0.0  # How much of the route's present trouble has held this job up.
        self._last_behaviour: tuple[object, tuple[str, str]] | None = None

    def size(self, call: Call) -> Usage:
        return guess_usage(size_of(call.messages), self.adapter.output_limit(call.params))

    def spend(self, permit: Permit, call: Call) -> bool:
        """Whether the call may go now, on this permit."""
        if not self.gate.limits.tpm:
            return permit.spend()
        size = self.size(call)
        return permit.spend(size.input_tokens, size.output_tokens)

    def fingerprint(self, body: dict[str, Any]) -> tuple[str, str]:
        behaviour = self.adapter.behaviour(body)
        if self._last_behaviour is None or self._last_behaviour[0] != behaviour:
            self._last_behaviour = behaviour, behaviour.stored()
        return self._last_behaviour[1]


class _Wait(NamedTuple):
    endpoint: Endpoint
    under_way: bool
    in_outage: bool  # When it began.


class Job:
    def __init__(self, run: Run) -> None:
        """Raises Drift, or UsageError if this worker lacks something that the run needs. It may block."""
        self.run = run
        self.plan = plan = run.plan
        self.main = [Endpoint(route, fallback=at > 0) for at, route in enumerate(plan.main_routes)]
        self.helpers = {name: Endpoint(route) for name, route in plan.helpers.items()}
        self.judges = {spec.digest: Endpoint(spec.route) for spec in plan.graders if spec.route}
        self.endpoints = [*self.main, *self.helpers.values(), *self.judges.values()]
        self.drift, self.unverified = drift.check(plan)
        root = drift.root_of(plan)
        self.graders = [(spec.digest, graders.build(spec)) for spec in plan.graders]
        self.grader_digests = {digest for digest, _ in self.graders}
        for spec, (_, grader) in zip(plan.graders, self.graders, strict=True):
            if grader.version != spec.version:
                raise UsageError(
                    f"the {spec.type} grader is version {grader.version} here, not {spec.version}"
                )
            grader.prepare(root, spec.sources)
        self.program = Program(root, plan.agent, allow_changed=bool(self.drift)) if plan.agent else None
        self.snapshot = run.snapshot
        self.entry_limit = run.entry_limit
        self.bills_refused = 0  # By the ledger, in a row.
        self.halted = False  # No attempt starts.
        self.barred = False  # Nor does an agent take its next step.
        self._waiting: dict[asyncio.Future[Permit | None], _Wait] = {}
        self._keys = set(secrets_of(plan).values())

    def main_from(self, gate: Gate) -> list[Endpoint]:
        """The routes left to a task. While the planned one is held, tasks come in through a fallback's gate."""
        for at, endpoint in enumerate(self.main):
            if endpoint.gate is gate:
                return self.main[at:]
        return self.main

    def fails_over(self, endpoint: Endpoint, outcome: Answer | Failure, earlier_failures: int) -> bool:
        """Whether a call goes on to the next route: on its last try, or while this one is held."""
        if isinstance(outcome, Answer) or outcome.reason not in INFRASTRUCTURE:
            return False
        return earlier_failures + 1 >= self.plan.retry.max_attempts or endpoint.gate.outage

    def scrub(self, text: str) -> str:
        """The user's code can read the keys, and may put one in a traceback, a tool's result or an answer."""
        for key in self._keys:
            text = text.replace(key, MARK)
        return text

    @property
    def last_resort(self) -> Endpoint | None:
        """The main route that new tasks depend on."""
        usable = [endpoint for endpoint in self.main if not endpoint.gate.outage] or self.main[-1:]
        return usable[0] if usable else None

    def count_wait(self, elapsed_s: float, *, calls_queued: bool) -> Endpoint | None:
        """The throttled or down route that has held the job up for longest, if one does now.

        Only waiting counts: a route that nobody calls stays in trouble, however well it has become.
        """
        main, stalled = self.last_resort, []
        for endpoint in self.endpoints:
            if not endpoint.gate.stalled_s:
                continue
            has_fallback = endpoint in self.main and endpoint is not main
            if (endpoint is main and calls_queued) or (
                not has_fallback and any(wait.endpoint is endpoint for wait in self._waiting.values())
            ):
                endpoint.waited_s += elapsed_s
                stalled.append(endpoint)
            endpoint.waited_s = min(endpoint.waited_s, endpoint.gate.stalled_s)
        return max(stalled, key=lambda endpoint: endpoint.waited_s, default=None)

    def leave_held_routes(self) -> None:
        """Send requests that were in line when an outage began to a fallback, or each would wait to be a probe."""
        if held := [endpoint for endpoint in self.main[:-1] if endpoint.gate.outage]:
            self._dismiss(lambda wait: wait.endpoint in held and not wait.in_outage)

    def refuses(self, under_way: bool) -> bool:
        return self.barred if under_way else self.halted

    async def permit(self, endpoint: Endpoint, *, first_try: bool, under_way: bool) -> Permit | None:
        """Wait for leave to call. None if the job is halted first, or a fallback should take the call."""
        if self.refuses(under_way):
            return None
        waiter = endpoint.gate.request(first_try=first_try)
        self._waiting[waiter] = _Wait(endpoint, under_way, endpoint.gate.outage)
        try:
            return await waiter
        finally:
            del self._waiting[waiter]

    def halt(self, *, let_agents_finish: bool = False) -> None:
        """Start no further request. Those in flight finish and commit."""
        self.halted = True
        self.barred = self.barred or not (let_agents_finish and self.program)
        self._dismiss(lambda wait: self.refuses(wait.under_way))

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    def _dismiss(self, chosen: Callable[[_Wait], bool]) -> None:
        for waiter, wait in self._waiting.items():
            if chosen(wait) and not waiter.done():
                waiter.set_result(None)
