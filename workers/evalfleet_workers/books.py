"""The ledger as the event loop sees it: one slot's write at a time, sent in groups."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

from evalfleet_ledger import work
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable
from evalfleet_ledger.records import Commit, Opening

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

GROUP_BYTES_MAX = 8 << 20
# A write costs about 1 ms however few its rows, so a small group waits while more keep coming.
LINGER_S, LINGERS_MAX = 0.001, 4


def _persist(write: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]) -> Sequence[Result]:
    """Write for as long as it takes: the group may hold paid answers, and every write can be replayed."""
    with suppress(LedgerUnavailable):
        return write(items)
    import tenacity  # Only now: it takes a tenth of a second.

    def note_outage(state: tenacity.RetryCallState) -> None:
        if state.attempt_number % 60 == 1 and state.outcome:
            log.warning("Holding work until the ledger is back. %s", state.outcome.exception())

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(LedgerUnavailable),
        wait=tenacity.wait_random_exponential(0.05, max=1),
        before_sleep=note_outage,
    )(write, items)


class Grouper(Generic[Item, Result]):
    """Whatever arrives while one group is being written forms the next.

    Its thread goes from one group straight to the next, so Postgres never waits for a busy event loop.
    """

    def __init__(
        self,
        write: Callable[[Sequence[Item]], Sequence[Result]],
        size: Callable[[Item], int] | None = None,
        coming: Sized = (),
    ) -> None:
        """`coming`: whatever may add an item at any moment."""
        self._write = partial(_persist, write)
        self._size, self._coming = size, coming
        self._loop = asyncio.get_running_loop()
        self._line: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")
        self._draining = False

    def __call__(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._line.append((item, future))
        if not self._draining:
            self._draining = True
            # Once the other tasks that are ready have joined.
            self._loop.call_soon(self._thread.submit, self._drain)
        return future

    def _drain(self) -> None:
        self._draining = False
        while self._line:
            self._draining = True
            self._linger()
            self._flush(self._take())
            self._draining = False  # Before the last look at the line, or an item could be left in it.

    def _linger(self) -> None:
        for _ in range(LINGERS_MAX):
            if (waiting := len(self._line)) >= work.GROUP_MAX or not self._coming:
                return
            time.sleep(LINGER_S)
            if len(self._line) == waiting:
                return

    def _take(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        group, size = [], 0
        for _ in range(min(len(self._line), work.GROUP_MAX)):
            group.append(entry := self._line.popleft())
            if self._size and (size := size + self._size(entry[0])) >= GROUP_BYTES_MAX:
                break
        return group

    def _flush(self, group: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        items, futures = zip(*group, strict=True)
        try:
            results = self._write(items)
        except Exception as error:
            if len(group) > 1:  # One bad row must not fail its group.
                self._flush(group[: len(group) // 2])
                self._flush(group[len(group) // 2 :])
            else:
                self._loop.call_soon_threadsafe(_refuse, futures[0], error)
        else:
            self._loop.call_soon_threadsafe(_resolve, futures, results)


def _resolve(futures: Sequence[asyncio.Future[Result]], results: Sequence[Result]) -> None:
    for future, result in zip(futures, results, strict=True):
        if not future.done():
            future.set_result(result)


def _refuse(future: asyncio.Future[Result], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)


def _opening_size(item: tuple[Opening, str]) -> int:
    return len(item[0].messages or "")


def _commit_size(commit: Commit) -> int:
    return sum(len(closing.reply or b"") for closing in commit.closings)


class Books:
    """One thread and at most one connection for each kind of write."""

    def __init__(self, ledger: Ledger, worker_id: str, in_flight: Sized = ()) -> None:
        """Claims and openings come in groups already. Commits come as the calls `in_flight` end."""
        self.claim = Grouper(partial(work.claim, ledger, worker_id))
        self.open_request = Grouper(partial(work.open_requests, ledger), _opening_size)
        self.commit = Grouper(partial(work.commit, ledger), _commit_size, in_flight)
        self.note = Grouper(partial(work.note, ledger))
