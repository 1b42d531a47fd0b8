"""One of an agent's requests, tried and failed over until it is answered or out of allowance."""

import asyncio
from collections.abc import Callable
from random import Random
from typing import Any

from msgspec.structs import replace

from evalfleet_broker.limits import Permit
from evalfleet_ledger.compatibility import changed
from evalfleet_ledger.errors import suggest
from evalfleet_ledger.outcomes import INFRASTRUCTURE, Exchange, Failure, Reason
from evalfleet_ledger.plan import Message
from evalfleet_ledger.records import Claim, Note
from evalfleet_ledger.slot_ids import rep_of
from evalfleet_ledger.text import pack
from evalfleet_workers import retry
from evalfleet_workers.agents.context import Turn
from evalfleet_workers.dispatch import NOT_SENT, Dispatcher, Label, Line
from evalfleet_workers.job import Endpoint, Job
from evalfleet_workers.providers import Call
from evalfleet_workers.witness import Witness

_rng = Random()


def check(job: Job, turn: Turn) -> None:
    """Raise in the agent's own code what is wrong with its call."""
    if turn.helper is not None and turn.helper not in job.helpers:
        raise ValueError(
            f"No helper is named {turn.helper!r}.{suggest(turn.helper, job.helpers)} Add it to `helpers`."
        )
    endpoint = job.helpers[turn.helper] if turn.helper else job.main[0]
    if turn.params and (problem := _refusal(endpoint, turn.params)):
        raise ValueError(problem)


def _refusal(endpoint: Endpoint, extra: dict[str, Any]) -> str | None:
    route = replace(endpoint.route, params=endpoint.adapter.with_params(endpoint.route.params, extra))
    return next(
        (f"{'.'.join(map(str, place))}: {problem}" for place, problem in endpoint.adapter.refusals(route)),
        None,
    )


class Turns:
    """Makes one attempt's requests. Each is billed as it ends, and holds a permit only until then."""

    def __init__(self, line: Line, job: Job, claim: Claim, witness: Witness, probe: Permit | None) -> None:
        """`probe` is leave to call a route that is held."""
        self._line, self._job, self._claim, self._witness, self._probe = line, job, claim, witness, probe
        self._under_way = self._entered = False
        self._signed: dict[int, tuple[object, Endpoint]] = {}  # By id: each `native`, and who wrote it.

    async def take(self, turn: Turn, wanted: Callable[[], bool]) -> Exchange:
        """No further try is made once the answer is not `wanted`."""
        policy, failures = self._job.plan.retry, 0
        calls = self._calls(turn)
        if turn.purpose == "entry" and not turn.child and not await self._check_entry(*calls[0]):
            return NOT_SENT
        while wanted():
            exchange = await self._round(turn, calls, failures)
            reason = exchange.outcome.reason if isinstance(exchange.outcome, Failure) else None
            if reason is Reason.THROTTLED:
                continue  # The route does the waiting, for the whole fleet.
            failures += 1
            if reason not in INFRASTRUCTURE or failures >= policy.max_attempts:
                return exchange
            await asyncio.sleep(retry.backoff_s(failures, policy, _rng))
        return NOT_SENT

    def lets_pass(self, difference: str) -> bool:
        """Apply `on_drift`: pause the run, or go on with the difference on record."""
        if self._job.plan.on_drift == "pause":
            self._witness.halt(f"drift: {difference}. Restore it and run again, or start over with --fresh.")
            return False
        self._witness.drift = difference
        return True

    def _calls(self, turn: Turn) -> list[tuple[Endpoint, Call]]:
        """The routes that can take this turn, each with the call in its own terms."""
        first, *fallbacks = [self._job.helpers[turn.helper]] if turn.helper else self._job.main
        limit = first.adapter.output_limit(turn.params)
        only_a_limit = limit and turn.params == first.adapter.limit_params(limit, like=turn.params)
        calls = []
        for endpoint in (first, *fallbacks):
            adapter, extra = endpoint.adapter, turn.params
            if extra and adapter.name != first.adapter.name:
                if not (limit and only_a_limit):
                    continue  # Its protocol would refuse these settings, or silently ignore them.
                extra = adapter.limit_params(limit, like=endpoint.route.params)
            if extra and endpoint is not first and _refusal(endpoint, extra):
                continue
            params = adapter.for_rep(
                adapter.with_params(endpoint.route.params, extra), rep_of(self._claim.slot_id)
            )
            messages = [self._for(endpoint, message) for message in turn.messages]
            calls.append((endpoint, Call(messages, params, turn.tools)))
        return calls

    def _for(self, endpoint: Endpoint, message: Message) -> Message:
        """Signed reasoning is good only on the route that signed it, and no key goes to a model."""
        if "native" in message and self._signed.get(id(message["native"]), (None, None))[1] is not endpoint:
            message = {key: value for key, value in message.items() if key != "native"}
        if isinstance(message["content"], str):
            return message | {"content": self._job.scrub(message["content"])}
        parts = [
            part | {"text": self._job.scrub(part["text"])} if part.get("type") == "text" else part
            for part in message["content"]
        ]
        return message | {"content": parts}

    async def _check_entry(self, endpoint: Endpoint, call: Call) -> bool:
        """The same source can still give another limit, through a variable or a library."""
        if self._entered:
            return True
        self._entered = True
        job, limit = self._job, endpoint.adapter.output_limit(call.params) or 0
        if job.entry_limit is None:
            job.entry_limit = await self._line.books.note(Note(job.run.id, entry_limit=limit))
        return all(map(self.lets_pass, changed("entry output limit", job.entry_limit or None, limit or None)))

    async def _round(self, turn: Turn, calls: list[tuple[Endpoint, Call]], failures: int) -> Exchange:
        job, witness = self._job, self._witness
        label = Label("child" if turn.child else "main", turn.purpose, turn.child)
        for endpoint, call in calls:
            is_last = endpoint is calls[-1][0]
            probe = self._probe if self._probe and self._probe.gate is endpoint.gate else None
            if probe:
                self._probe = None
            elif endpoint.gate.outage and not is_last:
                continue
            dispatcher = Dispatcher(self._line, job, self._claim, probe, under_way=self._under_way)
            exchange = await dispatcher.request(
                endpoint, call, label, first_try=endpoint.fallback or not failures
            )
            (witness.other if turn.child else witness.main)(endpoint, exchange)
            await dispatcher.commit()
            if witness.pause:  # Now, since the agent may go on for a long time.
                await self._line.books.note(Note(job.run.id, pause=pack(witness.pause)))
                witness.pause = None
            if not isinstance(answer := exchange.outcome, Failure):
                self._under_way = True
                self._signed[id(answer.native)] = answer.native, endpoint
            if not job.fails_over(endpoint, exchange.outcome, failures):
                break
        return exchange
