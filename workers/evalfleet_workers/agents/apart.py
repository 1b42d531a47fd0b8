"""The user's coroutine on a thread and event loop of its own, where blocking holds up nothing else."""

import asyncio
import contextvars
import ctypes
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from evalfleet_workers.agents.loop import AgentLoop, Bell

Result = TypeVar("Result")

GRACE_S = 1  # For a cancelled coroutine to clean up.
IDLE_S = 5  # How long a thread waits for another attempt.

_idle: list["_Thread"] = []


class Apart:
    def __init__(self, work: Callable[[], Awaitable[object]], clean_up: Callable[[], None]) -> None:
        self._work, self._clean_up = work, clean_up
        self._home = asyncio.get_running_loop()
        # Its value, or what it raised.
        self.ended: asyncio.Future[object] = self._home.create_future()
        self._task: asyncio.Task[object] | None = None
        self._stopped = False
        try:
            self._thread = _idle.pop()
        except IndexError:
            self._thread = _Thread(self)
            self._thread.start()
        else:
            self._thread.give(self)

    def run(self, runner: asyncio.Runner, loop: AgentLoop) -> bool:
        """Called on its thread. Says whether that thread and its loop are fit for another attempt."""
        reusable = False
        try:
            runner.run(self._main(), context=contextvars.Context())
            # An interruption that is meant for this attempt must not reach the next.
            reusable = loop.as_new and not self._stopped
        except BaseException as error:  # Such as sys.exit in a task of the user's.
            _resolve(self.ended, error)
        try:
            if not reusable:
                runner.close()  # Ends what was left running, which may be using the scratch folder.
        finally:
            self._clean_up()
        return reusable

    async def _main(self) -> None:
        self._task = asyncio.current_task()
        try:
            outcome = await self._work()
        except BaseException as error:
            outcome = error
        _resolve(self.ended, outcome)

    def stop(self) -> None:
        """Cancel it. If it does not yield, raise in its thread, which ends any loop in Python code."""
        if self.ended.done():
            return
        self._stopped = True
        if self._task:
            with suppress(RuntimeError):  # Its loop has just closed.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        self._home.call_later(GRACE_S, self._interrupt)

    def _interrupt(self) -> None:
        if self._thread.is_alive() and self._thread.ident and not self.ended.done():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident), ctypes.py_object(SystemExit)
            )


class _Thread(threading.Thread):
    """Runs one attempt after another, since a thread and a loop cost more to make than a request."""

    def __init__(self, first: Apart) -> None:
        super().__init__(name="agent", daemon=True)
        self._given = [first]
        self._bell = Bell()

    def give(self, attempt: Apart) -> None:
        self._given.append(attempt)
        self._bell.ring()

    def run(self) -> None:
        try:
            loop = AgentLoop(self._bell)
        except OSError as error:  # Out of file descriptors.
            _resolve(self._given.pop().ended, error)
            return
        asyncio.set_event_loop(loop)
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            while self._given.pop().run(runner, loop) and self._wait_for_another():
                pass

    def _wait_for_another(self) -> bool:
        _idle.append(self)
        until = time.monotonic() + IDLE_S
        while not self._given:
            if time.monotonic() >= until:
                with suppress(ValueError):  # It has just been taken.
                    _idle.remove(self)
                    return False
            self._bell.wait(IDLE_S)
        return True


async def on_loop(home: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    """Await `work` on another thread's loop. It runs to its end even if this caller is cancelled."""
    ended: asyncio.Future[asyncio.Task[Result]] = asyncio.get_running_loop().create_future()

    def start() -> None:
        home.create_task(work()).add_done_callback(lambda task: _resolve(ended, task))

    home.call_soon_threadsafe(start)
    return (await ended).result()


def _resolve(future: asyncio.Future[Result], result: Result) -> None:
    """From any thread."""

    def arrive() -> None:
        if not future.done():
            future.set_result(result)

    with suppress(RuntimeError):  # Its loop has closed, so nobody waits.
        future.get_loop().call_soon_threadsafe(arrive)
