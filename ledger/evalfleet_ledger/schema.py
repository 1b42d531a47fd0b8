"""Creating and upgrading a ledger's schema."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import psycopg

from evalfleet_ledger.database import IDLE_TIMEOUT, Ledger
from evalfleet_ledger.errors import UsageError

if TYPE_CHECKING:
    from sqlalchemy import Connection

# The newest migration. A change to the routines in `sql/` needs a new one too: every upgrade installs them.
REVISION = "0001"
HERE = Path(__file__).parent
ROUTINES = ("immutability.sql", "references.sql", "attempts.sql", "planning.sql", "tuning.sql")
POSTGRES_MIN = 15


def revision(ledger: Ledger) -> str | None:
    """The ledger's format version, or None for an empty database."""
    names = set(
        ledger.column("SELECT tablename FROM pg_tables WHERE schemaname = ANY(current_schemas(false))")
    )
    # Other applications use Alembic too, and may number their revisions as we do.
    ours = names >= {"alembic_version", "ledger", "slots"}
    if not ours:
        from evalfleet_ledger.tables import metadata

        if names.isdisjoint({"alembic_version", *metadata.tables}):
            return None
    found: str = (ours and ledger.value("SELECT version_num FROM alembic_version")) or ""
    if not (found.isdigit() and len(found) == len(REVISION)):
        raise UsageError(
            f"The database at {ledger} belongs to another application. Give evalfleet a database of its own."
        )
    if found > REVISION:
        raise UsageError(f"The ledger at {ledger} was written by a newer evalfleet. Upgrade evalfleet.")
    return found


def prepare(ledger: Ledger, *, upgrade: bool) -> None:
    """Make an empty database a ledger. An older ledger is upgraded only if `upgrade` allows."""
    found = revision(ledger)
    if found == REVISION:
        return
    if found is not None and not upgrade:
        raise UsageError(
            f"The ledger at {ledger} has an older format. Stop its workers and run `evalfleet migrate`."
        )
    _migrate(ledger)


@contextmanager
def altering(ledger: Ledger) -> Iterator["Connection"]:
    """A transaction as Alembic wants it. Nothing else uses SQLAlchemy, which is slow to import."""
    from sqlalchemy import NullPool, create_engine, exc

    engine = create_engine(
        "postgresql+psycopg://",
        creator=ledger.connect,
        poolclass=NullPool,
        isolation_level="READ COMMITTED",
        use_native_hstore=False,
    )
    try:
        with engine.begin() as tx:
            tx.exec_driver_sql(IDLE_TIMEOUT)
            yield tx
    except exc.DBAPIError as error:
        assert isinstance(error.orig, psycopg.Error)
        raise ledger.explained(error.orig) from None


def _migrate(ledger: Ledger) -> None:
    from alembic import command
    from alembic.config import Config

    version, encoding = ledger.rows(
        "SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding')"
    )[0]
    if version < POSTGRES_MIN or encoding != "UTF8":
        raise UsageError(
            f"The database at {ledger} is PostgreSQL {version} in {encoding}. "
            f"Use PostgreSQL {POSTGRES_MIN} or newer, and create the database with ENCODING 'UTF8'."
        )
    with altering(ledger) as tx:
        tx.exec_driver_sql("SELECT pg_advisory_xact_lock(0, 0)")  # Several commands may start at once.
        config = Config(attributes={"connection": tx})
        config.set_main_option("script_location", str(HERE / "migrations").replace("%", "%%"))
        command.upgrade(config, "head")
        for name in ROUTINES:
            tx.exec_driver_sql((HERE / "sql" / name).read_text(), execution_options={"no_parameters": True})
        tx.exec_driver_sql("INSERT INTO ledger SELECT gen_random_uuid() WHERE NOT EXISTS (TABLE ledger)")
