"""A process that runs graders which cannot be interrupted: how it starts, talks and ends."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, BinaryIO

from evalfleet_ledger.errors import UsageError
from evalfleet_workers.graders.base import raised

HEADER_BYTES = 8
OVERLAPPING_MAX = 256


class Process:
    """Starting and closing one blocks for a few milliseconds."""

    def __init__(self) -> None:
        # A child stuck in C cannot notice that we died. This guard can: its input closes, and it ends the
        # group, with whatever the grader started. Being a group of its own also keeps Ctrl-C from the child.
        guard = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, stdout=2, process_group=0)
        self.socket, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                # -P: a user's random.py in the current folder must not stand in for Python's.
                [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # A command's standard output is for data.
                pass_fds=[theirs.fileno()],
                process_group=self._guard.pid,
            )

    def close(self, *, grace_s: float = 0) -> str:
        """End it, and say how it ended. `grace_s` lets one that is leaving give its own exit code."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(grace_s)
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._child.kill()  # It may have left the group.
        code = self._child.wait()
        return (
            f"exited with code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"
        )


def frame(*message: object) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(HEADER_BYTES) + body


def receive(stream: BinaryIO) -> Any:
    """The next message. Raises EOFError once the other side has gone."""
    return pickle.loads(stream.read(int.from_bytes(stream.read(HEADER_BYTES))))


def _serve(channel: socket.socket) -> None:
    """Load for (number, key, pickled grader), and grade for (number, key, overlap, case, answer).

    Each reply is (number, result, seconds taken). It is sent before the next call starts, unless that one overlaps.
    """
    graders: dict[int, Any] = {}
    sending, threads = threading.Lock(), ThreadPoolExecutor(OVERLAPPING_MAX)

    def reply(number: int, result: object, took_s: float = 0) -> None:
        with sending:
            channel.sendall(frame(number, result, took_s))

    def load(key: int, pickled: bytes) -> bool | UsageError:
        try:
            graders[key] = pickle.loads(pickled)
            graders[key].load()
        except UsageError as error:
            return error
        except Exception as error:
            return UsageError(raised(error).detail)
        return bool(graders[key].overlaps)

    def grade(number: int, grader: Any, *call: object) -> None:
        began = time.monotonic()
        try:
            result = grader.grade(*call, grader.timeout_s)
        except Exception as error:
            result = raised(error)
        reply(number, result, time.monotonic() - began)

    stream = channel.makefile("rb")
    while True:
        match receive(stream):
            case number, key, pickled:
                reply(number, load(key, pickled))
            case number, key, True, *call:
                threads.submit(grade, number, graders[key], *call)
            case number, key, False, *call:
                grade(number, graders[key], *call)  # On the main thread, where signal.alarm works.


def _disown(channel: socket.socket) -> None:
    if (number := channel.detach()) >= 0:
        os.close(number)


if __name__ == "__main__":
    _channel = socket.socket(fileno=int(sys.argv.pop()))
    # A program or a fork that kept it open would make this process's death look like a hang.
    _channel.set_inheritable(False)
    os.register_at_fork(after_in_child=lambda: _disown(_channel))
    with suppress(EOFError, ConnectionError):
        _serve(_channel)
    os._exit(0)
