"""A worker cannot exit until its endless tasks have ended."""

import asyncio

import pytest

from evalfleet_broker import presence
from evalfleet_broker.limits import Limits
from tests.broker.test_limits import Worker


def stay_present(broker, client):
    return presence.stay_present(broker, client, "a")


def run_gate(broker, client):
    return Worker(broker, client, None, "a", Limits(1)).gate.run()


@pytest.mark.parametrize("endless", [stay_present, run_gate])
def test_a_task_ends_at_whatever_step_it_is_cancelled(broker, endless):
    async def cancel_after(steps):
        async with broker.async_client() as client:
            task = asyncio.create_task(endless(broker, client))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task], timeout=20)
            assert task.done(), steps

    for steps in range(40):
        asyncio.run(cancel_after(steps))
