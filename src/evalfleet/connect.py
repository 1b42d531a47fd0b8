"""From the environment to a usable ledger. The drivers are slow to import, so that waits until it can overlap."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING

from evalfleet.local import Servers, open_servers
from evalfleet_ledger.errors import LedgerUnavailable, UsageError

if TYPE_CHECKING:
    from evalfleet_broker.connection import Broker
    from evalfleet_ledger.database import Ledger

_import_driver = partial(import_module, "evalfleet_ledger.schema")


@contextmanager
def ledger_on(servers: Servers, *, upgrade: bool = False) -> Iterator["Ledger"]:
    """A local ledger is upgraded unasked. A fleet's is upgraded by `migrate`, once its workers are stopped."""
    from evalfleet_ledger import schema
    from evalfleet_ledger.database import Ledger

    with Ledger(servers.database_url) as ledger:
        try:
            schema.prepare(ledger, upgrade=upgrade or not os.environ.get("EVALFLEET_DATABASE_URL"))
        except LedgerUnavailable as error:
            raise UsageError(
                f"{error}\nStart that server or correct EVALFLEET_DATABASE_URL. "
                "With it and EVALFLEET_BROKER_URL unset, evalfleet runs its own servers."
            ) from None
        yield ledger


@contextmanager
def open_ledger() -> Iterator["Ledger"]:
    """The existing ledger, for commands that need no broker."""
    with (
        open_servers(broker=False, create=False, meanwhile=_import_driver) as servers,
        ledger_on(servers) as ledger,
    ):
        yield ledger


def _broker(servers: Servers, ledger: "Ledger") -> "Broker":
    from evalfleet_broker.connection import Broker

    return Broker(servers.broker_url, ledger.id)


@contextmanager
def broker_on(servers: Servers, ledger: "Ledger") -> Iterator["Broker"]:
    from evalfleet_broker.connection import BrokerUnavailable

    try:
        broker = _broker(servers, ledger)
        with broker.client() as client:
            client.ping()
    except (ValueError, TypeError):  # Their messages may quote the password.
        raise UsageError(
            "EVALFLEET_BROKER_URL is malformed. Write it as redis://:PASSWORD@HOST:6379/0."
        ) from None
    except BrokerUnavailable as error:
        raise UsageError(f"{error}\nStart that server or correct EVALFLEET_BROKER_URL.") from None
    with broker:
        yield broker


class Fleet:
    def __init__(self, servers: Servers, ledger: "Ledger", closing: ExitStack) -> None:
        self.servers, self.ledger, self._closing = servers, ledger, closing

    @cached_property
    def broker(self) -> "Broker":
        return self._closing.enter_context(_broker(self.servers, self.ledger))


@contextmanager
def open_fleet(*, create: bool = True, trust_local: bool = False) -> Iterator[Fleet]:
    """Both servers have answered. With `trust_local`, a local broker has only been seen to listen."""
    with ExitStack() as stack:
        servers = stack.enter_context(open_servers(create=create, meanwhile=_import_driver))
        fleet = Fleet(servers, stack.enter_context(ledger_on(servers)), stack)
        if not (trust_local and servers.are_local):
            fleet.broker = stack.enter_context(broker_on(servers, fleet.ledger))
        yield fleet
