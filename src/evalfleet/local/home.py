"""The folder that holds the local servers, and who is using them.

Each user of the servers holds a shared lock on one file, so the kernel keeps the count and a
killed command cannot leave it wrong. Starting, joining and stopping happen under a second lock.
"""

import fcntl
import hashlib
import os
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalfleet.local.daemon import Daemon
from evalfleet.local.files import is_locked, lock_file, locked, private_folder
from evalfleet.local.postgres import Postgres, has_cluster
from evalfleet.local.redis import Redis
from evalfleet_ledger.errors import UsageError

_DEFAULT = ".evalfleet"

# Socket paths end at 103 bytes on macOS, and clients disagree on how a URL escapes other characters.
_FIT_FOR_URL = re.compile(r"[A-Za-z0-9_./-]{1,80}")


def home_path() -> Path:
    return Path(os.environ.get("EVALFLEET_HOME") or _DEFAULT).expanduser().resolve()


def has_ledger(path: Path) -> bool:
    with _explained(path):
        return has_cluster(path / "servers")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot run the local servers in {path}: {error}. "
            "Set EVALFLEET_HOME to a folder of your own on a local disk."
        ) from error


class Home:
    def __init__(self, path: Path, *, broker: bool) -> None:
        self.path = path
        self._folder = self._short_name = path / "servers"
        if not _FIT_FOR_URL.fullmatch(str(self._folder)):
            digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
            # Not TMPDIR: commands in different environments must arrive at the same URLs.
            self._short_name = Path(f"/tmp/evalfleet-{os.geteuid()}") / digest
        self._control = self._folder / "control.lock"
        self._users = self._folder / "users.lock"
        self._kept = self._folder / "keep-running"
        self._in_use = False
        with _explained(path):
            self._create_folders()
            self.postgres = Postgres(self._folder, self._short_name)
            self.redis = Redis(self._folder, self._short_name)
        self._needed: list[Daemon] = [self.postgres, self.redis] if broker else [self.postgres]

    @contextmanager
    def use(self, meanwhile: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Start or join the servers. The last to leave stops them, unless they are kept.

        If they have to be started, `meanwhile` is called in that time. It must not use them.
        """
        with lock_file(self._users) as users:
            try:
                with _explained(self.path), locked(self._control) as control:
                    fcntl.flock(users, fcntl.LOCK_SH)
                    self._start(control, meanwhile)
                self._in_use = True
                yield
            finally:
                self._in_use = False
                fcntl.flock(users, fcntl.LOCK_UN)
                self._leave()

    def revive(self) -> None:
        if self._in_use and not all(server.is_ready() for server in self._needed):
            with _explained(self.path), locked(self._control) as control:
                if self._in_use:
                    self._start(control)

    def keep(self) -> None:
        self._kept.touch()

    def release(self) -> bool:
        """Undo `keep`. False if the servers are still in use."""
        with _explained(self.path), locked(self._control):
            self._kept.unlink(missing_ok=True)
            return self._stop_if_unused()

    def _create_folders(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A home that holds the user's other files, such as a project's root, must stay visible to git.
        all_ours = self.path.name == _DEFAULT or not any(self.path.iterdir())
        private_folder(self._folder)
        for folder in [self._folder, self.path] if all_ours else [self._folder]:
            if not (folder / ".gitignore").exists():
                (folder / ".gitignore").write_text("*\n")

    def _link_short_name(self) -> None:
        if self._short_name != self._folder:
            private_folder(self._short_name.parent)
            with suppress(FileExistsError):
                self._short_name.symlink_to(self._folder)

    def _start(self, control: int, meanwhile: Callable[[], object] = lambda: None) -> None:
        self._link_short_name()
        launched = [server.start(control) for server in self._needed]
        if any(launched):
            meanwhile()
        for server in self._needed:
            server.wait_until_ready()

    def _leave(self) -> None:
        try:
            with locked(self._control):
                if not self._kept.exists():
                    self._stop_if_unused()
        except FileNotFoundError:
            # The home was deleted under the servers, so no later command could find them.
            self.postgres.signal_leaders(signal.SIGQUIT)
            self.redis.signal_leaders(signal.SIGKILL)

    def _stop_if_unused(self) -> bool:
        if is_locked(self._users):
            return False
        self._link_short_name()  # Without it, a server that is busy stopping would be taken for dead.
        stopping = [server for server in (self.postgres, self.redis) if server.ask_to_stop()]
        for server in stopping:
            server.wait_until_stopped()
        if self._short_name != self._folder:
            self._short_name.unlink()
        return True
