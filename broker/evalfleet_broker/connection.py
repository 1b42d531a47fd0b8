"""The connection to Redis, and the names of evalfleet's keys in it.

Every key starts with `evalfleet.<ledger>.`:

    run.<id>.<lane>        list     a run's Celery queues; see `queues.Lane`
    route.<key>            hash     a route's buckets and health; see `take.lua`
    route.<key>.holders    hash     worker to the permits that it holds
    worker.<id>            channel  subscribed to for as long as that worker's process lives
    reconciler, flower     string   expire seconds after the last such process has gone
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.backoff import NoBackoff

TIMEOUT_S = 5
_SOCKET = "redis+socket://"


class BrokerUnavailable(Exception):
    """Redis did not answer. That costs time only."""


class Broker:
    def __init__(self, url: str, ledger_id: str) -> None:
        """Raises ValueError for a URL that is not Redis's."""
        if not url.startswith(("redis://", "rediss://", _SOCKET)):
            raise ValueError(url.partition(":")[0])
        parts = urlsplit(url)
        self.url = url
        self.namespace = f"evalfleet.{ledger_id[:8]}"
        self._place = f"{parts.hostname}:{parts.port or 6379}" if parts.hostname else parts.path
        self._client_url = url.replace(_SOCKET, "unix://").replace("virtual_host=", "db=")
        self._redis = redis.Redis.from_url(
            self._client_url, retry=redis.retry.Retry(NoBackoff(), 0), **_OPTIONS
        )

    def __str__(self) -> str:
        """Where the broker is, without credentials."""
        return self._place

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._redis.close()

    def key(self, *parts: object) -> str:
        return ".".join(map(str, (self.namespace, *parts)))

    @contextmanager
    def client(self) -> Iterator[Any]:
        try:
            yield self._redis
        except (redis.RedisError, OSError) as error:
            raise BrokerUnavailable(f"Cannot use Redis at {self}: {error}") from None

    def async_client(self) -> redis.asyncio.Redis:
        # The client must not resend: a second `take` would pop more messages than there are permits for.
        retry = redis.asyncio.retry.Retry(NoBackoff(), 0)
        client: redis.asyncio.Redis = redis.asyncio.Redis.from_url(
            self._client_url, retry=retry, max_connections=4096, **_OPTIONS
        )
        return client


def end_if_cancelled() -> None:
    """For endless loops. On Python 3.11, the async client swallows a cancellation that comes as it sends."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_timeout": TIMEOUT_S,
    "socket_connect_timeout": TIMEOUT_S,
    "driver_info": None,
}
