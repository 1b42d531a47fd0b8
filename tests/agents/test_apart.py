"""Agents' threads and loops: used again, but with nothing carried over and nobody held up."""

import asyncio
import contextvars
import socket
import threading
from contextlib import closing
from unittest.mock import Mock

import pytest
import uvloop

from evalfleet_workers.agents import apart
from evalfleet_workers.agents.apart import Apart, on_loop
from evalfleet_workers.agents.loop import AgentLoop, Bell
from tests.support.waiting import wait_until

MARK = contextvars.ContextVar("mark", default=None)


@pytest.fixture(autouse=True)
def no_idle_threads(monkeypatch):
    monkeypatch.setattr(apart, "_idle", [])


def run_all(works):
    async def main():
        async with asyncio.timeout(60):
            home = asyncio.get_running_loop()
            return await asyncio.gather(*(Apart(lambda w=w: w(home), lambda: None).ended for w in works))

    return uvloop.run(main())


def test_a_thread_serves_again_in_a_new_context_and_leaves_when_idle(monkeypatch):
    async def work(home):
        found = MARK.get()
        MARK.set("used")
        await asyncio.gather(on_loop(home, lambda: asyncio.sleep(0)))
        return threading.current_thread(), found

    async def last_work(home):
        monkeypatch.setattr(apart, "IDLE_S", 0.01)  # Any sooner, and the thread might leave before this.
        return await work(home)

    [first] = run_all([work])
    wait_until(lambda: apart._idle)
    assert run_all([last_work]) == [first]
    wait_until(lambda: not first[0].is_alive())
    assert not apart._idle


@pytest.mark.parametrize(
    "leave",
    [
        lambda loop: loop.call_later(600, print),
        lambda loop: loop.create_task(asyncio.Event().wait()),
        lambda loop: loop.run_in_executor(None, int),
    ],
)
def test_a_loop_with_something_left_on_it_is_closed(leave):
    async def work(home):
        leave(asyncio.get_running_loop())
        return asyncio.get_running_loop()

    [loop] = run_all([work])
    wait_until(loop.is_closed)
    assert not apart._idle


def test_asyncio_still_wakes_a_loop_through_the_private_method_that_we_override():
    changed = "asyncio has changed how it wakes a loop: see AgentLoop._write_to_self. Agents would hang."
    bell, (ours, theirs) = Mock(Bell), socket.socketpair()
    with ours, theirs, closing(AgentLoop(bell)) as loop:
        loop.call_soon_threadsafe(int)
        assert bell.ring.call_count == 1, changed
        loop.add_reader(ours, int)
        assert not loop._waiting.select(0), "The bell was enough, yet the loop's pipe was written to."
        loop.call_soon_threadsafe(int)
        assert loop._waiting.select(0), changed


def test_an_agent_with_pipes_of_its_own_is_woken_by_them_and_by_the_worker():
    async def work(home):
        cat = await asyncio.create_subprocess_exec("cat", stdin=-1, stdout=-1)
        word = await on_loop(home, lambda: asyncio.sleep(0.01, b"word"))
        return (await cat.communicate(word))[0], await on_loop(home, lambda: asyncio.sleep(0.01, 1))

    assert run_all([work]) == [(b"word", 1)]


def test_agents_that_block_on_waking_hold_up_none_that_are_woken_after_them():
    crowd = threading.Barrier(100, timeout=60)

    async def work(home):
        for _ in range(5):
            await on_loop(home, lambda: asyncio.sleep(0.001))
            place = crowd.wait()
        return place

    assert sorted(run_all([work] * 100)) == list(range(100))
