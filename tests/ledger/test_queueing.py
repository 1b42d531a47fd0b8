from evalfleet_ledger import dead_letters, lifecycle, queueing
from tests.support.ledger import PLAN, Bench, answer, failure


def test_probe_goes_alone_until_it_is_back(ledger):
    bench = Bench(ledger, 4, probing=True)
    [probe] = bench.queue()
    assert bench.queue(probe_s=0) == []
    [claim] = bench.claim([probe])
    assert bench.queue() == []
    bench.commit(answer(claim, bench.open(claim)))
    assert len(bench.queue()) == 3


def test_slow_probe_stops_holding_the_run(ledger):
    bench = Bench(ledger, 4, probing=True)
    bench.claim()
    assert len(bench.queue(probe_s=0)) == 3


def test_lost_probe_is_sent_alone_again(ledger):
    bench = Bench(ledger, 4, probing=True)
    bench.queue()
    lost = list(queueing.queued_since(ledger, bench.run_id))
    assert queueing.unqueue(ledger, lost) == 1
    assert len(bench.queue()) == 1
    assert queueing.unqueue(ledger, lost) == 0


def test_probe_that_pauses_costs_one_call_and_a_resume_probes_an_untried_slot(ledger):
    bench = Bench(ledger, 4, probing=True)
    [claim] = bench.claim()
    bench.commit(failure(claim, "auth", pause="auth: bad key"))
    assert bench.queue() == []
    with lifecycle.planning(ledger, PLAN.eval) as tx:
        assert lifecycle.resume(tx, bench.run, PLAN, lifecycle.Standing())
    [probe] = bench.queue()
    assert probe != claim.slot_id


def test_retry_is_queued_only_when_due(ledger):
    bench = Bench(ledger, 3)
    due, later, dead = bench.claim()
    bench.commit(failure(due, "timeout"), failure(later, "timeout", delay_s=600), failure(dead, state="dead"))
    assert queueing.queue(ledger, bench.run_id, due_max=9, untried_max=9, probe_s=0) == [
        (due.slot_id, False, True)
    ]


def test_resume_never_waits_for_a_slot_that_a_worker_has_locked(ledger):
    """The worker may be waiting for another slot that the resume holds: a deadlock."""
    bench = Bench(ledger, 3)
    locked, *_ = bench.queue()
    lifecycle.stop(ledger, [bench.run_id])
    with ledger.transaction() as worker, lifecycle.planning(ledger, PLAN.eval) as tx:
        worker.rows(f"SELECT FROM slots WHERE id = {locked} FOR NO KEY UPDATE")
        tx.rows("SET LOCAL lock_timeout = '2s'")
        lifecycle.resume(tx, bench.run, PLAN, lifecycle.Standing())
    assert ledger.column("SELECT state FROM slots ORDER BY id") == ["queued", "untried", "untried"]


def test_a_revived_dead_letter_is_queued_as_untried(ledger):
    bench = Bench(ledger, 1)
    [claim] = bench.claim()
    bench.commit(failure(claim, "timeout", state="dead"))
    with ledger.transaction() as tx:
        dead_letters.revive(tx, bench.run_id, ["timeout"])
    [queued] = queueing.queue(ledger, bench.run_id, due_max=0, untried_max=9, probe_s=0)
    assert bench.run.untried
    assert not queued.retry
