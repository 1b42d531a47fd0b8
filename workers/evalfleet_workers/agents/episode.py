"""One attempt by an agent: its limits, and what its ending comes to."""

import asyncio
import json
import pickle
import time
from numbers import Integral, Real
from typing import Any

from evalfleet_broker.limits import Permit
from evalfleet_ledger.outcomes import CASE_FATAL, INFRASTRUCTURE, Answer, Failure, Finish, Reason
from evalfleet_ledger.plan import size_of
from evalfleet_ledger.records import Claim
from evalfleet_ledger.slot_ids import rep_of
from evalfleet_ledger.text import digest
from evalfleet_workers.agents import turns
from evalfleet_workers.agents.apart import Apart, on_loop
from evalfleet_workers.agents.context import Context, ProviderError, Reply, Turn, provider_error_in
from evalfleet_workers.agents.program import Program
from evalfleet_workers.agents.tools import as_json
from evalfleet_workers.dispatch import ABANDONED, NOT_SENT, Line
from evalfleet_workers.job import Job
from evalfleet_workers.loading import user_traceback
from evalfleet_workers.prices import guess_usage
from evalfleet_workers.witness import Witness

CRASHES_MAX = 20  # In a row, before a run's first result. Each may have been paid for.


def _number(value: object) -> object:
    """Any other object's repr would be graded as if it were the answer."""
    if isinstance(value, Real):  # Such as NumPy's.
        return int(value) if isinstance(value, Integral) else float(value)
    raise TypeError


class Episode:
    def __init__(
        self, line: Line, job: Job, program: Program, claim: Claim, permit: Permit, witness: Witness
    ) -> None:
        self._line, self._job, self._program, self._claim, self._witness = line, job, program, claim, witness
        # Each request takes its own permit, so an agent that is busy with a tool holds none.
        probe = permit if permit.gate.outage else None
        if not probe:
            permit.release()
        self._turns = turns.Turns(line, job, claim, witness, probe)
        self._loop = asyncio.get_running_loop()
        # Decided here and not by the agent, which could catch a pause and answer without its model.
        self._ending: asyncio.Future[Answer | Failure] = self._loop.create_future()
        self._asking: set[asyncio.Task[object]] = set()
        self._last = Answer("")  # The newest main reply.
        self._replies = self._tokens = 0
        self._spent_s, self._since = 0.0, time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self.detail: str | None = None  # The limit that was reached.

    async def run(self) -> Answer | Failure:
        job, claim, program = self._job, self._claim, self._program
        if program.due_for_recheck and (difference := await asyncio.to_thread(program.recheck)):
            if not self._turns.lets_pass(difference):
                return NOT_SENT.outcome
            job.drift = difference
        context = Context(
            self._ask_from_agent,
            claim.case,
            program.skills,
            slot_key=digest([job.run.name, job.run.created_at.timestamp(), claim.slot_id]),
            attempt_id=claim.attempt_id,
            rep=rep_of(claim.slot_id),
        )
        # A copy, so that graders see the case as it was planned.
        apart = Apart(lambda: program.solve(pickle.loads(pickle.dumps(claim.case)), context), context.close)
        self._start_clock()
        endings: list[asyncio.Future[Any]] = [apart.ended, self._ending, self._line.abandoned]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        self._end(self._outcome(apart.ended.result()) if apart.ended.done() else ABANDONED.outcome)
        apart.stop()
        if self._asking:  # Requests that the agent left behind still belong on the bill.
            await asyncio.wait(self._asking)
        return self._count_crashes(self._ending.result())

    def _end(self, outcome: Answer | Failure) -> None:
        if not self._ending.done():
            self._ending.set_result(outcome)
        if self._timer:
            self._timer.cancel()

    def _limit(self, key: str) -> None:
        if not self._ending.done():
            self.detail = f"The agent reached its {key} of {getattr(self._program.spec, key):g}."
            self._end(Answer(self._last.text, Finish.LIMITED, self._last.reasoning))

    def _outcome(self, ended: object) -> Answer | Failure:
        if isinstance(ended, BaseException):
            failed = provider_error_in(ended)
            return failed.failure if failed else Failure(Reason.CRASH, self._job.scrub(user_traceback(ended)))
        if isinstance(ended, Reply):
            ended = ended.text
        try:
            if ended is None:
                raise TypeError
            text = ended if isinstance(ended, str) else as_json(ended, _number)
        except (TypeError, ValueError, RecursionError):
            return Failure(
                Reason.CRASH, f"The agent returned a {type(ended).__name__}. Return its answer as text."
            )
        last = self._last
        return Answer(self._job.scrub(str(text)), last.finish, last.reasoning if text == last.text else None)

    def _count_crashes(self, outcome: Answer | Failure) -> Answer | Failure:
        program = self._program
        if isinstance(outcome, Answer):
            program.crashes = 0
        elif outcome.reason is Reason.CRASH:
            program.crashes += 1
            if program.crashes >= CRASHES_MAX and not self._job.run.results:
                last_line = outcome.detail.rpartition("\n")[2]
                self._witness.halt(
                    f"crash: the agent has failed on every case so far: {last_line} Mend it and run again."
                )
        return outcome

    def _start_clock(self) -> None:
        self._since = time.monotonic()
        self._timer = self._loop.call_later(
            self._program.spec.timeout_s - self._spent_s, self._limit, "timeout_s"
        )

    async def _ask_from_agent(self, turn: Turn) -> Answer:
        turns.check(self._job, turn)
        json.dumps([turn.messages, turn.params], allow_nan=False)  # What cannot be sent is the agent's error.
        # The agent may give up on a request, but its bill must come in.
        outcome = await on_loop(self._loop, lambda: self._ask(turn))
        if outcome is None:
            raise asyncio.CancelledError
        if isinstance(outcome, Failure):
            raise ProviderError(outcome)
        return outcome

    async def _ask(self, turn: Turn) -> Answer | Failure | None:
        """None once the attempt has ended."""
        spec = self._program.spec
        if self._replies + len(self._asking) >= spec.max_turns:
            self._limit("max_turns")
        if spec.max_tokens and self._tokens >= spec.max_tokens:
            self._limit("max_tokens")
        if self._ending.done():
            return None
        if not self._asking and self._timer:
            self._timer.cancel()
            self._spent_s += time.monotonic() - self._since
        return await self._take(turn)

    async def _take(self, turn: Turn) -> Answer | Failure | None:
        began_s, task = self._spent_s, asyncio.current_task()
        assert task
        self._asking.add(task)
        try:
            exchange = await self._turns.take(turn, lambda: not self._ending.done())
        except Exception as error:
            self._end(Failure(Reason.CRASH, self._job.scrub(user_traceback(error))))
            return None
        finally:
            self._asking.discard(task)
        outcome = exchange.outcome
        if isinstance(outcome, Answer):
            usage = exchange.usage or guess_usage(size_of(turn.messages), len(outcome.text) // 4 + 1)
            self._replies += 1
            self._tokens += usage.input_tokens + usage.output_tokens
            # Only a request that is answered takes the agent's time. An outage must not become a limit.
            self._spent_s = max(self._spent_s, began_s + exchange.latency_ms / 1000)
            if not turn.child and turn.purpose == "execution":
                self._last = outcome
        elif outcome.reason not in INFRASTRUCTURE | CASE_FATAL:
            self._end(outcome)
        if self._ending.done():
            return None
        if not self._asking:
            self._start_clock()
        return outcome
