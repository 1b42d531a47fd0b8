"""An agent's event loop. Up to a thousand run beside the worker's, so each must be cheap to wake."""

import asyncio
import selectors
import threading
from contextlib import suppress
from typing import Any

_AWAKE_MAX = 8
_due: list["Bell"] = []  # Rung, and not yet running.


class Bell:
    """What an agent's thread sleeps on.

    Threads that wait for Python's lock poll for it, so hundreds woken together cost more than their work.
    A few are woken at a time, and each wakes the next before it runs any of the user's code.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asleep = self._rung = False

    def wait(self, timeout_s: float | None) -> None:
        """It may return early."""
        try:
            self._asleep = True
            if not self._rung:
                self._lock.acquire(timeout=-1 if timeout_s is None else timeout_s)
        finally:
            self._asleep = self._rung = False
            self._relay()

    def ring(self) -> None:
        self._rung = True
        if self._asleep:
            _due.append(self)
            self._relay()

    def _relay(self) -> None:
        # One that is awake may block, so it must keep no place in the line.
        with suppress(ValueError):
            while not self._asleep:
                _due.remove(self)
        for bell in _due[:_AWAKE_MAX]:
            if bell._lock.locked():
                with suppress(RuntimeError):  # Another thread got there first.
                    bell._lock.release()


class _Selector(selectors.DefaultSelector):
    """Sleeps on a bell until the agent has sockets or pipes of its own.

    Every system call hands Python's lock to another thread, and being woken through a pipe takes five.
    """

    def __init__(self, bell: Bell) -> None:
        super().__init__()
        self.bell = bell

    @property
    def in_use(self) -> bool:
        return len(self.get_map() or ()) > 1  # One is the loop's own pipe.

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.in_use:
            return super().select(timeout)
        if timeout is None or timeout > 0:
            self.bell.wait(timeout)
        return []


class AgentLoop(asyncio.SelectorEventLoop):
    def __init__(self, bell: Bell) -> None:
        self._waiting = _Selector(bell)
        self._deferred = False  # It has set a timer or started a thread.
        self._tasks: set[asyncio.Task[Any]] = set()  # asyncio.all_tasks walks those of every loop.
        super().__init__(self._waiting)

    @property
    def as_new(self) -> bool:
        """Nothing of the last attempt's could run during the next."""
        return not (self._deferred or self._waiting.in_use or self._tasks)

    def create_task(self, *args: Any, **kwargs: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(*args, **kwargs)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def call_at(self, *args: Any, **kwargs: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        self._deferred = True
        return super().call_at(*args, **kwargs)

    def run_in_executor(self, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        self._deferred = True
        return super().run_in_executor(*args)

    def _write_to_self(self) -> None:
        """How asyncio wakes a loop from another thread. The name is private, so test_apart.py watches it.

        The public `call_soon_threadsafe` cannot queue a callback without the system call that this saves.
        """
        self._waiting.bell.ring()
        if self._waiting.in_use:
            super()._write_to_self()  # type: ignore[misc]
