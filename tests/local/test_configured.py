import subprocess
import sys

import pytest

from evalfleet.connect import open_fleet
from evalfleet.local import Servers, down, open_servers, up
from evalfleet_ledger.errors import UsageError

DATABASE, BROKER = "EVALFLEET_DATABASE_URL", "EVALFLEET_BROKER_URL"


@pytest.fixture(autouse=True)
def nothing_is_created(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert list(tmp_path.iterdir()) == []


def test_configured_urls_are_used(monkeypatch):
    monkeypatch.setenv(DATABASE, "postgresql://u@127.0.0.1/db")
    monkeypatch.setenv(BROKER, "rediss://127.0.0.1/0")
    with open_servers(create=False) as servers:
        servers.revive()
        assert servers.env == {DATABASE: "postgresql://u@127.0.0.1/db", BROKER: "rediss://127.0.0.1/0"}
    with pytest.raises(UsageError, match=f"{DATABASE} is set"):
        up()


def test_database_alone_is_enough_without_a_broker(monkeypatch):
    monkeypatch.setenv(DATABASE, "postgresql://127.0.0.1/db")
    with open_servers(broker=False) as servers:
        assert servers == Servers("postgresql://127.0.0.1/db", "")


@pytest.mark.parametrize(
    ("database", "broker", "message"),
    [
        ("postgresql://127.0.0.1/db", "", f"{BROKER} is not"),
        ("", "redis://127.0.0.1", f"{DATABASE} is not"),
        ("mysql://u:secret@127.0.0.1/db", "redis://127.0.0.1", f"{DATABASE} is not a PostgreSQL URL"),
        ("postgresql://127.0.0.1/db", "amqp://u:secret@127.0.0.1", f"{BROKER} must look like"),
    ],
)
def test_bad_settings_are_refused(monkeypatch, database, broker, message):
    monkeypatch.setenv(DATABASE, database)
    monkeypatch.setenv(BROKER, broker)
    with pytest.raises(UsageError, match=message) as caught, open_fleet():
        pass
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:secret@db/0",
        "postgresql://u:se@cr/et@db/x",
        "postgresql://db/x?password=secret&a=b",
        "u:secret@db/x",
    ],
)
def test_repr_hides_passwords(url):
    shown = repr(Servers(url, url))
    assert "***" in shown and "db/" in shown and "cr" not in shown


def test_reading_creates_no_ledger():
    with pytest.raises(UsageError, match=r"no runs here.*EVALFLEET_HOME"), open_servers(create=False):
        pass
    assert down()


def test_import_is_light():
    heavy = "{'sqlalchemy', 'psycopg', 'redis', 'rattler', 'psutil', 'asyncio'}"
    code = f"import sys, evalfleet.local; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
