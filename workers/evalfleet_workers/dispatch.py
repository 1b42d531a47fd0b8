"""One request: wait for a permit, record it, send it, and note the bill."""

import asyncio
from typing import NamedTuple

from evalfleet_broker.limits import Permit
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.outcomes import INFRASTRUCTURE, RUN_FATAL, Answer, Exchange, Failure, Reason
from evalfleet_ledger.plan import Route
from evalfleet_ledger.records import Claim, Closing, Commit, GradeRow, Opening, Purpose, Role, Step, new_id
from evalfleet_ledger.text import pack, pack_json
from evalfleet_workers.books import Books
from evalfleet_workers.job import Endpoint, Job
from evalfleet_workers.prices import cost_usd
from evalfleet_workers.providers import Call, Encoded
from evalfleet_workers.providers.transport import Transport

NOT_SENT = Exchange(
    outcome=Failure(Reason.INTERRUPTED, "Not sent: the run or the worker was stopping."), sent=False
)
_HELD = Exchange(outcome=Failure(Reason.UNREACHABLE, "Not sent: the route is down."), sent=False)
ABANDONED = Exchange(outcome=Failure(Reason.INTERRUPTED, "Abandoned in flight by a second signal."))
# Turned away at the door, so a budget counts nothing for these.
_UNBILLED = RUN_FATAL | {Reason.THROTTLED, Reason.UNREACHABLE, Reason.TOO_LONG}


class Label(NamedTuple):
    role: Role = "main"
    purpose: Purpose = "execution"
    name: str | None = None


class Line:
    """What all of a worker's attempts share."""

    def __init__(self, ledger: Ledger, worker_id: str, transport: Transport) -> None:
        self._in_flight: set[asyncio.Task[object]] = set()
        self.books = Books(ledger, worker_id, self._in_flight)
        self.broken = False  # A slot was left running. The worker must leave, so that its lease ends.
        self._transport = transport
        self.abandoned: asyncio.Future[object] = asyncio.get_running_loop().create_future()

    async def send(self, endpoint: Endpoint, encoded: Encoded, request_id: str) -> Exchange:
        task = asyncio.current_task()
        assert task
        if self.abandoned.done():
            return NOT_SENT
        self._in_flight.add(task)
        try:
            return await self._transport.send(
                endpoint.route, encoded, request_id=request_id, api_key=endpoint.api_key
            )
        except asyncio.CancelledError:
            if not self.abandoned.done():
                raise
            task.uncancel()
            return ABANDONED
        finally:
            self._in_flight.discard(task)

    def abandon(self) -> None:
        """End the calls in flight. Writes are left alone: they may hold paid answers."""
        self.abandoned.set_result(None)
        for task in self._in_flight:
            task.cancel()


class Dispatcher:
    """Makes one claim's requests. Their bills and permits are kept until the next `commit`."""

    def __init__(
        self, line: Line, job: Job, claim: Claim, permit: Permit | None, *, under_way: bool = False
    ) -> None:
        """`under_way`: an agent has paid for earlier steps, so a signal lets it finish."""
        self.job = job
        self.claim = claim
        self._line = line
        self._unused = permit  # It came with the task.
        self._under_way = under_way
        self._permits: list[Permit] = []
        self._closings: list[Closing] = []

    async def request(self, endpoint: Endpoint, call: Call, label: Label, *, first_try: bool) -> Exchange:
        permit = self._own_permit(endpoint) or await self._permit(endpoint, first_try)
        if permit is None or self.job.refuses(self._under_way):
            return self._unsent
        route, claim = endpoint.route, self.claim
        encoded = endpoint.adapter.encode(route, call)
        behaviour, parts = endpoint.fingerprint(encoded.body)
        opening = Opening(
            id=new_id(),
            claim_id=claim.id,
            slot_id=claim.slot_id,
            role=label.role,
            purpose=label.purpose,
            name=label.name and pack(label.name),
            api=route.api,
            provider=pack(route.provider),
            model=pack(route.model),
            fallback=endpoint.fallback,
            behaviour=behaviour,
            estimate_usd=_estimate_usd(endpoint, call) if endpoint.priced else None,
            messages=None if call.messages is claim.case.messages else pack_json(call.messages),
            under_way=self._under_way,
        )
        # Record first: a worker killed mid-call may still be billed, and this row is then the only evidence.
        if not await self._line.books.open_request((opening, parts)):
            # The row may have landed on a try whose reply was lost, and would stand as billed.
            self._closings.append(_closing(opening, claim, route, NOT_SENT))
            return NOT_SENT
        while permit and not endpoint.spend(permit, call):
            permit.release()
            permit = await self._permit(endpoint, first_try)
        exchange = await self._line.send(endpoint, encoded, opening.id) if permit else self._unsent
        self._closings.append(_closing(opening, claim, route, exchange))
        if permit:
            _tell_gate(permit, exchange, first_try)
        return exchange

    @property
    def _unsent(self) -> Exchange:
        return NOT_SENT if self.job.refuses(self._under_way) else _HELD

    def _own_permit(self, endpoint: Endpoint) -> Permit | None:
        if not (self._unused and self._unused.gate is endpoint.gate):
            return None
        permit, self._unused = self._unused, None
        self._permits.append(permit)
        return permit

    async def _permit(self, endpoint: Endpoint, first_try: bool) -> Permit | None:
        permit = await self.job.permit(endpoint, first_try=first_try, under_way=self._under_way)
        if permit:
            self._permits.append(permit)
        return permit

    async def commit(self, step: Step | None = None, grades: list[GradeRow] | None = None) -> bool:
        """Store the bills so far with this step. False if a newer claim has taken the slot."""
        closings, permits, self._closings, self._permits = self._closings, self._permits, [], []
        try:
            held = await self._line.books.commit(Commit(self.claim.slot_id, closings, step, grades or []))
        except Exception:
            self.job.bills_refused += bool(closings)
            raise
        else:
            if closings:
                self.job.bills_refused = 0
            return held
        finally:
            for permit in permits:
                permit.release()


def _estimate_usd(endpoint: Endpoint, call: Call) -> float | None:
    return cost_usd(endpoint.route, endpoint.size(call), None)


def _closing(opening: Opening, claim: Claim, route: Route, exchange: Exchange) -> Closing:
    outcome, usage = exchange.outcome, exchange.usage
    failure = outcome if isinstance(outcome, Failure) else None
    cost = cost_usd(route, usage, exchange.served_model)
    unbilled = not exchange.sent or (failure and failure.reason in _UNBILLED)
    closing = Closing(
        id=opening.id,
        attempt_id=claim.attempt_id,
        outcome=outcome.finish if isinstance(outcome, Answer) else outcome.reason,
        status=exchange.status,
        latency_ms=exchange.latency_ms,
        served_model=exchange.served_model and pack(exchange.served_model),
        cost_usd=cost,
        charge_usd=cost if cost is not None else 0 if unbilled else opening.estimate_usd or 0,
        provider_request_id=exchange.provider_request_id and pack(exchange.provider_request_id),
        detail=pack(failure.detail) if failure else None,
        reply=exchange.raw,
    )
    if usage:
        closing.input_tokens, closing.output_tokens = usage.input_tokens, usage.output_tokens
        closing.cached_tokens, closing.cache_write_tokens = usage.cached_tokens, usage.cache_write_tokens
        closing.reasoning_tokens = usage.reasoning_tokens
    return closing


def _tell_gate(permit: Permit, exchange: Exchange, first_try: bool) -> None:
    outcome, usage, gate = exchange.outcome, exchange.usage, permit.gate
    gate.spacing.ended(exchange.latency_ms / 1000)
    if isinstance(outcome, Answer):
        gate.succeeded(permit, usage.input_tokens + usage.output_tokens if usage else None)
    elif outcome.reason is Reason.THROTTLED:
        gate.throttled(outcome.retry_after_s)
    elif outcome.reason in INFRASTRUCTURE:
        gate.failed(outcome.retry_after_s, first_try=first_try, timed_out=outcome.reason is Reason.TIMEOUT)
