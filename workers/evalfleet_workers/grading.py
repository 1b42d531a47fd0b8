"""Grading one output under the plan's outcome policy."""

import asyncio
from contextlib import suppress
from itertools import starmap

from evalfleet_ledger.outcomes import CASE_FATAL, INFRASTRUCTURE, Answer, Failure, Grade, GraderFailure
from evalfleet_ledger.records import Claim, GradeRow
from evalfleet_ledger.text import pack
from evalfleet_workers.dispatch import Dispatcher, Label, Line
from evalfleet_workers.graders import Grader
from evalfleet_workers.graders.judge import Judge
from evalfleet_workers.job import Job
from evalfleet_workers.providers import Call
from evalfleet_workers.witness import Witness


class Marks:
    """One output's grades so far. A grade that the ledger has already is never made again."""

    def __init__(self, job: Job, claim: Claim, answer: Answer) -> None:
        self._job, self._claim, self._answer = job, claim, answer
        self._policy = job.plan.outcomes.of(answer.finish)
        self._grades = dict(claim.grades)
        self._unsaved: list[GradeRow] = []
        self.failure: str | None = None
        self.held_up: Failure | None = None  # A judge was throttled or not asked, which uses no allowance.

    @property
    def complete(self) -> bool:
        return self._policy != "grade" or self._grades.keys() >= self._job.grader_digests

    def grade_quickly(self) -> None:
        if self._policy != "grade":
            return
        for digest, grader in self._job.graders:
            if digest not in self._grades:
                # A grader that raises here raises again in `slow`, after the output is safe.
                with suppress(Exception):
                    if grade := grader.quick(self._claim.case, self._answer):
                        self._note(digest, grade)

    async def grade_slowly(self, line: Line, last: Dispatcher, witness: Witness) -> None:
        """`last` is the dispatcher whose next commit ends the claim."""
        left = {digest: grader for digest, grader in self._job.graders if digest not in self._grades}

        async def grade(digest: str, grader: Grader) -> None:
            if not isinstance(grader, Judge):
                self._note(digest, await grader.slow(self._claim.case, self._answer))
            elif len(left) == 1:
                await self._judge(digest, grader, last, witness)
            else:  # A paid verdict does not wait for the other graders.
                dispatcher = Dispatcher(line, self._job, self._claim, None)
                await self._judge(digest, grader, dispatcher, witness)
                await dispatcher.commit(grades=self.take_rows())

        for ended in await asyncio.gather(*starmap(grade, left.items()), return_exceptions=True):
            if ended:
                raise ended

    async def _judge(self, digest: str, judge: Judge, dispatcher: Dispatcher, witness: Witness) -> None:
        claim, endpoint = self._claim, self._job.judges[digest]
        call = Call(judge.question(claim.case, self._answer), endpoint.route.params)
        label = Label("judge", name=self._name(digest))
        first_try = claim.answer is None or claim.tries == 0
        exchange = await dispatcher.request(endpoint, call, label, first_try=first_try)
        witness.other(endpoint, exchange)
        outcome = exchange.outcome
        if isinstance(outcome, Answer):
            self._note(digest, judge.read(outcome, self._answer))
        elif outcome.reason in INFRASTRUCTURE | CASE_FATAL:
            self._note(digest, GraderFailure(f"{outcome.reason}: {outcome.detail}"))
        else:
            self.held_up = outcome

    def _name(self, digest: str) -> str:
        return next(spec.name for spec in self._job.plan.graders if spec.digest == digest)

    def _note(self, digest: str, grade: Grade | GraderFailure) -> None:
        claim, scrub = self._claim, self._job.scrub
        row = GradeRow(
            slot_id=claim.slot_id,
            claim_id=claim.id,
            grader_digest=digest,
            case_digest=claim.case_digest,
            score=None,
            no_answer=False,
        )
        if isinstance(grade, Grade):
            self._grades[digest] = grade
            row.score, row.no_answer = grade.score, grade.no_answer
            row.extracted = grade.extracted and pack(scrub(grade.extracted))
            row.why = grade.why and pack(scrub(grade.why))
        else:
            detail = scrub(grade.detail)
            self.failure, row.why = f"{self._name(digest)}: {detail}", pack(detail)
        self._unsaved.append(row)

    def take_rows(self) -> list[GradeRow]:
        rows, self._unsaved = self._unsaved, []
        return rows

    def scores(self, *, missing: float | None = None) -> tuple[list[float | None], list[bool]]:
        """Each grader's score and whether it found no answer, in the plan's order."""
        if self._policy != "grade":
            count = len(self._job.graders)
            return [0.0 if self._policy == "fail" else None] * count, [False] * count
        grades = [self._grades.get(digest) for digest, _ in self._job.graders]
        return [g.score if g else missing for g in grades], [bool(g and g.no_answer) for g in grades]
