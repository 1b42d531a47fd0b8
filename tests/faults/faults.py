"""The kinds of fault, and how a schedule of them is played."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import NamedTuple

from tests.faults.cluster import PATIENCE_S
from tests.faults.judge import Fault
from tests.support.waiting import wait_until

LANDING_S = 0.5  # For statements that a worker had already sent.


class Planned(NamedTuple):
    at_s: float
    kind: str
    lasts_s: float = 0


@contextmanager
def recorded(cluster, kind, victim=None):
    cluster.faults.append(fault := Fault(kind, time.time(), worker_id=victim and victim.id))
    yield fault
    fault.ended = time.time()


def note_in_flight(cluster, fault):
    time.sleep(LANDING_S)
    rows = cluster.project.sql(
        """SELECT q.id::text FROM slots s JOIN requests q ON q.attempt_id = s.attempt_id
        WHERE s.state = 'running' AND s.worker_id = %s AND q.outcome IS NULL
        UNION  -- If this look comes late, a reconciler has closed them already.
        SELECT q.id::text FROM attempts a JOIN requests q ON q.attempt_id = a.id
        WHERE a.worker_id = %s AND a.outcome = 'worker_lost' AND a.ended_at > to_timestamp(%s)
            AND coalesce(q.outcome, 'worker_lost') = 'worker_lost'""",
        fault.worker_id,
        fault.worker_id,
        fault.began,
    )
    fault.in_flight = frozenset(row.id for row in rows)


def _busy(cluster, victim):
    return cluster.project.count(f"slots WHERE state = 'running' AND worker_id = '{victim.id}'")


def halt(role, number, cluster, planned, rng):
    """Kill a process, or freeze it for a while."""
    victim = cluster.take(role, rng)
    with cluster.postgres_up:
        deadline = time.monotonic() + 2  # A worker that has only just joined has nothing to lose yet.
        wait_until(lambda: role != "worker" or _busy(cluster, victim) or time.monotonic() > deadline)
        cluster.faults.append(fault := Fault(planned.kind, time.time(), worker_id=victim.id))
        victim.process.send_signal(number)
        if role == "worker":
            note_in_flight(cluster, fault)
        else:
            fault.worker_id = None
    if number == signal.SIGSTOP:
        time.sleep(max(0, fault.began + planned.lasts_s - time.time()))
        victim.process.send_signal(signal.SIGCONT)
        victim.taken = False
    fault.ended = time.time()


def terminate(role, cluster, planned, rng):
    victim = cluster.take(role, rng)
    with recorded(cluster, planned.kind, victim if role == "worker" else None):
        victim.process.terminate()
        if code := victim.process.wait(PATIENCE_S):
            cluster.problems.append(f"{victim.log.name} exited {code} on SIGTERM")


def wipe_redis(cluster, planned, _):
    with cluster.redis_up, recorded(cluster, planned.kind):
        cluster.redis.flushall()


def restart_redis(cluster, planned, _):
    with cluster.redis_up, recorded(cluster, planned.kind):
        cluster.crash_redis()
        time.sleep(planned.lasts_s)
        cluster.restart(cluster.home.redis)


def crash_postgres(cluster, planned, _):
    with cluster.postgres_up:
        cluster.snapshot()  # Whatever was visible must survive.
        with recorded(cluster, planned.kind):
            cluster.crash_postgres()
            time.sleep(planned.lasts_s)
            cluster.restart(cluster.home.postgres)


def cut(routine, committed, cluster, planned, _):
    assert cluster.relay.cut(routine, committed=committed).wait(PATIENCE_S), f"{routine} was never called"
    cluster.faults.append(Fault(planned.kind, time.time(), time.time() + 1))


def deliver_twice(cluster, planned, _):
    """Copy the next tasks, to arrive beside the originals and again when those are running or done."""

    def next_tasks():
        with cluster.redis_up:
            for queue in cluster.redis.keys("evalfleet.*.run.*"):
                if tasks := cluster.redis.lrange(queue, -32, -1):
                    cluster.redis.rpush(queue, *(task for task in tasks for _ in range(2)))
                    return queue, tasks
        return None

    with recorded(cluster, planned.kind):
        queue, tasks = wait_until(next_tasks, PATIENCE_S)
        time.sleep(planned.lasts_s)
        with cluster.redis_up:
            cluster.redis.rpush(queue, *tasks)


CUTS = {
    f"cut {when} {write} commits": partial(cut, routine, when == "after")
    for write, routine in {
        "a claim": "claim_slots",
        "an open": "open_requests",
        "a result": "commit_steps",
    }.items()
    for when in ("before", "after")
}
KINDS = {
    "kill worker": partial(halt, "worker", signal.SIGKILL),
    "freeze worker briefly": partial(halt, "worker", signal.SIGSTOP),
    "freeze worker past its lease": partial(halt, "worker", signal.SIGSTOP),
    "SIGTERM worker": partial(terminate, "worker"),
    "kill reconciler": partial(halt, "reconciler", signal.SIGKILL),
    "freeze reconciler": partial(halt, "reconciler", signal.SIGSTOP),
    "SIGTERM reconciler": partial(terminate, "reconciler"),
    "wipe Redis": wipe_redis,
    "restart Redis": restart_redis,
    "crash Postgres": crash_postgres,
    "crash Postgres for 60 s": crash_postgres,
    "deliver tasks twice": deliver_twice,
    **CUTS,
}


def play(cluster, schedule, *, runs, slots_each, concurrency):
    """Fill the runs while the faults strike, each in a thread of its own. Returns the verdict."""
    ends_at = time.monotonic() + 1e6

    def paced_s():
        """The provider slows down so that work is left for the last fault, on a machine of any speed."""
        late_s = time.monotonic() - ends_at  # Faults run late while they wait for a victim to start.
        left_s, longest_s = abs(late_s) + 8, 1 + max(0, late_s) / 10
        slots = max(1, cluster.slots - cluster.sim.requests)
        return min(longest_s, concurrency * left_s / slots) * cluster.rng.uniform(0.2, 1.8)

    cluster.delay_s = paced_s
    for _ in range(runs):
        cluster.submit(slots_each, concurrency=concurrency)
    wait_until(lambda: cluster.sim.requests > concurrency, PATIENCE_S)
    began = time.monotonic()
    ends_at = began + max(planned.at_s + planned.lasts_s for planned in schedule)
    with ThreadPoolExecutor(len(schedule)) as pool:
        striking = []
        for planned in sorted(schedule):
            time.sleep(max(0, began + planned.at_s - time.monotonic()))
            striking.append(pool.submit(KINDS[planned.kind], cluster, planned, Random(str(planned))))
    cluster.problems += [f"a fault failed: {each.exception()!r}" for each in striking if each.exception()]
    if cluster.project.count("results") == cluster.slots:
        cluster.problems.append("the work ran out before the faults did")
    cluster.delay_s = lambda: 0
    return cluster.finish()
