"""A POST to one URL, on connections that are kept for the next.

aiohttp's connector makes each connection (names, proxies, TLS), and `Link` then takes over its socket.
`ClientSession.post` would cost more than all the rest of a slot. It also brings redirects, cookies and
resending, none of which may happen underneath the ledger.
"""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import Mapping

import aiohttp
from yarl import URL

from evalfleet_workers.providers import network
from evalfleet_workers.providers.link import Link, Received

# Gunicorn drops an idle connection after 2 s, Uvicorn after 5 s. A request sent just then loses an attempt.
IDLE_S = 1.5

_NO_TIMEOUT = aiohttp.ClientTimeout()  # Its timers round up to a whole second.


def connector() -> aiohttp.TCPConnector:
    network.allow_many_sockets()
    return aiohttp.TCPConnector(limit=0, socket_factory=network.keepalive_socket)


class Target:
    """A URL with its headers."""

    def __init__(
        self, pool: aiohttp.TCPConnector, url: str, headers: Mapping[str, str], tls: ssl.SSLContext | bool
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("it is not an http or https URL")
        proxy = network.proxy_for(url)
        self._connector = pool
        self._loop = asyncio.get_running_loop()
        self._request = aiohttp.ClientRequest(
            "POST",
            URL(url),
            headers={**headers, "Accept-Encoding": "gzip"},
            proxy=URL(proxy) if proxy else None,
            ssl=tls,
            loop=self._loop,
        )
        self._head = b""
        self._idle: deque[tuple[float, Link]] = deque()  # With the time at which each is too old.
        self._sweep: asyncio.TimerHandle | None = None

    async def post(self, body: bytes, request_id: str, received: Received, timeout_s: float) -> None:
        deadline = self._loop.time() + timeout_s
        link = self._idle_link()
        if link is None:
            async with asyncio.timeout_at(deadline):
                link = await self._connect()
        message = b"%b\r\nX-Client-Request-Id: %b\r\nContent-Length: %d\r\n\r\n%b"
        try:
            await link.send(message % (self._head, request_id.encode(), len(body), body), received, deadline)
        except BaseException:
            link.abort()
            raise
        self._idle.append((time.monotonic() + IDLE_S, link))
        self._sweep = self._sweep or self._loop.call_later(IDLE_S, self._close_stale)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].abort()

    def _idle_link(self) -> Link | None:
        while self._idle and self._idle[-1][0] > time.monotonic():
            if (link := self._idle.pop()[1]).usable:
                return link
        return None

    def _close_stale(self) -> None:
        while self._idle and self._idle[0][0] <= time.monotonic():
            self._idle.popleft()[1].abort()
        self._sweep = self._loop.call_later(IDLE_S, self._close_stale) if self._idle else None

    async def _connect(self) -> Link:
        connection = await self._connector.connect(self._request, [], _NO_TIMEOUT)
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            self._head = self._head or self._write_head()
            protocol.transport = None  # So that aiohttp forgets the socket without closing it.
            return Link(transport)
        finally:
            connection.close()

    def _write_head(self) -> bytes:
        """Only after connecting, which adds a proxy's credentials."""
        request = self._request
        where = request.url if request.proxy and not request.is_ssl() else request.url.raw_path_qs
        fields = [f"{name}: {value}" for name, value in request.headers.items() if name != "Content-Length"]
        if not all(map(str.isprintable, fields)):
            raise ValueError("a header holds a control character")
        return "\r\n".join([f"POST {where} HTTP/1.1", *fields]).encode()
