"""Everything that touches Celery's and kombu's internals; pyproject.toml pins their versions.

Celery has no asyncio pool, and reads one message per Redis round trip. Here a Celery worker runs in a
thread, for control commands, heartbeats and events. Messages are popped in bulk together with their permits
(`limits`) and handed to `AsyncioPool`, which keeps Celery's books and sends its events.
"""

import asyncio
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any

import redis
from celery import bootsteps
from celery.concurrency.base import BasePool
from celery.worker import state
from kombu.exceptions import KombuError
from kombu.transport.redis import Channel

from evalfleet_broker import messages, presence
from evalfleet_broker.app import make_app
from evalfleet_broker.connection import Broker, BrokerUnavailable
from evalfleet_broker.messages import TASK

log = logging.getLogger(__name__)

FLUSH_EVERY_S = 0.2
WATCH_EVERY_S = 0.5
UNWATCHED_S = 3  # Time for Flower to announce itself again after Redis is wiped.

# Takes the slot's id and returns the outcome to show in Flower, or raises SlotFailed.
Fill = Callable[[int], Awaitable[str]]


class SlotFailed(Exception):
    """The task left its slot a gap."""


def preload() -> None:
    """Import now what Celery would import only as it starts, when a run is already waiting."""
    for part in ("app.amqp", "app.control", "app.task", "backends.base"):
        import_module(f"celery.{part}")
    for part in ("components", "consumer", "strategy"):
        import_module(f"celery.worker.{part}")


def _guard_reconnect() -> None:
    """After a broker restart kombu may use a channel whose connection is gone, and die of AttributeError."""
    connparams = Channel._connparams

    @wraps(connparams)
    def guarded(channel: Any, *args: Any, **kwargs: Any) -> Any:
        if channel.connection is None or channel.connection.client is None:
            raise redis.ConnectionError("The channel's connection is closed")
        return connparams(channel, *args, **kwargs)

    Channel._connparams = guarded


_guard_reconnect()
# Celery's thread copies this when it reconnects. Its own WeakSet raises if the event loop adds a task just then.
state.active_requests = set()


class _Request:
    """What Celery's `inspect` asks of a running task. Its own `Request` took a seventh of a worker's time."""

    name = TASK
    work: asyncio.Task[None]  # The loop holds it only weakly.

    def __init__(self, task_id: str, slot_id: int) -> None:
        self.id, self.slot_id, self.started = task_id, slot_id, time.time()

    def info(self, safe: bool = False) -> dict[str, object]:
        about = {
            "id": self.id,
            "name": TASK,
            "args": [self.slot_id],
            "kwargs": {},
            "time_start": self.started,
        }
        return about | {"acknowledged": True, "worker_pid": os.getpid()}


class AsyncioPool(BasePool):  # type: ignore[misc]
    """Runs each task as a coroutine on the event loop that delivered it."""

    task_join_will_block = False
    send_event: Callable[..., object] | None = None  # While Flower is there.

    def start_task(self, raw: bytes, fill: Fill) -> asyncio.Task[None] | None:
        """None if the message was revoked or is not ours; the reconciler then queues its slot again."""
        if (opened := messages.read(raw)) is None or opened[0] in state.requests:
            log.warning("Dropped a message that is not a new task for one slot")
            return None
        request = _Request(*opened)
        if state.revoked and request.id in state.revoked:
            self._tell("task-revoked", request)
            return None
        state.requests[request.id] = request
        state.active_requests.add(request)
        state.total_count[TASK] += 1
        state.all_total_count[0] += 1
        request.work = asyncio.Task(self._run(request, fill))
        return request.work

    async def _run(self, request: _Request, fill: Fill) -> None:
        if self.send_event:
            self._tell(
                "task-received", request, name=TASK, args=f"({request.slot_id},)", kwargs="{}", retries=0
            )
            self._tell("task-started", request)
        try:
            outcome = await fill(request.slot_id)
        except Exception as error:
            if not isinstance(error, SlotFailed):
                log.exception("A task crashed")
            self._tell("task-failed", request, exception=repr(error), traceback=traceback.format_exc())
        else:
            if self.send_event:
                self._tell("task-succeeded", request, result=outcome, runtime=time.time() - request.started)
        finally:
            del state.requests[request.id], request.work
            state.active_requests.discard(request)

    def _tell(self, event: str, request: _Request, **fields: object) -> None:
        if send := self.send_event:
            send(event, uuid=request.id, **fields)


class _TaskEvents(bootsteps.StartStopStep):  # type: ignore[misc]
    """Sends task events for as long as Flower is there. Celery starts a step again with each connection."""

    requires = ("celery.worker.consumer.events:Events",)
    broker: Broker
    _seen_at = float("-inf")
    _timers: Iterable[Any] = ()

    def start(self, consumer: Any) -> None:
        # The event loop only appends to the buffer. Celery's thread alone sends, and touches its hub.
        dispatcher = consumer.event_dispatcher
        dispatcher.buffer_limit, dispatcher.on_send_buffered = sys.maxsize, None
        dispatcher._group_buffer.setdefault("task", [])
        self._watch(dispatcher, consumer.pool)
        self._timers = (
            consumer.timer.call_repeatedly(FLUSH_EVERY_S, dispatcher.flush),
            consumer.timer.call_repeatedly(WATCH_EVERY_S, self._watch, (dispatcher, consumer.pool)),
        )

    def stop(self, consumer: Any) -> None:
        for timer in self._timers:
            timer.cancel()

    def _watch(self, dispatcher: Any, pool: AsyncioPool) -> None:
        with suppress(BrokerUnavailable):
            if presence.is_running(self.broker, "flower"):
                self._seen_at = time.monotonic()
            watched = time.monotonic() - self._seen_at < UNWATCHED_S
            dispatcher.groups = {"worker", "task"} if watched else {"worker"}
            pool.send_event = dispatcher.send if watched else None


class CeleryWorker:
    """A Celery worker inside a process that owns the event loop and the signals."""

    def __init__(self, broker: Broker, *, name: str, capacity: int) -> None:
        """Task events cost about a third of the rate, so they are on only while Flower is there."""
        self._ready = threading.Event()
        self.app = make_app(broker)
        self.app.set_current()
        self.app.set_default()
        self.app.steps["consumer"].add(type("TaskEvents", (_TaskEvents,), {"broker": broker}))
        self._controller = self.app.WorkController(
            hostname=name,
            pool_cls=AsyncioPool,
            concurrency=capacity,
            task_events=False,
            without_mingle=True,
            without_gossip=True,
            ready_callback=lambda _: self._ready.set(),
        )
        self.pool: AsyncioPool = self._controller.pool
        self._thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)

    async def start(self) -> None:
        self._thread.start()
        while not self._ready.is_set():
            if not self.alive:
                raise BrokerUnavailable("The Celery worker did not start.")
            await asyncio.sleep(0.002)

    @property
    def alive(self) -> bool:
        """False after Celery's `shutdown` command, or a crash."""
        return self._thread.is_alive()

    def stop(self) -> None:
        """Send the last events. The thread ends with the process."""
        dispatcher = self._controller.consumer.event_dispatcher
        try:
            if dispatcher:
                dispatcher.flush()
                dispatcher.send("worker-offline")
        except (KombuError, redis.RedisError, OSError):
            log.debug("Could not send the last events")
