"""A worker's few child processes, shared by the graders that only a kill can stop."""

import asyncio
import itertools
import pickle
from collections import deque
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, closing
from typing import Any, NamedTuple

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer, Grade, GraderFailure
from evalfleet_ledger.plan import Case
from evalfleet_workers.graders.base import overran, raised
from evalfleet_workers.graders.child import HEADER_BYTES, OVERLAPPING_MAX, Process, frame, receive

PROCESSES_MAX = 4
LOAD_S_MAX = 300
# Waking a process costs more than a quick grade, so it is sent about this much work at once.
_BATCH_S, _BATCH_CALLS_MAX = 0.02, 64
_EXIT_GRACE_S = 1
_SLOW_LOAD = f"Loading the grader did not end within {LOAD_S_MAX} s."

_pools: dict[asyncio.AbstractEventLoop, "Pool"] = {}


def try_loading(pickled: bytes) -> bool:
    """Load a grader in a process of its own, and say whether its calls overlap. Blocks; raises UsageError."""
    with closing(Process()) as process, process.socket, process.socket.makefile("rb") as stream:
        process.socket.settimeout(LOAD_S_MAX)
        try:
            process.socket.sendall(frame(0, 0, pickled))
            _, loaded, _ = receive(stream)
        except TimeoutError:
            raise UsageError(_SLOW_LOAD) from None
        except (EOFError, ConnectionError):
            how = process.close(grace_s=_EXIT_GRACE_S)
            raise UsageError(f"The grader's process {how} while loading it.") from None
    if isinstance(loaded, UsageError):
        raise loaded
    return bool(loaded)


def pool() -> "Pool":
    """The running loop's pool. Its processes end with the loop."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for other in [other for other in _pools if other.is_closed()]:
            del _pools[other]
        _pools[loop] = Pool()
    return _pools[loop]


class _Reply(NamedTuple):
    result: Any
    took_s: float = 0
    cut_short: bool = False  # The process died or overran, and `result` says which.


class _Child:
    def __init__(self, process: Process, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.sound = True  # False once it has died, or has a call that nobody waits for.
        self.loaded: set[int] = set()
        self._writer = writer
        self._numbers = itertools.count()
        self._unsent: list[bytes] = []
        self._calls: dict[int, asyncio.Future[_Reply]] = {}
        self._life = asyncio.create_task(self._live(process, reader))

    async def _live(self, process: Process, reader: asyncio.StreamReader) -> None:
        grace_s = 0
        try:
            while True:
                size = int.from_bytes(await reader.readexactly(HEADER_BYTES))
                number, *reply = pickle.loads(await reader.readexactly(size))
                _settle(self._calls.pop(number), _Reply(*reply))
        except Exception:
            grace_s = _EXIT_GRACE_S
        finally:
            self.sound = False
            how = await asyncio.shield(asyncio.to_thread(process.close, grace_s=grace_s))
            self._writer.transport.abort()
            for call in self._calls.values():
                _settle(call, _Reply(GraderFailure(f"The grader's process {how}."), cut_short=True))

    def send(self, *request: object) -> asyncio.Future[_Reply]:
        """The requests of one turn of the loop go in one write."""
        loop, number = asyncio.get_running_loop(), next(self._numbers)
        reply: asyncio.Future[_Reply] = loop.create_future()
        if self._life.done():
            reply.set_result(_Reply(GraderFailure("The grader's process had ended."), cut_short=True))
            return reply
        try:
            self._unsent.append(frame(number, *request))
        except Exception as error:  # Such as a row that is nested too deeply to pickle.
            reply.set_result(_Reply(raised(error)))
            return reply
        if len(self._unsent) == 1:
            loop.call_soon(self._flush)
        self._calls[number] = reply
        return reply

    def _flush(self) -> None:
        frames, self._unsent = self._unsent, []
        if not self._writer.is_closing():
            self._writer.writelines(frames)

    async def wait(self, reply: asyncio.Future[_Reply], limit_s: float) -> _Reply:
        if reply.done():
            return reply.result()
        try:
            async with asyncio.timeout(limit_s):
                return await reply
        except TimeoutError:
            return _Reply(overran(limit_s), limit_s, cut_short=True)
        finally:
            if reply.cancelled():
                self.sound = False

    async def end(self) -> None:
        self._life.cancel()
        await asyncio.wait([self._life])


def _settle(future: asyncio.Future[Any], result: object) -> None:
    if not future.done():
        future.set_result(result)


class _Call(NamedTuple):
    case: Case
    answer: Answer
    graded: asyncio.Future[Grade | GraderFailure]


class _Turn:
    """One process, lent to calls of one grader that overlap."""

    def __init__(self) -> None:
        self.child: _Child | GraderFailure = GraderFailure("The grader's process did not start.")
        self.ready, self.over = asyncio.Event(), asyncio.Event()
        self.joined = self.running = 0

    @property
    def open(self) -> bool:
        usable = not self.ready.is_set() or (isinstance(self.child, _Child) and self.child.sound)
        # Calls that have ended count too, so that a steady stream starves no other grader.
        return usable and not self.over.is_set() and self.joined < OVERLAPPING_MAX

    async def grade(self, key: int, case: Case, answer: Answer, limit_s: float) -> _Reply:
        self.joined += 1
        self.running += 1
        try:
            await self.ready.wait()  # Not timed, or one runaway would fail the sound replies behind it.
            if isinstance(self.child, GraderFailure):
                return _Reply(self.child)
            return await self.child.wait(self.child.send(key, True, case, answer), limit_s)
        finally:
            self.running -= 1
            if not self.running:
                self.over.set()


class _Client:
    """One grader, and its calls that wait for a process."""

    def __init__(self, key: int, pickled: bytes, limit_s: float) -> None:
        self.key, self.pickled, self.limit_s = key, pickled, limit_s
        self.turn: _Turn | None = None
        self.waiting: deque[_Call] = deque()  # Those that do not overlap.
        self.asked = False  # For a process to take them.
        self._call_s = _BATCH_S  # Slow to forget a slow call, so that such calls spread over the processes.

    def take_batch(self) -> list[_Call]:
        size = int(_BATCH_S / max(self._call_s, _BATCH_S / _BATCH_CALLS_MAX)) or 1
        return [self.waiting.popleft() for _ in range(min(size, len(self.waiting)))]

    async def grade_in_order(self, child: _Child, batch: list[_Call]) -> None:
        """A call's time starts when the one before it ends, so a failure is its own."""
        replies = [child.send(self.key, False, call.case, call.answer) for call in batch]
        for at, call in enumerate(batch):
            reply = await child.wait(replies[at], self.limit_s)
            self._call_s = max(reply.took_s, 0.9 * self._call_s)
            _settle(call.graded, reply.result)
            if reply.cut_short:
                self.waiting.extendleft(reversed(batch[at + 1 :]))  # They never started.
                return


class Pool:
    def __init__(self) -> None:
        self._room = asyncio.Semaphore(PROCESSES_MAX)
        self._idle: list[_Child] = []
        self._clients: dict[bytes, _Client] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def grade(
        self, pickled: bytes, case: Case, answer: Answer, limit_s: float, *, overlap: bool
    ) -> Grade | GraderFailure:
        if not (client := self._clients.get(pickled)):
            client = self._clients[pickled] = _Client(len(self._clients), pickled, limit_s)
        if overlap:
            if not ((turn := client.turn) and turn.open):
                turn = client.turn = _Turn()
                self._start(self._lend_for_turn(client, turn))
            reply = await turn.grade(client.key, case, answer, limit_s)
            # Another call may have blocked or crashed the process. Alone, a failure is this call's own.
            if not reply.cut_short or turn.joined == 1:
                return reply.result  # type: ignore[no-any-return]
        call = _Call(case, answer, asyncio.get_running_loop().create_future())
        client.waiting.append(call)
        self._ask_for_process(client)
        return await call.graded

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _ask_for_process(self, client: _Client) -> None:
        if client.waiting and not client.asked:
            client.asked = True
            self._start(self._lend_for_batch(client))

    async def _lend_for_batch(self, client: _Client) -> None:
        async with self._room:
            batch, client.asked = client.take_batch(), False
            self._ask_for_process(client)
            async with self._loaded(client) as child:
                if isinstance(child, _Child):
                    await client.grade_in_order(child, batch)
                    self._ask_for_process(client)
                else:
                    for call in batch:
                        _settle(call.graded, child)

    async def _lend_for_turn(self, client: _Client, turn: _Turn) -> None:
        async with self._room, self._loaded(client) as turn.child:
            turn.ready.set()
            await turn.over.wait()

    @asynccontextmanager
    async def _loaded(self, client: _Client) -> AsyncIterator[_Child | GraderFailure]:
        """A process with this grader in it. One that is not sound afterwards is killed."""
        child = None
        try:
            child = await self._take(client.key)
            await _load(child, client)
        except Exception as error:
            yield GraderFailure(f"The grader did not load: {error}")
        else:
            yield child
        if child and child.sound:
            self._idle.append(child)
        elif child:
            await child.end()

    async def _take(self, key: int) -> _Child:
        self._idle = sorted((child for child in self._idle if child.sound), key=lambda c: key in c.loaded)
        if self._idle:
            return self._idle.pop()
        process = await asyncio.to_thread(Process)
        return _Child(process, *await asyncio.open_unix_connection(sock=process.socket))


async def _load(child: _Child, client: _Client) -> None:
    if client.key in child.loaded:
        return
    reply = await child.wait(child.send(client.key, client.pickled), LOAD_S_MAX)
    if reply.cut_short:
        raise UsageError(_SLOW_LOAD if reply.took_s >= LOAD_S_MAX else reply.result.detail)
    if isinstance(reply.result, UsageError):
        raise reply.result
    child.loaded.add(client.key)
