"""One slot, from claim to commit."""

import logging
import traceback
from random import Random
from typing import Literal

from evalfleet_broker.limits import Permit
from evalfleet_broker.pool import SlotFailed
from evalfleet_ledger.identity import pack_evidence
from evalfleet_ledger.outcomes import INFRASTRUCTURE, Answer, Failure, Reason
from evalfleet_ledger.records import Claim, Note, Step, new_id
from evalfleet_ledger.slot_ids import rep_of
from evalfleet_ledger.text import pack
from evalfleet_workers import retry
from evalfleet_workers.agents.program import Program
from evalfleet_workers.dispatch import Dispatcher, Label, Line
from evalfleet_workers.grading import Marks
from evalfleet_workers.job import Job
from evalfleet_workers.providers import Call
from evalfleet_workers.witness import Witness

log = logging.getLogger(__name__)

BILLS_REFUSED_MAX = 20  # One may be a bad row. So many in a row mean that nothing bought would be kept.

_MAIN = Label()
_rng = Random()


async def fill_slot(line: Line, job: Job | None, permit: Permit, slot_id: int) -> str:
    """Returns how the slot was filled, or why it was left alone. Raises SlotFailed if it is still a gap."""
    try:
        if job is None or job.halted or not (claim := await line.books.claim((slot_id, new_id()))):
            return "skipped"
        return await Attempt(line, job, claim, permit).run()
    except SlotFailed:
        raise
    except Exception as error:
        # The ledger refuses even a failure, so whatever else was bought would be lost too.
        line.broken = True
        if job and not job.halted:
            job.halt()
            cause = job.scrub(str(error)).partition("\n")[0]
            await line.books.note(Note(job.run.id, pause=pack(f"crash: the ledger refused a write: {cause}")))
        raise
    finally:
        permit.release()


class Attempt:
    def __init__(self, line: Line, job: Job, claim: Claim, permit: Permit) -> None:
        self._line, self._job, self._claim, self._permit = line, job, claim, permit
        self._dispatcher = Dispatcher(line, job, claim, permit)
        self._witness = Witness(job)
        self._tries = claim.tries
        self._ended = claim.answer is not None  # The attempt's outcome is in the ledger.
        self._marks: Marks | None = None
        self._limit: str | None = None  # The one that its agent reached.

    async def run(self) -> str:
        try:
            generated = self._claim.answer or await self._generate()
            outcome = await self._grade(generated) if isinstance(generated, Answer) else generated
        except Exception:
            # A running slot with nobody at work on it would hold its run open for ever.
            log.exception("An attempt crashed", extra=self._log_fields)
            outcome = Failure(Reason.CRASH, self._job.scrub(traceback.format_exc()))
        if isinstance(outcome, Failure):
            await self._fail(outcome)
            raise SlotFailed(f"{outcome.reason}: {outcome.detail}")
        return outcome

    @property
    def _log_fields(self) -> dict[str, object]:
        return {
            "run": self._job.run.name,
            "slot_id": self._claim.slot_id,
            "attempt_id": self._claim.attempt_id,
        }

    async def _generate(self) -> Answer | Failure:
        job, claim = self._job, self._claim
        if job.program:
            return await self._run_agent(job.program)
        endpoints = job.main_from(self._permit.gate)
        for endpoint in endpoints:
            call = Call(
                claim.case.messages, endpoint.adapter.for_rep(endpoint.route.params, rep_of(claim.slot_id))
            )
            first_try = endpoint.fallback or claim.tries == 0
            exchange = await self._dispatcher.request(endpoint, call, _MAIN, first_try=first_try)
            self._witness.main(endpoint, exchange)
            if endpoint is endpoints[-1] or not job.fails_over(endpoint, exchange.outcome, claim.tries):
                break
            await self._dispatcher.commit()  # Frees this permit before waiting for the next.
        return exchange.outcome

    async def _run_agent(self, program: Program) -> Answer | Failure:
        from evalfleet_workers.agents.episode import Episode

        self._dispatcher = Dispatcher(self._line, self._job, self._claim, None)
        episode = Episode(self._line, self._job, program, self._claim, self._permit, self._witness)
        outcome = await episode.run()
        self._permit.release()
        self._limit = episode.detail
        if isinstance(outcome, Failure) and outcome.reason in INFRASTRUCTURE:
            # One request has used up the whole allowance.
            self._tries = self._job.plan.retry.max_attempts - 1
        return outcome

    async def _grade(self, answer: Answer) -> str | Failure:
        marks = self._marks = Marks(self._job, self._claim, answer)
        if not self._ended:
            self._tries = 0  # Grading has an allowance of its own.
        marks.grade_quickly()
        if not marks.complete:
            # Stored first, so that nothing a grader does can make us buy this answer again.
            if not self._ended and not await self._commit(self._step("running", answer)):
                return "superseded"
            await marks.grade_slowly(self._line, self._dispatcher, self._witness)
            if marks.held_up:
                return marks.held_up
        missing = None
        if not marks.complete:
            plan = self._job.plan
            if plan.outcomes.ungraded == "gap" or self._tries + 1 < plan.retry.max_attempts:
                return Failure(Reason.UNGRADED, marks.failure or "")
            missing = 0.0
        return (
            answer.finish.value if await self._commit(self._step("done", answer), missing) else "superseded"
        )

    async def _fail(self, failure: Failure) -> None:
        if self._job.bills_refused >= BILLS_REFUSED_MAX:
            self._witness.halt("crash: the ledger refuses every request's bill. `evalfleet gaps` shows why.")
        then = retry.after(failure.reason, self._tries, self._job.plan.retry, _rng)
        step = self._step(then.state, failure)
        step.tries, step.delay_s, step.reason, step.detail = (
            then.tries,
            then.delay_s,
            failure.reason,
            pack(failure.detail),
        )
        log.info("%s: %s", failure.reason, failure.detail, extra=self._log_fields)
        await self._commit(step)

    def _step(self, state: Literal["running", "waiting", "dead", "done"], outcome: Answer | Failure) -> Step:
        claim, witness = self._claim, self._witness
        step = Step(
            slot_id=claim.slot_id,
            claim_id=claim.id,
            attempt_id=claim.attempt_id,
            state=state,
            tries=self._tries,
            delay_s=0,
            snapshot=witness.snapshot and pack(witness.snapshot),
            pause=witness.pause and pack(witness.pause),
        )
        if not self._ended:
            step.evidence = pack_evidence(witness.observations)
            if isinstance(outcome, Answer):
                step.outcome, step.output = outcome.finish, pack(outcome.text)
                step.reasoning = outcome.reasoning and pack(outcome.reasoning)
                step.detail = self._limit
            else:
                step.outcome = outcome.reason
        return step

    async def _commit(self, step: Step, missing: float | None = None) -> bool:
        rows = []
        if self._marks:
            step.scores, step.no_answer = self._marks.scores(missing=missing)
            rows = self._marks.take_rows()
        held = await self._dispatcher.commit(step, rows)
        self._ended, self._witness.pause = True, None
        return held
