"""Builds ledger states through the ledger's own functions, with no broker, worker or provider."""

from itertools import chain
from typing import NamedTuple

from msgspec import structs

from evalfleet_ledger import case_sets, leases, lifecycle, queueing, runs, work
from evalfleet_ledger.identity import Observation, pack_evidence
from evalfleet_ledger.plan import Case, GraderSpec, Plan, Route
from evalfleet_ledger.records import Closing, Commit, GradeRow, Opening, Step, new_id
from evalfleet_ledger.text import digest, pack

ROUTE = Route(api="openai-chat", model="model-a", provider="local", base_url="http://127.0.0.1:9/v1")
GRADER = GraderSpec(type="exact", name="exact")
PLAN = Plan(eval="sums", label="a", route=ROUTE, graders=(GRADER,))
COST_USD, ESTIMATE_USD = 0.25, 1.0


def case(name, question=None):
    return Case(str(name), [{"role": "user", "content": question or f"Question {name}"}], ["4"], {})


def store(tx, cases, *, has_ids=True):
    return case_sets.store(tx, enumerate(cases, 1), source_digest=new_id(), label="a.jsonl", has_ids=has_ids)


def hire(ledger):
    """The id of a new worker that has a lease."""
    beat = leases.Heartbeat(
        id=new_id(), name="worker", capacity=8, in_flight=0, draining=False, run_ids=[], notes={}
    )
    leases.renew(ledger, beat)
    return beat.id


def opening(claim):
    request = Opening(
        id=new_id(),
        claim_id=claim.id,
        slot_id=claim.slot_id,
        role="main",
        purpose="execution",
        api=ROUTE.api,
        provider=ROUTE.provider,
        model=ROUTE.model,
        fallback=False,
        behaviour=digest({}),
        estimate_usd=ESTIMATE_USD,
    )
    return request, "{}"


def step(claim, state, **fields):
    ids = {"slot_id": claim.slot_id, "claim_id": claim.id, "attempt_id": claim.attempt_id}
    return Step(**ids | {"state": state, "tries": 0, "delay_s": 0} | fields)


def answer(claim, request_id, text="4", *, state="done", score=1.0):
    """A billed answer. With `state="running"` it is stored, and not graded yet."""
    bill = {"input_tokens": 10, "output_tokens": 5, "cost_usd": COST_USD, "charge_usd": COST_USD}
    closing = Closing(
        id=request_id, attempt_id=claim.attempt_id, outcome="answered", served_model=ROUTE.model, **bill
    )
    evidence = pack_evidence([Observation(ROUTE.model, ROUTE.model, False)])
    move = step(claim, state, outcome="answered", output=pack(text), evidence=evidence)
    if state != "done":
        return Commit(claim.slot_id, [closing], move)
    move.scores, move.no_answer = [score], [False]
    grade = GradeRow(
        slot_id=claim.slot_id,
        claim_id=claim.id,
        grader_digest=GRADER.digest,
        case_digest=claim.case_digest,
        score=score,
        no_answer=False,
    )
    return Commit(claim.slot_id, [closing], move, [grade])


def failure(claim, reason="worker_lost", *, state="waiting", **fields):
    """By default, what the reconciler writes for a worker that it has given up on."""
    return Commit(claim.slot_id, step=step(claim, state, tries=1, reason=reason, outcome=reason, **fields))


class Said(NamedTuple):
    """An answer, and what every grader made of it."""

    score: float | None
    extracted: str | None = None
    no_answer: bool = False
    served: str = ROUTE.model
    finish: str = "answered"
    latency_ms: int = 1
    ungraded: bool = False  # The last grader failed, so the slot is a gap.


def _graded(claim, request_id, plan, said):
    commit = answer(claim, request_id)
    [closing], move = commit.closings, commit.step
    closing.served_model, closing.latency_ms = pack(said.served), said.latency_ms
    move.evidence = pack_evidence([Observation(plan.route.model, said.served, False)])
    move.outcome = said.finish
    move.scores, move.no_answer = [said.score] * len(plan.graders), [said.no_answer] * len(plan.graders)
    if said.ungraded:
        move.scores[-1] = None
    commit.grades = [
        GradeRow(
            slot_id=claim.slot_id,
            claim_id=claim.id,
            grader_digest=grader.digest,
            case_digest=claim.case_digest,
            score=score,
            no_answer=said.no_answer,
            extracted=said.extracted and pack(said.extracted),
        )
        for grader, score in zip(plan.graders, move.scores, strict=True)
        if plan.outcomes.of(said.finish) == "grade"
    ]
    if said.ungraded:
        move.state, move.reason = "dead", "ungraded"
    return commit


def filled(ledger, table, cases=None, **plan):
    """The id of a run with these outcomes: for each case, one or a list. Each is a score, a `Said` or None, a gap."""
    table = [row if isinstance(row, list) else [row] for row in table]
    plan = structs.replace(PLAN, repetitions=len(table[0]), **plan)
    bench = Bench(ledger, cases or len(table), plan=plan)
    claims = sorted(bench.claim(), key=lambda claim: claim.slot_id)
    requests = [opening(claim) for claim in claims]
    work.open_requests(ledger, requests)
    commits = [
        failure(claim, state="dead")
        if said is None
        else _graded(claim, request.id, plan, said if isinstance(said, Said) else Said(said))
        for claim, (request, _), said in zip(claims, requests, chain(*table), strict=True)
    ]
    bench.commit(*commits)
    return bench.run_id


class Bench:
    """A new run and one worker. Unless `probing`, the run's first request need not go alone."""

    def __init__(self, ledger, cases=3, *, plan=PLAN, probing=False):
        self.ledger, self.worker_id = ledger, hire(ledger)
        with lifecycle.planning(ledger, plan.eval) as tx:
            stored = store(tx, map(case, range(cases)) if isinstance(cases, int) else cases)
            self.run_id = lifecycle.create(tx, plan, stored, lifecycle.Standing())
            lifecycle.add_slots(tx, self.run_id, stored.size, plan.repetitions)
            lifecycle.share_budget(tx, [self.run_id], plan.budget_usd)
        ledger.rows("UPDATE runs SET probing = :probing WHERE id = :id", probing=probing, id=self.run_id)

    @property
    def run(self):
        return runs.by_id(self.ledger, [self.run_id])[0]

    @property
    def tally(self):
        """Results, cost and charge."""
        sql = "SELECT sum(results), sum(cost_usd), sum(charged_usd) FROM tallies WHERE run_id = :id"
        return tuple(total or 0 for total in self.ledger.rows(sql, id=self.run_id)[0])

    def queue(self, probe_s=600):
        queued = queueing.queue(self.ledger, self.run_id, due_max=999, untried_max=999, probe_s=probe_s)
        return [slot.slot_id for slot in queued]

    def claim(self, slot_ids=None):
        """Claim these slots, or queue and claim all that are ready."""
        wanted = [(slot_id, new_id()) for slot_id in slot_ids or self.queue()]
        return work.claim(self.ledger, self.worker_id, wanted)

    def open(self, claim):
        """The id of a new request, or None if it may not be sent."""
        request = opening(claim)
        return request[0].id if work.open_requests(self.ledger, [request])[0] else None

    def commit(self, *commits):
        return work.commit(self.ledger, commits)
