"""A real kernel, with local servers of its own."""

import os
import threading

import psutil
from jupyter_client.manager import KernelManager

from evalfleet.simulator import Reply, Simulator
from tests.support.project import solve
from tests.support.waiting import wait_until

DEFINE = """
import evalfleet
sums = evalfleet.Eval(
    name="sums", dataset=[{"q": f"What is {n} + {n}?"} for n in range(4)], prompt="{{ q }}",
    models=[{"model": "a", "base_url": "%s", "concurrency": 1}],
)
"""


def test_an_interrupt_stops_cleanly_and_a_killed_kernel_leaves_no_server(tmp_path, tmp_path_factory):
    release = threading.Event()
    env = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    # Over TCP, Jupyter picks free ports that another process may take before the kernel binds them.
    manager = KernelManager(transport="ipc", ip=str(tmp_path_factory.mktemp("ipc") / "k"))
    manager.start_kernel(cwd=str(tmp_path), env=env)
    client = manager.client()
    client.start_channels()

    def until(kind, text):
        while True:
            message = client.get_iopub_msg(timeout=60)
            if message["msg_type"] == kind and text in str(message["content"]):
                return message["content"]
            assert message["msg_type"] != "error", message["content"]

    def postgres():
        return int((tmp_path / ".evalfleet/servers/postgres/postmaster.pid").read_text().split()[0])

    try:
        client.wait_for_ready(timeout=60)
        with Simulator(lambda seen: Reply(solve(seen), hold=release if seen.count > 1 else None)) as sim:
            client.execute(DEFINE % sim.base_url + "evalfleet.run(sums)", stop_on_error=False)
            wait_until(lambda: sim.requests == 2)
            server = psutil.Process(postgres())
            manager.interrupt_kernel()
            until("stream", "Stopping when the calls in flight are stored")
            release.set()
            assert until("error", "")["ename"] == "Interrupted"

            client.execute("await evalfleet.run_async(sums)")
            until("execute_result", "sums/a@1  complete  4 of 4 slots filled")
            assert sim.requests == 4

        client.execute(
            "async def mine(case, ctx): ...\nevalfleet.Eval(name='x', dataset=[], models=[], agent=mine)"
        )
        until("error", "notebook cell")
        assert postgres() == server.pid
        psutil.Process(manager.provisioner.pid).kill()
        wait_until(lambda: not (tmp_path / ".evalfleet/servers/postgres/postmaster.pid").exists())
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
