"""Two workers, each in a network namespace, with a cable to a third in which the servers listen."""

import ctypes
import os
import shutil
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from tests.faults.cluster import PATIENCE_S
from tests.faults.faults import note_in_flight, recorded
from tests.faults.relay import Relay
from tests.support.waiting import wait_until

CONCURRENCY = 16
DELAY_S = 0.2


def is_possible():
    if os.geteuid() != 0 or not shutil.which("ip"):
        return False
    try:
        with ExitStack() as stack:
            _namespace(stack)
    except subprocess.CalledProcessError:  # Root in a container may lack the capability.
        return False
    return True


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


def _namespace(stack):
    name = f"evalfleet-{uuid.uuid4().hex[:8]}"
    _ip(f"netns add {name}")
    stack.callback(_ip, f"netns delete {name}")
    _ip(f"-n {name} link set lo up")
    return name


def _relay(stack, namespace, address, target):
    def listen():
        with Path("/run/netns", namespace).open() as handle:
            assert ctypes.CDLL(None).setns(handle.fileno(), 0) == 0
        return socket.create_server(address)

    with ThreadPoolExecutor(1) as thread:  # Only this thread enters the namespace.
        stack.enter_context(closing(Relay(thread.submit(listen).result(), target)))


def _worker(stack, cluster, hub, number):
    own, net, provider = _namespace(stack), f"192.168.{number}", ("127.0.0.1", cluster.sim.port)
    _ip(f"-n {hub} link add cable{number} type veth peer name eth0 netns {own}")
    for namespace, device, host in ((hub, f"cable{number}", 1), (own, "eth0", 2)):
        _ip(f"-n {namespace} address add {net}.{host}/24 dev {device}")
        _ip(f"-n {namespace} link set {device} up")
    _relay(stack, hub, (f"{net}.1", 5432), str(cluster.home.postgres.socket))
    _relay(stack, hub, (f"{net}.1", 6379), str(cluster.home.redis.socket))
    # The provider stays in reach, which is the worse case: answers arrive that cannot be stored.
    _relay(stack, own, provider, provider)
    env = {
        "EVALFLEET_DATABASE_URL": f"postgresql://evalfleet@{net}.1/postgres",
        "EVALFLEET_BROKER_URL": f"redis://{net}.1:6379/0",
    }
    return cluster.spawn("worker", prefix=["ip", "netns", "exec", own], env=env)


def play(cluster, *, lasts_s):
    """Pull one worker's cable for this long. It must then go back to work."""
    with ExitStack() as stack:
        hub = _namespace(stack)
        workers = [_worker(stack, cluster, hub, number) for number in (1, 2)]
        cluster.staff(workers=0, reconcilers=1)
        wait_until(lambda: all(worker.id for worker in workers), PATIENCE_S)
        cluster.delay_s = lambda: DELAY_S * cluster.rng.uniform(0.2, 1.8)
        cluster.submit(int((1.1 * lasts_s + 5) * CONCURRENCY / DELAY_S), concurrency=CONCURRENCY)
        answers = f"attempts WHERE worker_id = '{workers[0].id}' AND outcome = 'answered'"
        wait_until(lambda: cluster.project.count(answers) > CONCURRENCY, PATIENCE_S)
        with recorded(cluster, "partition", workers[0]) as fault:
            _ip(f"-n {hub} link set cable1 down")
            note_in_flight(cluster, fault)
            time.sleep(lasts_s)
            _ip(f"-n {hub} link set cable1 up")
        cluster.delay_s = lambda: 5 * DELAY_S  # So that work is left, however long it takes to reconnect.
        since = f"{answers} AND started_at > to_timestamp({fault.ended})"
        wait_until(lambda: cluster.project.count(since) or time.sleep(0.2), 40)
        cluster.delay_s = lambda: 0
        return cluster.finish()
