"""Who is connected to the ledger's server."""

from evalfleet_ledger.database import Ledger

_OTHERS = "SELECT 1 FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"


def any_other(ledger: Ledger) -> bool:
    """Whether the server has a connection besides the one that asks."""
    return bool(ledger.column(_OTHERS))
