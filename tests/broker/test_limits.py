import asyncio
from random import Random

import pytest

from evalfleet_broker import limits as gates
from evalfleet_broker.limits import Gate, Limits, forget_trouble


class Clock:
    """The time of the gates and of their script. It stands still, so a slow step is no silent worker."""

    def __init__(self):
        self.ms = 1_800_000_000_000

    def monotonic(self):
        return self.ms / 1000

    def run_until(self, condition):
        for _ in range(3000):
            if value := condition():
                return value
            self.ms += 10
        raise AssertionError(f"{condition!r} still gave {value!r} after 30 s")


class Worker:
    """A gate, stepped by hand, and an intake with room to spare."""

    def __init__(self, broker, client, run, name, limits):
        self.gate = Gate(broker, client, "route", name, self)
        self.gate.limits, self.gate.untried = limits, True
        self.gate.retry_queues, self.gate.untried_queues = ["retry"], ["untried"]
        self.permits, self._run = [], run

    def reserve(self, gate):
        return 100

    def deliver(self, gate, reserved, messages):
        self._taken = [raw.decode() for raw, _ in messages]
        self.permits += [permit for _, permit in messages]

    def take(self):
        self._run(self.gate.exchange())
        return self._taken

    def finish(self, count):
        for _ in range(count):
            permit = self.permits.pop()
            permit.spend()
            self.gate.succeeded(permit, None)
            permit.release()


def fill(broker, queue, count=2000):
    with broker.client() as client:
        client.lpush(queue, *[queue] * count)


@pytest.fixture
def clock(monkeypatch):
    script = gates._SCRIPT.replace("redis.call('TIME')", "redis.call('MGET', 'clock_s', 'clock_us')")
    assert script != gates._SCRIPT
    monkeypatch.setattr(gates, "_SCRIPT", script)
    monkeypatch.setattr(gates, "time", made := Clock())
    return made


@pytest.fixture
def pair(broker, clock):
    def run(exchange):
        runner.run(client.mset({"clock_s": clock.ms // 1000, "clock_us": clock.ms % 1000 * 1000}))
        runner.run(exchange)

    fill(broker, "untried")
    with asyncio.Runner() as runner:
        client = broker.async_client()
        yield lambda *limits, **more: [Worker(broker, client, run, n, Limits(*limits, **more)) for n in "ab"]
        runner.run(client.aclose())


def test_fleet_never_exceeds_its_concurrency(pair):
    workers, rng, held = pair(7), Random(0), []
    for _ in range(300):
        worker = rng.choice(workers)
        worker.finish(rng.randint(0, len(worker.permits)))
        worker.take()
        held.append(sum(len(each.permits) for each in workers))
    assert max(held) == 7


def test_joiner_gets_a_fair_share(pair):
    a, b = pair(8)
    assert (len(a.take()), len(b.take())) == (8, 0)
    for _ in range(8):
        a.finish(1)
        a.take()
        b.take()
    assert (len(a.permits), len(b.permits)) == (4, 4)


def test_retries_go_first_and_runs_share_evenly(broker, pair):
    a, _ = pair(8)
    fill(broker, "retry", 2)
    fill(broker, "other")
    a.gate.untried_queues.append("other")
    assert sorted(a.take()) == ["other"] * 3 + ["retry"] * 2 + ["untried"] * 3


def test_rpm_paces_the_fleet_and_idling_saves_up_half_a_second(broker, pair, clock):
    a, b = pair(100, rpm=1200)
    began = clock.monotonic()
    assert len(a.take()) == 1
    clock.run_until(lambda: (a.take(), b.take()) and len(a.permits + b.permits) >= 7)
    assert clock.monotonic() - began >= 0.29
    with broker.client() as client:
        client.hincrbyfloat(broker.key("route", "route"), "filled_at", -30_000)
    assert len(b.take()) == 10


def test_tokens_used_beyond_the_estimate_are_paid_back(pair, clock):
    a, b = pair(100, tpm=60_000)
    a.gate.tokens_each = 1000
    began = clock.monotonic()
    assert len(a.take()) == 1
    a.gate.succeeded(a.permits[0], 1200)
    a.take()
    clock.run_until(b.take)
    assert clock.monotonic() - began >= 1.19


def test_a_request_far_above_its_permits_price_waits_and_pays_in_full(pair, clock):
    a, b = pair(100, tpm=600_000)
    a.gate.tokens_each = 100
    a.take()
    assert not a.permits[0].spend(4000, 1000)
    a.permits.pop().release()
    began = clock.monotonic()
    assert len(a.take()) == 1
    assert a.permits[0].spend(4000, 1000)
    clock.run_until(b.take)
    assert clock.monotonic() - began >= 0.45


def test_runs_take_turns_however_many_calls_come_back_empty(broker, pair):
    a, _ = pair(1)
    fill(broker, "other")
    a.gate.untried_queues.append("other")
    taken = []
    for _ in range(10):
        taken += a.take() + a.take()
        a.finish(1)
    assert taken.count("other") == 5


def test_retry_after_holds_the_fleet_which_then_shares_what_the_provider_took(pair, clock):
    a, b = pair(8)
    a.take()
    began = clock.monotonic()
    for _ in range(2):
        a.gate.throttled(0.4)
        a.permits.pop().release()
    a.finish(6)
    assert a.take() == []
    assert len(clock.run_until(b.take)) == 3
    assert clock.monotonic() - began >= 0.39
    assert len(clock.run_until(a.take)) == 3


def test_permit_cannot_be_spent_under_a_hold(pair):
    a, _ = pair(2)
    a.take()
    assert a.permits[0].spend()
    a.gate.throttled(600)
    assert not a.permits[1].spend()


@pytest.mark.parametrize(
    ("subscribed", "silent_ms", "freed"), [(False, 2000, 8), (False, 0, 0), (True, 2000, 0)]
)
def test_permits_are_freed_early_only_if_their_worker_is_silent_and_gone(
    broker, pair, subscribed, silent_ms, freed
):
    a, b = pair(8)
    a.take()
    holders = broker.key("route", "route", "holders")
    with broker.client() as client, client.pubsub() as presence:
        if subscribed:
            presence.subscribe(broker.key("worker", "a"))
            assert presence.get_message(timeout=5)
        held, hungry, expiry = map(int, client.hget(holders, "a").split())
        client.hset(holders, "a", f"{held} {hungry} {expiry - silent_ms}")
        assert len(b.take()) == freed


def fail(worker, count, *, first_try=True):
    for _ in range(count):
        worker.gate.failed(None, first_try=first_try, timed_out=False)


def test_outage_is_probed_with_untried_slots_until_one_succeeds(broker, pair, clock):
    a, b = pair(8)
    fill(broker, "retry")
    began = clock.monotonic()
    fail(a, 20)
    assert a.take() == ["untried"]
    assert clock.run_until(b.take) == ["untried"]
    assert clock.monotonic() - began >= 0.24
    assert b.gate.outage
    assert b.gate.stalled_s >= 0.24
    b.finish(1)
    assert b.take() == ["retry"] * 4  # Its share: the other worker has been waiting too.
    assert (b.gate.outage, b.gate.stalled_s) == (False, 0)


def test_outage_is_probed_with_a_retry_when_no_untried_slot_is_queued(broker, pair):
    a, _ = pair(8)
    fill(broker, "retry")
    a.gate.untried_queues = ["empty"]
    fail(a, 20)
    assert a.take() == ["retry"]
    assert a.gate.outage


@pytest.mark.parametrize(
    ("count", "first_try", "untried"), [(19, True, True), (50, False, True), (50, True, False)]
)
def test_few_failures_or_bad_cases_are_no_outage(pair, count, first_try, untried):
    a, _ = pair(8)
    a.gate.untried = untried
    fail(a, count, first_try=first_try)
    assert len(a.take()) == 8


def test_trouble_can_be_forgotten(broker, pair):
    a, b = pair(8)
    fail(a, 20)
    a.gate.throttled(600)
    assert a.take() == b.take() == []
    forget_trouble(broker, "route")
    assert len(b.take()) == 4  # Its share.


def test_limit_holds_and_heals_after_a_wipe(broker, pair, clock):
    a, b = pair(8)
    assert (len(a.take()), len(b.take())) == (8, 0)
    with broker.client() as client:
        client.flushall()
        client.script_flush()
    fill(broker, "untried")
    assert b.take() == []
    a.finish(4)
    assert len(clock.run_until(lambda: a.take() + b.take())) == 4
    assert len(a.permits + b.permits) == 8
