"""The simulator's HTTP server. It writes to sockets itself, to be cheap and to be able to misbehave."""

import asyncio
import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Self, cast

import uvloop
from msgspec import Struct

from evalfleet.simulator import anthropic, chat, gemini, responses, wire
from evalfleet.simulator.replies import Reply, Respond, Seen
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Usage
from evalfleet_ledger.plan import text_of
from evalfleet_ledger.text import read_json, write_json
from evalfleet_workers.providers.network import allow_many_sockets

REQUEST_MAX_BYTES = 256 << 20
_HOLD_POLL_S = 0.005
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,12})", re.IGNORECASE)
_REQUEST_ID = re.compile(rb"\r\nx-client-request-id: *([^\r]*)", re.IGNORECASE)

_PROTOCOLS: dict[bytes, wire.Protocol] = {
    b"/chat/completions": chat,
    b":generateContent": gemini,
    b":streamGenerateContent": gemini,
    b"/responses": responses,
    b"/messages": anthropic,
}


class Record(Struct):
    """One request. Times are seconds since the epoch."""

    request_id: str | None
    model: str
    prompt: str
    start: float
    end: float | None = None  # None: still in flight.
    status: int | None = None  # None: nothing was sent.
    usage: Usage | dict[str, Any] | None = None
    disconnected: bool = False  # The client left, or the simulator stopped, before the reply's end.


class Simulator:
    """Serves on a background thread while its `with` block lasts.

    `respond` runs on that thread and must not block: use a reply's `delay_s` or `hold`. With `on_end`,
    each finished record goes there and `log` stays empty.
    """

    def __init__(
        self,
        respond: Respond = lambda _: "ok",
        *,
        port: int = 0,
        on_end: Callable[[Record], object] | None = None,
    ) -> None:
        self.respond = respond
        self.port = port
        self.log: list[Record] = []
        self.requests = self.in_flight = self.peak_in_flight = 0
        self._on_end = on_end
        self._statuses: Counter[str] = Counter()
        self._repeats: dict[int, int] = {}
        self._first_at = self._changed_at = self._busy_s = 0.0
        self._connections: set[_Connection] = set()
        self._held: dict[threading.Event, list[Callable[[], None]]] = {}
        self._error: BaseException | None = None

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def stats(self) -> dict[str, Any]:
        """The mean in flight is over the time from the first arrival to the latest arrival or ending."""
        span_s = self._changed_at - self._first_at
        return {
            "requests": self.requests,
            "statuses": dict(self._statuses),
            "in_flight": self.in_flight,
            "peak_in_flight": self.peak_in_flight,
            "mean_in_flight": self._busy_s / span_s if span_s else 0.0,
            "span_s": span_s,
            "cpu_s": time.process_time(),
        }

    def __enter__(self) -> Self:
        allow_many_sockets()
        try:
            listener = socket.create_server(("127.0.0.1", self.port), backlog=65_535)
        except (OSError, OverflowError) as error:
            raise UsageError(f"Cannot listen on port {self.port}: {error}. Choose another.") from error
        self.port = listener.getsockname()[1]
        self._loop = uvloop.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._serve(listener)], name="simulator", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._loop.close()
        if self._error:  # A failed assertion in `respond` must not pass for a provider's fault.
            raise self._error

    async def _serve(self, listener: socket.socket) -> None:
        server = await self._loop.create_server(lambda: _Connection(self), sock=listener, backlog=65_535)
        await self._stop.wait()
        server.close()
        await asyncio.sleep(0)  # Connections just accepted have yet to register.
        while self._connections:
            for connection in list(self._connections):
                connection.transport.abort()
            await asyncio.sleep(0)

    def _begin(
        self, head: bytes, api: str, body: dict[str, Any], request: wire.Request, prompt: str
    ) -> tuple[Seen, Record, Reply]:
        found = _REQUEST_ID.search(head)
        request_id = found[1].decode("latin-1") if found else None
        model, messages, tools, stream = request
        key = hash((model, prompt))  # Keeping the prompts would make memory grow with their size.
        repeat = self._repeats[key] = self._repeats.get(key, 0) + 1
        record = Record(request_id, model, prompt, self._count_in_flight(+1))
        self.requests += 1
        if self._on_end is None:
            self.log.append(record)
        seen = Seen(
            request_id, model, prompt, messages, body, head, self.requests, repeat, tools, api, stream
        )
        try:
            reply = self.respond(seen)
            if not isinstance(reply, Reply | str):
                raise TypeError(f"respond must return a Reply or a str, not {reply!r}")
        except BaseException as error:
            self._error = self._error or error
            reply = Reply.error(500, "respond_raised", repr(error))
        return seen, record, Reply(reply) if isinstance(reply, str) else reply

    def _end(self, record: Record) -> None:
        record.end = self._count_in_flight(-1)
        self._statuses[str(record.status or "none")] += 1
        if self._on_end is not None:
            self._on_end(record)

    def _count_in_flight(self, change: int) -> float:
        now = time.time()
        self._first_at = self._first_at or now
        self._busy_s += self.in_flight * (now - self._changed_at)
        self._changed_at = now
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight + change)
        self.in_flight += change
        return now

    def _when_set(self, event: threading.Event, resume: Callable[[], None]) -> None:
        if event not in self._held:
            self._held[event] = []
            self._loop.call_soon(self._poll, event)
        self._held[event].append(resume)

    def _poll(self, event: threading.Event) -> None:
        if event.is_set():
            for resume in self._held.pop(event):
                resume()
        else:
            self._loop.call_later(_HOLD_POLL_S, self._poll, event)


class _Connection(asyncio.Protocol):
    """HTTP/1.1 with Content-Length and keep-alive, one request at a time."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._buffer = bytearray()
        self._record: Record | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._simulator._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._simulator._connections.discard(self)
        if self._record is not None:
            self._record.disconnected = True
            self._end()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        if len(buffer) > REQUEST_MAX_BYTES:
            self.transport.abort()
            return
        head_end = buffer.find(b"\r\n\r\n")
        if head_end < 0 or self._record is not None:
            return
        length = _LENGTH.search(buffer, 0, head_end)
        end = head_end + 4 + (int(length[1]) if length else 0)
        if len(buffer) >= end:
            head, body = bytes(buffer[:head_end]), bytes(buffer[head_end + 4 : end])
            del buffer[:end]
            self._handle(head, body)

    def _handle(self, head: bytes, data: bytes) -> None:
        if head.startswith(b"GET "):
            self._send_json(200, self._simulator.stats())
            return
        line = head.partition(b"\r\n")[0]
        for ending, protocol in _PROTOCOLS.items():
            if ending in line:
                self._protocol = protocol
                break
        else:
            self._send_json(
                404, {"error": {"message": f"Only {b', '.join(_PROTOCOLS).decode()} are served."}}
            )
            return
        try:
            body = read_json(data)
            request = protocol.read(body, line)
            if not isinstance(request[0], str):
                raise TypeError("model is not text")
            prompt = next((text_of(m) for m in reversed(request[1]) if m["role"] == "user"), "")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._send_json(400, {"error": {"message": f"Not a valid {protocol.API} request: {error!r}"}})
            return
        seen, self._record, reply = self._simulator._begin(head, protocol.API, body, request, prompt)
        if reply.hold is not None:
            self._simulator._when_set(reply.hold, lambda: self._after_delay(seen, reply))
        else:
            self._after_delay(seen, reply)

    def _after_delay(self, seen: Seen, reply: Reply) -> None:
        if reply.delay_s:
            self._simulator._loop.call_later(reply.delay_s, self._answer, seen, reply)
        else:
            self._answer(seen, reply)

    def _answer(self, seen: Seen, reply: Reply) -> None:
        record = self._record
        if record is None or reply.fault == "hang":
            return
        if reply.fault == "drop":
            self._end()
            self.transport.close()
            return
        usage = wire.usage_of(seen, reply)
        record.status, record.usage = reply.status, usage
        body, is_stream = wire.write(self._protocol, seen, reply, usage)
        length = 1 << 40 if reply.fault == "endless" else len(body)
        head = _head(reply.status, length, is_stream, reply.headers)
        if reply.drip_s is not None:
            self.transport.write(head)
            self._drip(None if reply.fault == "endless" else memoryview(body), reply.drip_s)
            return
        self._end()  # First, so that the log is complete by the time the client has its answer.
        if reply.fault == "cut" and not is_stream:
            self.transport.write(head + body[: length // 2])
            self.transport.close()
        else:
            self.transport.write(head + body)

    def _drip(self, rest: memoryview | None, every_s: float) -> None:
        if self._record is None or self.transport.is_closing():
            return
        if rest is not None and len(rest) <= 1:
            self._end()
        else:
            self._simulator._loop.call_later(every_s, self._drip, rest and rest[1:], every_s)
        self.transport.write(b" " if rest is None else rest[:1])

    def _end(self) -> None:
        record, self._record = self._record, None
        assert record is not None
        self._simulator._end(record)

    def _send_json(self, status: int, value: object) -> None:
        body = write_json(value)
        self.transport.write(_head(status, len(body), False, {}) + body)


def _head(status: int, length: int, is_stream: bool, headers: dict[str, str]) -> bytes:
    kind = "text/event-stream" if is_stream else "application/json"
    head = f"HTTP/1.1 {status} Simulated\r\nContent-Length: {length}\r\n"
    for name, value in {"Content-Type": kind, **headers}.items():
        head += f"{name}: {value}\r\n"
    return f"{head}\r\n".encode()
