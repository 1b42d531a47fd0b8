"""The ledger as the event loop sees it: one slot's write at a time, sent in groups."""

import asyncio
import logging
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
LINGER_S, LINGERS_MAX, GROUP_ENOUGH = 0.001, 4, 128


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
    """Whatever arrives while one group is being written forms the next."""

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
        self._writing: asyncio.Task[None] | None = None

    def __call__(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._line.append((item, future))
        if self._writing is None:
            self._writing = asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._line:
            for _ in range(LINGERS_MAX):
                if (waiting := len(self._line)) >= GROUP_ENOUGH or not self._coming:
                    break
                await asyncio.sleep(LINGER_S)
                if len(self._line) == waiting:
                    break
            group: list[tuple[Item, asyncio.Future[Result]]] = []
            size = 0
            while self._line and len(group) < work.GROUP_MAX and size < GROUP_BYTES_MAX:
                group.append(self._line.popleft())
                size += self._size(group[-1][0]) if self._size else 0
            await self._flush(group)
        self._writing = None

    async def _flush(self, group: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        items = [item for item, _ in group]
        try:
            results = await self._loop.run_in_executor(self._thread, self._write, items)
        except Exception as error:
            if len(group) > 1:  # One bad row must not fail its group.
                await self._flush(group[: len(group) // 2])
                await self._flush(group[len(group) // 2 :])
            elif not group[0][1].done():
                group[0][1].set_exception(error)
        else:
            for (_, future), result in zip(group, results, strict=True):
                if not future.done():
                    future.set_result(result)


def _opening_size(item: tuple[Opening, str]) -> int:
    return len(item[0].messages or "")


def _commit_size(commit: Commit) -> int:
    size = 0
    for closing in commit.closings:
        size += len(closing.reply or b"")
    return size


class Books:
    """One thread and at most one connection for each kind of write."""

    def __init__(self, ledger: Ledger, worker_id: str, in_flight: Sized = ()) -> None:
        """Claims and openings come in groups already. Commits come as the calls `in_flight` end."""
        self.claim = Grouper(partial(work.claim, ledger, worker_id))
        self.open_request = Grouper(partial(work.open_requests, ledger), _opening_size)
        self.commit = Grouper(partial(work.commit, ledger), _commit_size, in_flight)
        self.note = Grouper(partial(work.note, ledger))
