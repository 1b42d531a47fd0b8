"""Which processes are there. The kernel closes a killed worker's socket at once; a frozen one keeps it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import redis
import redis.asyncio

from evalfleet_broker.connection import TIMEOUT_S, Broker, end_if_cancelled

Service = Literal["reconciler", "flower"]

SERVICE_TTL_S = 10
PING_S = 2
REJOIN_S = 4  # Time for workers to subscribe again after Redis restarts.


async def stay_present(broker: Broker, client: redis.asyncio.Redis, worker_id: str) -> None:
    while True:
        end_if_cancelled()
        with suppress(redis.RedisError, OSError):
            async with client.pubsub() as subscription:
                await subscription.subscribe(broker.key("worker", worker_id))
                while True:
                    end_if_cancelled()
                    if await subscription.get_message(timeout=PING_S) is None:
                        await subscription.ping()
                        # TCP alone may take minutes to notice that a partition has left the connection dead.
                        if await subscription.get_message(timeout=TIMEOUT_S) is None:
                            break
        await asyncio.sleep(0.2)


def absent(broker: Broker, worker_ids: Sequence[str]) -> set[str]:
    """The workers that are surely not connected."""
    with broker.client() as client:
        if not worker_ids or client.info("server")["uptime_in_seconds"] < REJOIN_S:
            return set()
        counts = client.pubsub_numsub(*(broker.key("worker", worker_id) for worker_id in worker_ids))
    return {worker_id for worker_id, (_, count) in zip(worker_ids, counts, strict=True) if not count}


def announce(broker: Broker, service: Service) -> None:
    with broker.client() as client:
        client.set(broker.key(service), 1, ex=SERVICE_TTL_S)


def is_running(broker: Broker, service: Service) -> bool:
    with broker.client() as client:
        return bool(client.exists(broker.key(service)))
