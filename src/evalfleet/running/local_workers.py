"""A command's own workers. Each reads its orders from a pipe, and drains when the command dies and it closes."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from evalfleet_ledger.plan import Plan

# Imports come before the orders, so they overlap with planning. `-P` keeps the user's folder off the path.
# Collecting garbage during imports finds none, and takes a tenth of their time.
_START = "import gc, runpy, sys; gc.disable(); runpy.run_module(sys.argv[1], run_name='__main__')"
_COMMAND = [sys.executable, "-P", "-c", _START, "evalfleet.running.worker_process"]
_EXIT_S = 10


class LocalWorkers:
    def __init__(self, *, warm: int) -> None:
        """Starts `warm` processes now, which do nothing until `keep` is called."""
        self.crashes = 0
        self._env = dict(os.environ)  # A replacement must not get the keys of an eval that began later.
        self._spare = [self._spawn() for _ in range(warm)]
        self._working: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._spare:
            process.kill()
        for process in self._spare + self._working:
            with suppress(BrokenPipeError):
                assert process.stdin
                process.stdin.close()
        for process in self._spare + self._working:
            try:
                process.wait(_EXIT_S)
            except subprocess.TimeoutExpired:
                break  # It holds paid answers, and leaves by itself once they are stored.

    def _spawn(self) -> subprocess.Popen[bytes]:
        # In its own process group, or Ctrl-C would count twice: once from the terminal and once from us.
        return subprocess.Popen(
            _COMMAND, stdin=subprocess.PIPE, stdout=2, bufsize=0, process_group=0, env=self._env
        )

    @property
    def alive(self) -> int:
        for process in [process for process in self._working if process.poll() is not None]:
            self.crashes += process.returncode > 0
            self._working.remove(process)
            assert process.stdin
            process.stdin.close()
        return len(self._working)

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._working]

    def expect(self, plans: "Sequence[Plan]") -> None:
        """Let the waiting processes import what these plans need."""
        from evalfleet_ledger.text import write_json

        for process in self._spare:
            _tell(process, write_json({"plans": plans}) + b"\n")

    def keep(self, count: int, order: Mapping[str, object]) -> None:
        """Have `count` workers at work on `order`, replacing any that died."""
        for _ in range(count - self.alive):
            process = self._spare.pop() if self._spare else self._spawn()
            self._working.append(process)
            _tell(process, json.dumps(order).encode() + b"\n")

    def signal(self) -> None:
        """As SIGTERM: the first drains, and the second abandons the calls in flight."""
        for process in self._working:
            _tell(process, b"!")


def _tell(process: subprocess.Popen[bytes], message: bytes) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.write(message)
