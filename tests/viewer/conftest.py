import asyncio
import threading
from contextlib import ExitStack, closing, contextmanager
from html import unescape
from http.client import HTTPConnection
from math import inf
from re import findall, sub

import pytest
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from evalfleet.viewer import case_pages, readings
from evalfleet.viewer.server import application
from evalfleet.viewer.source import Source


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.html = response.status, response.headers, response.read().decode()
        self.text = " ".join(unescape(sub("<[^>]+>", " ", self.html)).split())
        self.rows = [unescape(row) for row in findall("data-row [^>]*>([^<]*)", self.html)]

    def link(self, pattern):
        """The address of the link whose tag has this."""
        tags = [tag for tag in findall("<a [^>]*>", self.html) if pattern in tag]
        return unescape(findall('href="([^"]*)"', tags[0])[0]) if tags else None


class Viewer:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def get(self, path, status=200, method="GET", **headers):
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, headers=headers)
            reply = Reply(connection.getresponse())
        assert reply.status == status, reply.text
        return reply


@contextmanager
def _serving():
    async def listen():
        server = HTTPServer(await application(source))
        server.add_sockets(sockets)
        return server

    async def stop(server):
        server.stop()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, server.close_all_connections())

    sockets, loop = bind_sockets(0, "127.0.0.1"), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    with closing(loop), closing(Source()) as source:
        server = asyncio.run_coroutine_threadsafe(listen(), loop).result()
        yield Viewer(sockets[0].getsockname()[1])
        asyncio.run_coroutine_threadsafe(stop(server), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@pytest.fixture
def serve(project, monkeypatch):
    """Starts a viewer of the project's ledger, in this process."""
    for name, value in project.servers.env.items():
        monkeypatch.setenv(name, value)
    # How much a page holds must not depend on how busy the machine is.
    monkeypatch.setattr(readings, "_PAGE_WAIT_S", inf)
    monkeypatch.setattr(case_pages, "FILTER_BUDGET_S", inf)
    monkeypatch.setattr(case_pages, "SEARCH_BUDGET_S", inf)
    with ExitStack() as stack:
        yield lambda: stack.enter_context(_serving())


@pytest.fixture
def viewer(serve):
    return serve()


@pytest.fixture
def viewer_at():
    return Viewer
