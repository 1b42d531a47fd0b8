import pytest

from evalfleet_ledger import schema
from evalfleet_ledger.database import Ledger


@pytest.fixture
def ledger(servers):
    with Ledger(servers.database_url) as opened:
        schema.prepare(opened, upgrade=False)
        yield opened


@pytest.fixture
def printed(capsys, monkeypatch):
    """What has been printed, with single spaces."""
    from evalfleet.terminal import console

    monkeypatch.setenv("COLUMNS", "200")
    console.cache_clear()
    yield lambda: " ".join(capsys.readouterr().out.split())
    console.cache_clear()
