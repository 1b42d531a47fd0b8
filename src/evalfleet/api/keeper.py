"""Keeps the local servers up between a program's calls.

A child process holds them until its pipe closes, so they stop even if a notebook's kernel is killed.
"""

import atexit
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalfleet import api
from evalfleet.local import open_servers
from evalfleet.local.home import Home, has_ledger, home_path
from evalfleet_ledger.errors import LedgerUnavailable

_IDLE = b"."


def local_home() -> Path | None:
    """None if the environment names the servers."""
    return None if os.environ.get("EVALFLEET_DATABASE_URL", "").strip() else home_path()


class Keeper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: tuple[Path, subprocess.Popen[bytes]] | None = None
        self._calls: list[None] = []  # One for each run under way: threads can append with no lock.

    @contextmanager
    def call(self) -> Iterator[None]:
        self._calls.append(None)
        try:
            yield
        finally:
            self._calls.pop()

    def keep(self, *, create: bool) -> None:
        """Hold the servers of the current home, instead of any other's."""
        path = local_home()
        if api.in_command or not path:
            return
        with self._lock:
            if self._held and self._held[0] == path and self._held[1].poll() is None and has_ledger(path):
                return
            self.release()
            with open_servers(broker=False, create=create):
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
                self._held = path, process
                assert process.stdout
                process.stdout.readline()

    def release(self) -> None:
        held, self._held = self._held, None
        if held:
            with suppress(BrokenPipeError):
                held[1].communicate(_IDLE)

    def _at_exit(self) -> None:
        # A daemon thread may be in mid-run. The child then sees the pipe close, as after a kill.
        if not self._calls:
            self.release()

    def _after_fork(self) -> None:
        if self._held and self._held[1].stdin:
            self._held[1].stdin.close()
        self._held, self._lock = None, threading.Lock()


KEEPER = Keeper()
atexit.register(KEEPER._at_exit)
os.register_at_fork(after_in_child=KEEPER._after_fork)


def _hold(path: Path) -> None:
    home = Home(path, broker=False)
    with home.use():
        print(flush=True)
        if os.read(0, 1) != _IDLE:
            _wait_for_clients(home.postgres.url)


def _wait_for_clients(url: str) -> None:
    """The workers of a killed program still have paid answers to store."""
    from evalfleet_ledger import clients
    from evalfleet_ledger.database import Ledger

    with suppress(LedgerUnavailable), Ledger(url) as ledger:
        while clients.any_other(ledger):
            time.sleep(0.2)


if __name__ == "__main__":
    _hold(Path(sys.argv[1]))
