"""A server process that outlives the command that started it.

No pid is trusted, since pids are reused. The server inherits a lock, which is held exactly as long
as any of its processes lives, and carries a tag in its command line by which they can be found.
"""

import fcntl
import os
import signal
import socket
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalfleet.local.files import is_locked, lock_file
from evalfleet_ledger.errors import UsageError

# Long enough to replay, or to checkpoint, a full write-ahead log on a slow disk.
_PATIENCE_S = 300


def server_environment() -> dict[str, str]:
    """Servers get no API keys, and no PG* variables that would override their settings."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return {**kept, "LC_ALL": "C", "TZ": "UTC"}


class Daemon(ABC):
    """Callers hold the home's control lock, except for `is_ready`."""

    name: str
    socket_name: str

    def __init__(self, folder: Path, socket_folder: Path) -> None:
        self.folder = folder
        self.socket = socket_folder / self.socket_name
        self.log = folder / f"{self.name}.log"
        self._lock = folder / f"{self.name}.lock"
        self._child: subprocess.Popen[bytes] | None = None
        status = folder.stat()
        self.tag = f"evalfleet-{self.name}-{status.st_dev:x}-{status.st_ino:x}-"

    @abstractmethod
    def _launch(self, control_lock: int) -> None:
        """Call `_spawn`. No process of this server is alive."""

    def is_ready(self) -> bool:
        return self._listens()

    def start(self, control_lock: int) -> bool:
        """Launch the server, or return False if it is running. `wait_until_ready` comes next."""
        self._wait(lambda: self.is_ready() or self._is_gone(), "start")
        if is_locked(self._lock):
            return False
        self._launch(control_lock)
        return True

    def wait_until_ready(self) -> None:
        self._wait(lambda: self.is_ready() or not is_locked(self._lock), "start")
        if not self.is_ready():
            raise self.failure("start")

    def ask_to_stop(self) -> bool:
        """False if there is nothing to wait for: it is gone, or runs in another container."""
        if self._is_gone():
            return False
        if self._child and self._child.returncode is None:
            self._child.send_signal(signal.SIGINT)
            return True
        return self.signal_leaders(signal.SIGINT)

    def signal_leaders(self, number: signal.Signals) -> bool:
        """Signal the topmost tagged processes only: Postgres's children give signals other meanings."""
        import psutil

        parents = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                named = process.name().startswith(("postgres", "redis", "valkey", "setpriv"))
                if named and self.tag in " ".join(process.cmdline()):
                    parents[process] = process.ppid()
        pids = {process.pid for process in parents}
        for process, parent in parents.items():
            if parent not in pids:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        return bool(parents)

    def wait_until_stopped(self) -> None:
        # A server closes its socket shortly before it exits, so it is given time before the kill.
        kill_at = time.monotonic() + 2
        self._wait(lambda: self._is_gone(kill=time.monotonic() > kill_at), "stop")

    def failure(self, verb: str) -> UsageError:
        last_lines = self.log.read_text(errors="replace").strip().splitlines()[-8:]
        return UsageError(
            "\n  ".join([f"The local {self.name} server did not {verb}. {self.log} ends:", *last_lines])
            + "\nMend that, or set EVALFLEET_DATABASE_URL and EVALFLEET_BROKER_URL to servers that you run."
        )

    def _spawn(self, command: Sequence[str | Path], *, pass_fds: Sequence[int] = (), **options: Any) -> None:
        with lock_file(self._lock) as lock, self.log.open("wb") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=server_environment(),
                pass_fds=[lock, *pass_fds],
                start_new_session=True,  # Ctrl-C must leave the ledger up for the last commits.
                **options,
            )
        threading.Thread(target=self._child.wait, name=f"reap-{self.name}", daemon=True).start()

    def _listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(self.socket))
            except BlockingIOError:
                return True  # Its backlog is full: busy, not dead.
            except (FileNotFoundError, ConnectionRefusedError):
                return False
            return True

    def _is_gone(self, *, kill: bool = True) -> bool:
        """Also kills what no longer serves, such as the busy backends of a killed Postgres."""
        if not is_locked(self._lock):
            return True
        if kill and not self._listens():
            self.signal_leaders(signal.SIGKILL)
        return False

    def _wait(self, condition: Callable[[], bool], verb: str) -> None:
        began = time.monotonic()
        while not condition():
            waited_s = time.monotonic() - began
            if waited_s > _PATIENCE_S:
                raise self.failure(verb)
            time.sleep(0.002 if waited_s < 1 else 0.02)
