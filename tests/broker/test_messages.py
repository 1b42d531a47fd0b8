import json
import subprocess
import sys

import pytest
import redis

from evalfleet_broker import pool
from evalfleet_broker.app import make_app
from evalfleet_broker.connection import Broker, BrokerUnavailable
from evalfleet_broker.messages import TASK
from evalfleet_broker.queues import Lane, Queues, queue_name

SLOT = 7_00000042_0003

# In a process of its own, because a Celery worker's thread ends only with its process.
WORKER = """
import asyncio, sys
from evalfleet_broker.connection import Broker
from evalfleet_broker.pool import CeleryWorker

async def main():
    async def fill(slot_id):
        inspect = worker.app.control.inspect(timeout=20, limit=1)
        [[active]] = (await asyncio.to_thread(inspect.active)).values()
        [stats] = (await asyncio.to_thread(inspect.stats)).values()
        print(slot_id, *active["args"], stats["total"][active["name"]], file=sys.__stdout__)
        return "answered"

    broker = Broker(sys.argv[1], "0123abcd")
    worker = CeleryWorker(broker, name="test", capacity=4)
    await worker.start()
    await asyncio.to_thread(worker.app.control.revoke, "revoked", reply=True, timeout=20, limit=1)
    with broker.client() as client:
        for raw in client.rpop(sys.argv[2], 9):
            if task := worker.pool.start_task(raw, fill):
                await task

asyncio.run(main())"""


def test_published_message_is_a_celery_task_with_the_slot_id_alone(broker):
    Queues(broker).publish(7, [(SLOT, Lane.UNTRIED), (SLOT + 1, Lane.UNTRIED)])
    with make_app(broker).connection_for_read() as connection:
        name = queue_name(broker, 7, Lane.UNTRIED)
        first, second = (connection.default_channel.basic_get(name, no_ack=True) for _ in range(2))
        assert (first.headers["task"], first.content_type) == (TASK, "application/json")
        args, kwargs, embedded = first.decode()
        assert (args, kwargs) == ([SLOT], {})
        assert not any((embedded or {}).values())
        assert first.headers["id"] != second.headers["id"]


def test_worker_runs_our_tasks_and_plain_ones_and_drops_the_rest(broker):
    queues, name = Queues(broker), queue_name(broker, 7, Lane.UNTRIED)
    with broker.client() as client:
        client.lpush(name, b"\xff", json.dumps({"body": "?", "headers": {}}))
    queues.publish(7, [(SLOT, Lane.UNTRIED)])
    with make_app(broker) as app:
        app.send_task(TASK, [SLOT + 1], queue=name)
        app.send_task(TASK, [SLOT + 2], queue=name, task_id="revoked")
        app.send_task("another.task", [SLOT + 3], queue=name)
    assert queues.slot_ids(7) == {None, SLOT, SLOT + 1, SLOT + 2}
    ran = subprocess.run(
        [sys.executable, "-c", WORKER, broker.url, name], capture_output=True, text=True, timeout=60
    )
    assert ran.stdout.splitlines() == [f"{SLOT} {SLOT} 1", f"{SLOT + 1} {SLOT + 1} 2"], ran.stderr


def test_runs_lanes_and_ledgers_keep_apart(broker):
    queues = Queues(broker)
    for run_id in (7, 8):
        queues.publish(run_id, [(1, Lane.RETRY), (2, Lane.RETRY), (3, Lane.GRADE)])
    queues.purge(8)
    assert queues.depths(7) == {Lane.UNTRIED: 0, Lane.RETRY: 2, Lane.GRADE: 1}
    assert queues.slot_ids(8) == set()
    with Broker(broker.url, "another") as other:
        assert Queues(other).slot_ids(7) == set()


def test_missing_redis_is_reported_as_unavailable(tmp_path):
    queues = Queues(Broker(f"redis+socket://{tmp_path}/none", "0123abcd"))
    with pytest.raises(BrokerUnavailable):
        queues.depths(7)
    with pytest.raises(BrokerUnavailable):
        queues.publish(7, [(SLOT, Lane.UNTRIED)])


def test_channel_without_a_connection_raises_what_celery_recovers_from(broker):
    with make_app(broker).connection_for_read() as connection:
        channel = connection.channel()
        channel.close()
        with pytest.raises(redis.ConnectionError) as error:
            channel._connparams()
        assert isinstance(error.value, connection.connection_errors)
        # Once kombu stops failing this way, the guard can go.
        with pytest.raises(AttributeError):
            pool.Channel._connparams.__wrapped__(channel)
