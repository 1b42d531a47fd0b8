"""Any order of the ledger's writes, replays included, against a small model."""

from dataclasses import dataclass

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from evalfleet_ledger import dead_letters, leases, lifecycle, work
from evalfleet_ledger.audit import audit
from evalfleet_ledger.outcomes import INFRASTRUCTURE
from evalfleet_ledger.records import Closing, new_id
from evalfleet_ledger.slot_ids import run_range, slot_id
from tests.support.ledger import COST_USD, ESTIMATE_USD, PLAN, Bench, answer, failure, hire, opening

PICK = st.integers(0, 59)


@dataclass
class Slot:
    state: str = "untried"
    claim: str | None = None
    output: str | None = None
    attempts: int = 0


@dataclass
class Task:
    """A claim in a worker's hands. The worker carries on, whether or not it has been given up on."""

    claim: object
    request: str | None = None
    output: str | None = None


class Machine(RuleBasedStateMachine):
    def __init__(self, ledger, reached):
        super().__init__()
        self.ledger, self.reached, self.bench = ledger, reached, Bench(ledger, 2)
        self.slots = {slot_id(self.bench.run_id, n, 1): Slot() for n in (1, 2)}
        self.tasks, self.writes, self.paused = [], [], False
        self.charges = {}  # By request: its cost, and what it counts against a budget.

    def write(self, function, *args):
        self.writes.append(lambda: function(self.ledger, *args))
        return self.writes[-1]()

    def having(self, *states):
        return [key for key, slot in self.slots.items() if slot.state in states]

    def holds(self, task):
        return self.slots[task.claim.slot_id].claim == task.claim.id

    @rule()
    def queue(self):
        expected = [] if self.paused else self.having("untried", "waiting")
        assert self.bench.queue() == expected
        for key in expected:
            self.slots[key].state = "queued"

    @rule(pick=PICK, send=st.booleans())
    def claim(self, pick, send):
        """A task may be delivered at any time, and any number of times."""
        self.queue()
        key = (self.having("queued") * 60 or list(self.slots) * 30)[pick]
        slot, wanted = self.slots[key], [(key, new_id())]
        [claim] = work.claim(self.ledger, self.bench.worker_id, wanted)
        assert (claim is not None) == (slot.state == "queued")
        if claim:
            self.write(work.claim, self.bench.worker_id, wanted)
            assert (claim.answer and claim.answer.text) == slot.output
            slot.state, slot.claim = "running", claim.id
            slot.attempts += slot.output is None
            self.tasks.append(Task(claim, output=slot.output))
            if send:
                self.advance(len(self.tasks) - 1, "open")

    @precondition(lambda self: self.tasks)
    @rule(pick=PICK, end=st.sampled_from(["done", "running", "waiting", "dead"]))
    def advance(self, pick, end):
        task = self.tasks[pick % len(self.tasks)]
        if task.request is None and task.output is None:
            self.open(task)
        elif end in ("done", "running"):
            self.commit(task, end if task.output is None else "done")
        elif end != "open":
            self.fail(task, end)

    def open(self, task):
        request = opening(task.claim)
        [allowed] = work.open_requests(self.ledger, [request])
        assert allowed == (
            self.holds(task) and self.slots[task.claim.slot_id].state == "running" and not self.paused
        )
        if allowed:
            self.write(work.open_requests, [request])
            task.request = request[0].id
            self.charges[task.request] = (0, 0)
        else:
            self.fail(task, "waiting")

    def commit(self, task, state):
        slot, text = self.slots[task.claim.slot_id], task.output or task.claim.id
        commit = answer(task.claim, task.request, text, state=state)
        if task.output:
            commit.closings, commit.step.outcome, commit.step.output = [], None, None
        else:
            self.charges[task.request] = (COST_USD, COST_USD)
        assert self.write(work.commit, [commit]) == [self.holds(task)]
        self.reached.add(
            "superseded" if not self.holds(task) else "timely" if slot.state == "running" else "late"
        )
        if self.holds(task):
            slot.state, slot.output, task.output = state, text, text
        if state == "done" or not self.holds(task):
            self.tasks.remove(task)

    def fail(self, task, state):
        commit = failure(task.claim, "ungraded" if task.output else "timeout", state=state)
        if task.output:
            commit.step.outcome = None
        elif task.request:
            commit.closings = [
                Closing(
                    id=task.request,
                    attempt_id=task.claim.attempt_id,
                    outcome="timeout",
                    charge_usd=ESTIMATE_USD,
                )
            ]
            self.charges[task.request] = (0, ESTIMATE_USD)
        self.write(work.commit, [commit])
        slot = self.slots[task.claim.slot_id]
        if self.holds(task) and slot.state == "running":
            slot.state = state
        self.tasks.remove(task)

    @precondition(lambda self: self.having("running"))
    @rule(state=st.sampled_from(["waiting", "dead"]), overtake=st.booleans(), report=st.booleans())
    def lose_worker(self, state, overtake, report):
        leases.end(self.ledger, [self.bench.worker_id])
        self.bench.worker_id = hire(self.ledger)
        orphans = [each.claim_id for each in leases.orphans(self.ledger) if each.slot_id in self.slots]
        assert orphans == [self.slots[key].claim for key in self.having("running")]
        for task in self.tasks:
            if task.claim.id in orphans:
                self.write(work.commit, [failure(task.claim, state=state)])
                self.slots[task.claim.slot_id].state = state
                if self.charges.get(task.request) == (0, 0):
                    self.charges[task.request] = (0, ESTIMATE_USD)
        lost = next(i for i, task in enumerate(self.tasks) if task.claim.id in orphans)
        # The other rules can do the same, but seldom do.
        if overtake:
            self.claim(0, send=True)
        if report:
            self.advance(lost, "done")

    @precondition(lambda self: self.writes)
    @rule(pick=PICK)
    def replay(self, pick):
        self.writes[-1 - pick % len(self.writes)]()
        self.reached.add("replayed")

    @precondition(lambda self: self.tasks or self.paused)
    @rule()
    def pause_or_resume(self):
        if self.paused:
            run = self.bench.run
            with lifecycle.planning(self.ledger, PLAN.eval) as tx:
                lifecycle.resume(tx, run, PLAN, lifecycle.Standing())
            self.ledger.rows("UPDATE runs SET probing = false WHERE id = :id", id=run.id)
            for key in self.having("queued"):
                self.slots[key].state = "waiting"
        else:
            lifecycle.pause(self.ledger, self.bench.run_id, "by hand")
        self.paused = not self.paused

    @precondition(lambda self: self.having("dead"))
    @rule()
    def revive(self):
        with self.ledger.transaction() as tx:
            assert dead_letters.revive(tx, self.bench.run_id, INFRASTRUCTURE) == len(self.having("dead"))
        for key in self.having("dead"):
            self.slots[key].state = "untried"

    @invariant()
    def the_ledger_is_the_model(self):
        rows = self.ledger.rows(
            """SELECT s.id, s.state, s.attempts, a.output FROM slots s
            LEFT JOIN results r ON r.slot_id = s.id LEFT JOIN attempts a ON a.id = r.attempt_id
            WHERE s.id BETWEEN :first AND :last""",
            **run_range(self.bench.run_id),
        )
        for key, state, attempts, output in rows:
            slot = self.slots[key]
            assert state.replace("untried", "waiting") == slot.state.replace("untried", "waiting")
            assert (attempts, output) == (slot.attempts, slot.output if state == "done" else None)
        bills = [sum(charge[i] for charge in self.charges.values()) for i in (0, 1)]
        assert self.bench.tally == (len(self.having("done")), *bills)

    @invariant()
    def audit_is_clean(self):
        assert audit(self.ledger, self.bench.run_id) == []


def test_any_order_of_writes_keeps_the_invariants(ledger):
    reached = set()
    quick = settings(
        max_examples=16,
        stateful_step_count=25,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(ledger, reached), settings=quick)
    assert reached == {"timely", "late", "superseded", "replayed"}
