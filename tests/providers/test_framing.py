"""The ways in which servers frame a reply, from a server that writes the bytes it is given."""

import asyncio
import gc
import gzip
import re
import zlib

import pytest
import uvloop

from evalfleet_ledger.outcomes import Answer, Reason
from evalfleet_workers.providers import posting
from evalfleet_workers.providers.link import Link
from evalfleet_workers.providers.transport import Transport
from tests.providers.calls import route_to, send
from tests.support.waiting import AMPLE_S

BODY = b'{"choices":[{"message":{"content":"A"},"finish_reason":"stop"}]}'
OK = b"HTTP/1.1 200 OK\r\n"
CLOSE = None


def sized(body=BODY, head=b""):
    return OK + head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def chunked(body=BODY, head=b""):
    pieces = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (body[:9], body[9:]))
    return OK + head + b"Transfer-Encoding: chunked\r\n\r\n" + pieces + b"0\r\nX-Trailer: 1\r\n\r\n"


def serve(*replies, timeouts_s=(), then=None):
    """Each reply is a list of writes. Returns the exchanges, and the number of the connection that each took."""
    script, used, handlers = iter(replies), [], []

    async def handle(reader, writer):
        handlers.append(asyncio.current_task())
        number = len(handlers)
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
                used.append(number)
                for data in next(script):
                    if data is CLOSE:
                        return
                    writer.write(data)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def main():
        async with await asyncio.start_server(handle, "127.0.0.1", 0) as server, Transport() as transport:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            got = [
                await send(transport, route_to(url, timeout_s=s)) for s in timeouts_s or [20] * len(replies)
            ]
            if then:
                await then(handlers)
            return got

    return uvloop.run(main()), used


@pytest.mark.parametrize(
    "reply",
    [
        sized(),
        chunked(),
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nContent-Encoding: gzip\r\n\r\n" + sized(),
        sized().replace(b"\r\n", b"\n"),
        sized(head=b"X-Odd: caf\xe9\r\n"),
        chunked(gzip.compress(BODY), b"content-encoding: GZIP\r\n"),
        chunked().replace(b"9\r\n", b"9  \r\n"),
        sized(gzip.compress(BODY[:20]) + gzip.compress(BODY[20:]), b"Content-Encoding: gzip\r\n"),
        sized(zlib.compress(BODY), b"Content-Encoding: deflate\r\n"),
    ],
)
def test_a_whole_reply_leaves_its_connection_for_the_next(reply):
    got, used = serve([reply], [sized()])
    assert [(each.outcome, each.raw) for each in got] == [(Answer("A"), BODY)] * 2
    assert used == [1, 1]


@pytest.mark.parametrize(
    "writes",
    [
        [sized(head=b"Connection: close\r\n")],
        [sized().replace(b"1.1", b"1.0")],
        [OK + b"\r\n" + BODY, CLOSE],
        [sized() + sized(BODY.replace(b'"A"', b'"B"'))],
    ],
)
def test_a_connection_that_may_not_be_used_again_is_not(writes):
    got, used = serve(writes, [sized()])
    assert ([each.outcome for each in got], used) == ([Answer("A")] * 2, [1, 2])


@pytest.mark.parametrize(
    ("writes", "reason"),
    [
        ([b"SSH-2.0-OpenSSH\r\n"], Reason.BAD_REPLY),
        ([OK + b"X-Long: " + b"x" * (2 << 20)], Reason.BAD_REPLY),
        ([sized(head=b"Content-Encoding: gzip\r\n")], Reason.BAD_REPLY),
        ([OK + b"\r\n" + BODY[:9], CLOSE], Reason.BAD_REPLY),
        ([chunked()[:70], CLOSE], Reason.CONNECTION),
        ([OK, CLOSE], Reason.CONNECTION),
    ],
)
def test_a_broken_reply_fails_alone(writes, reason):
    (broken, after), used = serve(writes, [sized()])
    assert (broken.outcome.reason, after.outcome, used) == (reason, Answer("A"), [1, 2])


@pytest.mark.parametrize(("first_s", "second_s"), [(AMPLE_S, AMPLE_S + 0.3), (600, 0.6)])
def test_each_request_on_a_connection_has_its_own_deadline(first_s, second_s):
    (_, hung), used = serve([sized()], [], timeouts_s=[first_s, second_s])
    assert (hung.outcome.reason, used) == (Reason.TIMEOUT, [1, 1])
    assert hung.latency_ms >= 1000 * second_s - 10


def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(posting, "IDLE_S", 0.05)
    [got], _ = serve([sized()], then=lambda handlers: asyncio.wait_for(handlers[0], 20))
    assert got.outcome == Answer("A")


def test_closed_connections_are_freed_without_a_garbage_collection():
    async def count_links(handlers):
        await asyncio.wait(handlers)
        left.append(sum(type(each) is Link for each in gc.get_objects()))

    left = []
    gc.collect()
    gc.disable()
    try:
        serve(*[[sized(head=b"Connection: close\r\n")], [OK, CLOSE]] * 5, then=count_links)
    finally:
        gc.enable()
    assert left == [0]
