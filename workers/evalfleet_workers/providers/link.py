"""One HTTP connection, with one request at a time. httptools parses the replies."""

import asyncio
import zlib
from typing import Any

import httptools

HEAD_MAX_BYTES = 1 << 20
_COMPRESSED = ("gzip", "x-gzip", "deflate")
_EITHER_WRAPPER = zlib.MAX_WBITS | 32


class BadReply(Exception):
    """What came is not HTTP, or is too large."""


class Received:
    """As much of a reply as has come. It is kept if the connection breaks."""

    __slots__ = ("bytes_max", "chunks", "headers", "room", "status")

    def __init__(self, bytes_max: int) -> None:
        self.bytes_max = self.room = bytes_max
        self.status: int | None = None
        self.headers: dict[str, str] = {}  # By name, in lower case.
        self.chunks: list[bytes] = []

    def add(self, chunk: bytes) -> None:
        self.room -= len(chunk) or 1  # Empty pieces, too, must come to an end.
        if self.room < 0:
            self.chunks.clear()
            raise BadReply(f"is over {self.bytes_max >> 20} MiB.")
        self.chunks.append(chunk)


_NO_REPLY = Received(0)


class Link(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._ended = False
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._reply = _NO_REPLY
        self._done: asyncio.Future[None] | None = None
        self._inflater: Any = None
        self._framing_bytes = 0  # Since the last piece of a body.
        self._deadline = 0.0
        self._timer: asyncio.TimerHandle | None = None
        transport.set_protocol(self)

    @property
    def usable(self) -> bool:
        return not (self._ended or self._transport.is_closing())

    def send(self, request: bytes, reply: Received, deadline: float) -> asyncio.Future[None]:
        """Done when the reply is whole. If it fails or is cancelled, call `abort`."""
        # One timer serves a run of quick requests: it is set again only if it fires before the latest deadline.
        if self._timer is None or deadline < self._deadline:
            self._set_timer(deadline)
        self._reply, self._deadline, self._inflater, self._framing_bytes = reply, deadline, None, 0
        done = self._done = self._loop.create_future()
        self._transport.write(request)
        return done

    def abort(self) -> None:
        """Closing would wait to write a body that nobody reads."""
        self._ended = True
        self._transport.abort()

    def _set_timer(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(deadline, self._check_time, deadline)

    def _check_time(self, deadline: float) -> None:
        self._timer = None
        if deadline < self._deadline:
            self._set_timer(self._deadline)
        elif self._done:
            self._end(TimeoutError())

    def _end(self, error: Exception | None = None) -> None:
        done, self._done, self._reply = self._done, None, _NO_REPLY
        if error:
            self.abort()
        if done is None or done.cancelled():
            return
        if error:
            done.set_exception(error)
        else:
            done.set_result(None)

    # What the event loop calls.

    def data_received(self, data: bytes) -> None:
        self._framing_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            cause = error.__context__ or error  # What one of the methods below raised, if any did.
            self._end(cause if isinstance(cause, BadReply) else BadReply(f"is not valid HTTP: {cause}"))
        if self._framing_bytes > HEAD_MAX_BYTES:
            self._end(BadReply(f"has over {HEAD_MAX_BYTES >> 20} MiB of headers."))

    def eof_received(self) -> None:
        self._ended = True

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended = True
        if self._timer:
            self._timer.cancel()
        reply = self._reply
        ends_here = reply.status and reply.headers.keys().isdisjoint(("content-length", "transfer-encoding"))
        # Not `exc` itself: a socket's own TimeoutError would pass for the deadline.
        self._end(None if ends_here and not exc else ConnectionError(exc or "The server closed it."))
        del self._parser  # It refers back, which would keep TLS buffers until the next garbage collection.

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self._done is None:
            raise BadReply("was not asked for.")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._reply.headers[name.decode("latin-1").lower()] = value.decode(errors="replace").strip()

    def on_headers_complete(self) -> None:
        reply, status = self._reply, self._parser.get_status_code()
        if status < 200:
            reply.headers.clear()
            return
        reply.status = status
        if reply.headers.get("content-encoding", "").lower() in _COMPRESSED:
            self._inflater = zlib.decompressobj(_EITHER_WRAPPER)

    def on_body(self, body: bytes) -> None:
        reply, self._framing_bytes = self._reply, 0
        if not self._inflater:
            reply.add(body)
            return
        while body:
            if self._inflater.eof:  # A gateway may compress each flush by itself.
                self._inflater = zlib.decompressobj(_EITHER_WRAPPER)
            reply.add(self._inflater.decompress(body, reply.room + 1))
            body = self._inflater.unused_data

    def on_message_complete(self) -> None:
        if self._reply.status:
            # A server may refuse a large body before it has read it all.
            if self._transport.get_write_buffer_size() or not self._parser.should_keep_alive():
                self.abort()
            self._end()
