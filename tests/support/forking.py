"""Commands as real processes that start quickly, forked from one that has imported the libraries already.

Those imports are most of a short command's time, and the suite runs hundreds. None of evalfleet is imported ahead.
The Compose, fault, API and tutorial tests start their processes the ordinary way.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(
    [
        __name__,
        *("aiohttp", "celery.app.base", "celery.worker.consumer", "celery.worker.strategy", "jinja2.sandbox"),
        *("kombu.transport.redis", "msgspec", "psutil", "psycopg", "redis.asyncio", "regex", "rich.table"),
        *("tenacity", "click", "uvloop", "yaml", "genai_prices"),
    ]
)


class Forked:
    """As much of `subprocess.Popen` as is used."""

    def __init__(self, context, target, *args):
        self._process = context.Process(target=target, args=args)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("evalfleet", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def start(args, folder, env, out, err):
    return Forked(_server, _command, args, folder, dict(env), out, err)


def _command(args, folder, env, out, err):
    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    time.tzset()
    sys.argv = ["evalfleet", *args]
    if args[0] in ("run", "requeue"):
        _fork_own_workers()
    runpy.run_module("evalfleet", run_name="__main__")


def _fork_own_workers():
    from evalfleet.running.local_workers import LocalWorkers

    spawn, pipes = LocalWorkers._spawn, []

    def fork(workers):
        if threading.active_count() > 1 or "evalfleet_ledger.records" in sys.modules:
            return spawn(workers)  # Too late: it would share connections, and the seed of its ids.
        reading, writing = os.pipe()
        pipes.append(writing)
        worker = Forked(multiprocessing.get_context("fork"), _worker, reading, pipes)
        os.close(reading)
        worker.stdin = os.fdopen(writing, "wb", buffering=0)
        return worker

    LocalWorkers._spawn = fork


def _worker(orders, pipes):
    os.setpgid(0, 0)
    os.dup2(orders, 0)
    os.dup2(2, 1)
    for pipe in pipes:
        os.close(pipe)
    runpy.run_module("evalfleet.running.worker_process", run_name="__main__")
