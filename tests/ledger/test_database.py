import psycopg
import pytest

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable, UsageError


def test_parameters_are_found_outside_literals_casts_and_comments(empty):
    [row] = empty.rows(
        """SELECT :a::int + :a AS twice, ' :b 100%' AS text, -- it's :c
            (ARRAY[1, 2, 3])[2:3] AS tail, :d AS twice, count(*)""",
        a=2,
        d="x",
        unused=object(),
    )
    assert row == (4, " :b 100%", [2, 3], "x", 1)
    assert (row.twice, row.count) == (4, 1)


def test_transaction_is_undone_by_an_error_and_leaves_no_state(empty):
    empty.rows("CREATE TABLE marks (n int)")
    settings = "SELECT pg_backend_pid(), current_setting('idle_in_transaction_session_timeout')"
    before = empty.rows(settings)
    with pytest.raises(psycopg.DataError), empty.transaction() as tx:
        tx.rows("INSERT INTO marks VALUES (1)")
        tx.rows("SELECT 1 / 0")
    for n in range(10):
        with empty.transaction() as tx:
            tx.rows("INSERT INTO marks VALUES (:n)", n=n)
    assert empty.value("SELECT count(*) FROM marks") == 10
    assert empty.rows(settings) == before
    assert not empty.rows("TABLE pg_prepared_statements")


@pytest.mark.parametrize(("rows", "sizes"), [(0, []), (4, [2, 2]), (5, [2, 2, 1])])
def test_batches(empty, rows, sizes):
    with empty.snapshot() as tx:
        assert [len(batch) for batch in tx.batches("SELECT generate_series(1, :n::int)", 2, n=rows)] == sizes


def test_one_lost_connection_renews_them_all(empty):
    with empty.snapshot() as a, empty.snapshot() as b:
        pids = [tx.value("SELECT pg_backend_pid()") for tx in (a, b)]
    with empty.connect() as other:
        for pid in pids:
            other.execute(f"SELECT pg_terminate_backend({pid}, 10000)")
    with pytest.raises(LedgerUnavailable):
        empty.value("SELECT 1")
    assert empty.value("SELECT 1") == 1


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
def test_each_usual_scheme_is_taken(scheme):
    assert str(Ledger(f"{scheme}://me@127.0.0.1:9/db")) == "127.0.0.1:9/db"


@pytest.mark.parametrize("password", ["hush", "hu/sh", "hu?sh#", "hu%40sh", "hu:sh%"])
def test_password_is_never_shown(password):
    assert str(Ledger(f"postgresql://me:{password}@127.0.0.1:9/db?sslmode=require")) == "127.0.0.1:9/db"


@pytest.mark.parametrize(
    "rest", ["me:a@hush@db/x", "me:a@hush/b@db/x", "me:hush/x", "db/x?hush=1", "[hush/x"]
)
def test_malformed_url_is_refused_without_quoting_it(rest):
    with pytest.raises(UsageError, match="EVALFLEET_DATABASE_URL") as refusal:
        Ledger(f"postgresql://{rest}")
    assert "hush" not in str(refusal.value)


def test_an_option_may_hold_an_equals_sign(servers):
    with Ledger(f"{servers.database_url}&options=-csearch_path=mine") as ledger:
        assert ledger.value("SHOW search_path") == "mine"
