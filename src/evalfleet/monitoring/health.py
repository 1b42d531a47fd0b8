"""Checks for a container's or a supervisor's probe. Each returns what is wrong, or None."""

import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from evalfleet_ledger.errors import LedgerUnavailable, UsageError


def of_fleet(*, worker: bool, reconciler: bool) -> str | None:
    from evalfleet.connect import open_fleet
    from evalfleet_broker import presence
    from evalfleet_broker.connection import BrokerUnavailable
    from evalfleet_ledger.leases import live_workers

    host = socket.gethostname()
    try:
        with open_fleet(create=False) as fleet:
            if worker and not any(each.name.endswith(f"@{host}") for each in live_workers(fleet.ledger)):
                return f"No worker on {host} is renewing its lease."
            if reconciler and not presence.is_running(fleet.broker, "reconciler"):
                return "No reconciler is running."
    except (UsageError, LedgerUnavailable, BrokerUnavailable) as error:
        return str(error)
    return None


def of_server(port: int) -> str | None:
    from evalfleet.monitoring.serving import authorization

    header = authorization()
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/healthcheck", headers={"Authorization": header} if header else {})
            status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        return f"Port {port} does not answer: {error}"
    return None if status == 200 else f"Port {port} answers with status {status}."
