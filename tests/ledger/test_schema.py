import subprocess
import sys

import pytest
from alembic.script import ScriptDirectory

from evalfleet_ledger import schema
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.tables import metadata
from tests.support.waiting import wait_until

SHAPE = """
    WITH t AS (SELECT * FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname !~ '^alembic')
    SELECT concat_ws(' ', relname, relpersistence, attname, format_type(atttypid, atttypmod), attnotnull,
                     attidentity, attgenerated, pg_get_expr(adbin, adrelid))
    FROM t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND relkind = 'r'
    LEFT JOIN pg_attrdef ON adrelid = t.oid AND adnum = attnum
    UNION SELECT concat_ws(' ', relname, conname, pg_get_constraintdef(c.oid))
    FROM t JOIN pg_constraint c ON conrelid = t.oid
    UNION SELECT pg_get_indexdef(oid) FROM t WHERE relkind = 'i'"""

MIGRATE = """
import sys
from evalfleet_ledger import database, schema
ledger = database.Ledger(sys.argv[1])
schema.prepare(ledger, upgrade=False)
print(ledger.id)"""


def test_migrations_give_the_tables_as_declared(ledger):
    migrated = set(ledger.column(SHAPE))
    ledger.rows("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    with schema.altering(ledger) as tx:
        metadata.create_all(tx)
    assert migrated == set(ledger.column(SHAPE))
    assert any("pause_has_reason CHECK" in line for line in migrated)


def test_revision_is_the_head():
    assert ScriptDirectory(str(schema.HERE / "migrations")).get_heads() == [schema.REVISION]


def test_two_migrations_at_once_make_one_ledger(empty, servers):
    with empty.transaction() as tx:
        tx.rows("SELECT pg_advisory_xact_lock(0, 0)")
        command = [sys.executable, "-c", MIGRATE, servers.database_url]
        both = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
        wait_until(lambda: empty.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == 2)
    printed = [process.communicate()[0].strip() for process in both]
    assert printed == empty.column("SELECT id::text FROM ledger") * 2


def test_newer_ledger_is_refused(ledger):
    ledger.rows("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UsageError, match="newer evalfleet"):
        schema.prepare(ledger, upgrade=True)


def test_older_ledger_needs_migrate(ledger):
    ledger.rows("UPDATE alembic_version SET version_num = '0000'")
    with pytest.raises(UsageError, match="evalfleet migrate"):
        schema.prepare(ledger, upgrade=False)


@pytest.mark.parametrize(
    "theirs",
    [
        "CREATE TABLE alembic_version AS SELECT 'ae1027a6acf' AS version_num",
        f"CREATE TABLE alembic_version AS SELECT '{schema.REVISION}' AS version_num",
        "CREATE TABLE alembic_version (version_num text)",
        "CREATE TABLE results (id int)",
    ],
)
def test_another_applications_database_is_refused(empty, theirs):
    empty.rows(theirs)
    with pytest.raises(UsageError, match="another application"):
        schema.prepare(empty, upgrade=True)


def test_unrelated_table_is_no_obstacle(empty):
    empty.rows("CREATE TABLE spatial_ref_sys (id int)")
    schema.prepare(empty, upgrade=False)
    assert schema.revision(empty) == schema.REVISION
