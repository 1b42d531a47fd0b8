"""Choose between the configured servers and local ones."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from evalfleet.local.home import Home, has_ledger, home_path
from evalfleet_ledger.errors import UsageError

_DATABASE = "EVALFLEET_DATABASE_URL"
_BROKER = "EVALFLEET_BROKER_URL"


@dataclass(frozen=True, repr=False)
class Servers:
    """Where the ledger and the broker are. `broker_url` is empty if no broker was asked for."""

    database_url: str  # As it was given. `Ledger` checks it.
    broker_url: str
    _revive: Callable[[], None] | None = field(default=None, compare=False)

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a child process at these servers."""
        return {_DATABASE: self.database_url, _BROKER: self.broker_url}

    @property
    def are_local(self) -> bool:
        return self._revive is not None

    def revive(self) -> None:
        """Start a local server again, at the same URL, if it has died."""
        if self._revive:
            self._revive()

    def __repr__(self) -> str:
        return (
            f"Servers(database_url={_masked(self.database_url)!r}, broker_url={_masked(self.broker_url)!r})"
        )


@contextmanager
def open_servers(
    *, broker: bool = True, create: bool = True, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[Servers]:
    """The configured servers, else the local ones, which run for as long as anyone has them open.

    `broker=False` needs the ledger alone. `create=False` refuses to make a new local ledger.
    `meanwhile` is work to do while local servers start, if they have to.
    """
    if configured := _configured(broker=broker):
        yield configured
        return
    path = home_path()
    if not create and not has_ledger(path):
        raise UsageError(
            f"There are no runs here: {path} holds no ledger. Change to the folder where you ran "
            f"`evalfleet run`, or set EVALFLEET_HOME to its .evalfleet folder, or set {_DATABASE}."
        )
    home = Home(path, broker=broker)
    with home.use(meanwhile):
        yield Servers(home.postgres.url, home.redis.url if broker else "", home.revive)


def up() -> Servers:
    """Start the local servers and keep them running until `down`."""
    for name in (_DATABASE, _BROKER):
        if _setting(name):
            raise UsageError(f"{name} is set, so commands would not use the local servers. Unset it first.")
    home = Home(home_path(), broker=True)
    with home.use():
        home.keep()
    return Servers(home.postgres.url, home.redis.url)


def down() -> bool:
    """Stop the local servers. If commands are using them, say so and return False."""
    path = home_path()
    if not has_ledger(path) or Home(path, broker=True).release():
        return True
    print("Other commands are using the local servers; the last to end will stop them.", file=sys.stderr)
    return False


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _configured(*, broker: bool) -> Servers | None:
    database_url, broker_url = _setting(_DATABASE), _setting(_BROKER)
    if not database_url and not broker_url:
        return None
    if not database_url or (broker and not broker_url):
        given, missing = (_DATABASE, _BROKER) if database_url else (_BROKER, _DATABASE)
        raise UsageError(f"{given} is set but {missing} is not. Set both, or neither to use local servers.")
    # The message does not quote the value: a malformed URL's password cannot be found to be masked.
    if broker and not broker_url.startswith(("redis://", "rediss://", "redis+socket:///")):
        raise UsageError(
            f"{_BROKER} must look like redis://HOST:6379/0, rediss://... or redis+socket:///PATH."
        )
    return Servers(database_url, broker_url if broker else "")


def _masked(url: str) -> str:
    url = re.sub(r"(password=)[^&]*", r"\1***", url)
    return re.sub(r"^((?:[\w+]+://)?+[^:]*:).*@", r"\1***@", url)
