import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from psycopg import IntegrityError

from evalfleet_ledger import deleting, leases, lifecycle, work
from evalfleet_ledger.records import Commit, new_id
from evalfleet_workers.books import Books
from tests.support.ledger import (
    COST_USD,
    ESTIMATE_USD,
    PLAN,
    Bench,
    answer,
    case,
    failure,
    hire,
    opening,
    step,
)
from tests.support.waiting import wait_until


@pytest.fixture
def bench(ledger):
    return Bench(ledger, 1)


def outcomes(ledger):
    return ledger.column("SELECT outcome FROM attempts ORDER BY slot_id, number")


def race(ledger, slot_id, *calls):
    """Start the calls, see each wait for the slot's advisory lock, and let them go together."""
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with ThreadPoolExecutor() as threads:
        with ledger.transaction() as tx:
            tx.rows(f"SELECT pg_advisory_xact_lock({slot_id})")
            futures = [threads.submit(call) for call in calls]
            wait_until(lambda: ledger.value(waiting) == len(calls))
        return [future.result() for future in futures]


def test_each_write_takes_the_lock_and_can_be_replayed(ledger, bench):
    [slot_id] = bench.queue()

    def thrice(write):
        first, second = race(ledger, slot_id, write, write)
        assert first == second == write()
        return first[0]

    wanted = [(slot_id, new_id())]
    claim = thrice(lambda: work.claim(ledger, bench.worker_id, wanted))
    request = opening(claim)
    assert thrice(lambda: work.open_requests(ledger, [request]))
    assert thrice(lambda: bench.commit(answer(claim, request[0].id)))
    for table in ("attempts", "requests", "grades", "results"):
        assert ledger.value(f"SELECT count(*) FROM {table}") == 1
    assert bench.tally == (1, COST_USD, COST_USD)
    assert bench.run.state == "complete"
    assert bench.claim([slot_id]) == [None]


def test_two_claims_at_once_give_one(ledger, bench):
    slots, other = bench.queue(), hire(ledger)
    claims = race(
        ledger,
        slots[0],
        lambda: bench.claim(slots),
        lambda: work.claim(ledger, other, [(slots[0], new_id())]),
    )
    assert claims.count([None]) == 1
    assert outcomes(ledger) == [None]


def test_duplicate_tasks_in_one_group_give_one_claim(ledger, bench):
    assert bench.claim(bench.queue() * 2).count(None) == 1
    assert outcomes(ledger) == [None]


def test_groups_in_opposite_orders_do_not_deadlock(ledger):
    bench = Bench(ledger, 40)
    slots = bench.queue()
    one, other = race(ledger, slots[20], lambda: bench.claim(slots), lambda: bench.claim(slots[::-1]))
    assert sorted(claim.slot_id for claim in one + other if claim) == slots


def test_no_lease_no_claim(ledger, bench):
    leases.end(ledger, [bench.worker_id])
    assert bench.claim() == [None]


def test_claim_replayed_after_newer_ones_takes_nothing(ledger, bench):
    for claim in (first := bench.claim()):
        bench.commit(failure(claim))
    bench.commit(failure(*bench.claim()))
    [slot_id] = bench.queue()
    assert work.claim(ledger, bench.worker_id, [(slot_id, first[0].id)]) == [None]
    assert bench.claim([slot_id]) != [None]


@pytest.mark.parametrize("state", ["waiting", "queued", "dead"])
def test_late_answer_stands_until_a_newer_claim(ledger, bench, state):
    [claim] = bench.claim()
    request_id = bench.open(claim)
    lost = failure(claim, state="dead" if state == "dead" else "waiting")
    bench.commit(lost)
    bench.commit(lost)
    assert bench.tally == (0, 0, ESTIMATE_USD)
    if state == "queued":
        bench.queue()
    assert ledger.value("SELECT state FROM slots") == state

    for late in (answer(claim, request_id), lost, answer(claim, request_id)):
        assert bench.commit(late) == [True]
        assert bench.tally == (1, COST_USD, COST_USD)
    assert outcomes(ledger) == ["answered"]
    assert ledger.rows("SELECT state, reason FROM slots") == [("done", None)]


@pytest.mark.parametrize("together", [False, True])
def test_late_answer_after_a_newer_claim_is_billed_and_superseded(ledger, bench, together):
    [old] = bench.claim()
    late = answer(old, bench.open(old), "late", score=1.0)
    bench.commit(failure(old))
    [new] = bench.claim()
    assert bench.open(old) is None
    fresh = answer(new, bench.open(new), "fresh", score=0.0)
    if not together:
        assert bench.commit(late) == [False]
        assert bench.tally == (0, COST_USD, COST_USD)
    assert bench.commit(late, fresh) == [False, True]
    assert outcomes(ledger) == ["superseded", "answered"]
    assert ledger.rows("SELECT attempt_id::text, scores FROM results") == [(new.attempt_id, [0.0])]
    assert ledger.column("SELECT score FROM grades") == [0.0]
    assert bench.tally == (1, 2 * COST_USD, 2 * COST_USD)


def test_deleting_a_run_waits_for_a_late_write_and_leaves_none_of_it(ledger, bench):
    [claim] = bench.claim()
    late = answer(claim, bench.open(claim))
    leases.end(ledger, [bench.worker_id])
    run = bench.run
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor() as threads:
        with ledger.transaction() as tx:
            assert work.commit(tx, [late]) == [True]
            deleted = threads.submit(deleting.delete, ledger, [run])
            wait_until(lambda: ledger.value(waiting))
        deleted.result()
    assert bench.commit(late) == [False]
    for table in ("slots", "attempts", "requests", "grades", "results", "tallies"):
        assert ledger.value(f"SELECT count(*) FROM {table}") == 0


def test_replayed_failure_leaves_the_next_attempt_alone(ledger, bench):
    [old] = bench.claim()
    bench.commit(failure(old))
    [new] = bench.claim()
    bench.open(new)
    assert bench.commit(failure(old)) == [False]
    assert ledger.rows("SELECT state, outcome FROM slots, requests") == [("running", None)]
    assert bench.tally == (0, 0, 0)


def test_stored_answer_outlives_its_worker_with_any_text(ledger):
    text = "nul \x00, halves \udc00\ud800, escape \ufdd00041, \\u0000 \U0001f600"
    bench = Bench(ledger, [case(text, text)])
    [first] = bench.claim()
    assert first.case == case(text, text)
    bench.commit(answer(first, bench.open(first), text, state="running"))
    bench.commit(failure(first))
    [second] = bench.claim()
    assert (second.attempt_id, second.answer.text) == (first.attempt_id, text)
    bench.commit(Commit(second.slot_id, step=step(second, "done", scores=[1.0], no_answer=[False])))
    assert outcomes(ledger) == ["answered"]
    assert bench.tally == (1, COST_USD, COST_USD)


def test_paused_run_opens_nothing_but_takes_answers_in_flight(ledger):
    bench = Bench(ledger, 2)
    first, second = bench.claim()
    request = opening(first)
    work.open_requests(ledger, [request])
    lifecycle.pause(ledger, bench.run_id, "auth: bad key")
    assert bench.open(second) is None
    # Refusing a replay would leave its row in flight for ever.
    assert work.open_requests(ledger, [request]) == [True]
    assert bench.commit(answer(first, request[0].id)) == [True]
    assert ledger.column("SELECT outcome FROM requests") == ["answered"]


@pytest.mark.parametrize("lost", [False, True])
def test_spent_budget_pauses_the_run(ledger, lost):
    bench = Bench(ledger, 2, plan=replace(PLAN, budget_usd=COST_USD))
    first, second = bench.claim()
    request_id = bench.open(first)
    bench.commit(failure(first) if lost else answer(first, request_id))
    assert bench.open(second) is None
    assert bench.run.pause_reason.startswith("budget:")
    assert ledger.value("SELECT count(*) FROM requests") == 1


def test_budget_of_nothing_opens_nothing(ledger):
    bench = Bench(ledger, 1, plan=replace(PLAN, budget_usd=0))
    assert bench.open(*bench.claim()) is None


def test_one_bad_row_does_not_fail_its_group(ledger):
    bench = Bench(ledger, 7)
    commits = [
        answer(claim, bench.open(claim), score=2 if n == 3 else 1) for n, claim in enumerate(bench.claim())
    ]

    async def commit_all():
        return await asyncio.gather(
            *map(Books(ledger, bench.worker_id).commit, commits), return_exceptions=True
        )

    held = asyncio.run(commit_all())
    assert isinstance(held.pop(3), IntegrityError)
    assert held == [True] * 6
    assert bench.tally == (6, 6 * COST_USD, 6 * COST_USD)


def test_answer_survives_a_lost_connection(ledger, bench):
    [claim] = bench.claim()
    commit = answer(claim, bench.open(claim))

    async def commit_one():
        return await Books(ledger, bench.worker_id).commit(commit)

    with ledger.transaction() as other:
        pid = ledger.value("SELECT pg_backend_pid()")
        assert other.value("SELECT pg_terminate_backend(:pid, 10000)", pid=pid)
        assert asyncio.run(commit_one())
    assert bench.tally == (1, COST_USD, COST_USD)
