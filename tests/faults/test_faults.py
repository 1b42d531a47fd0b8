import socket
from contextlib import closing
from random import Random

import psycopg
import pytest

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable
from tests.faults import faults, judge, partition
from tests.faults.cluster import open_cluster
from tests.faults.relay import Relay
from tests.support.waiting import wait_until


@pytest.fixture
def cluster(tmp_path):
    with open_cluster(tmp_path) as opened:
        yield opened


def test_every_kind_of_fault_costs_no_result_and_only_calls_in_flight(cluster):
    rng = Random(1)
    kinds = [kind for kind in faults.KINDS if "lease" not in kind and "60 s" not in kind]
    schedule = [faults.Planned(rng.uniform(0, 7), kind, lasts_s=1) for kind in kinds]
    cluster.staff(workers=3, reconcilers=2)
    verdict = faults.play(cluster, schedule, runs=1, slots_each=2500, concurrency=32)
    assert verdict.problems == []
    assert sorted(fault.kind for fault in verdict.faults) == sorted(kinds)
    assert verdict.calls == verdict.slots + sum(fault.paid_again for fault in verdict.faults)


def test_workers_in_two_namespaces_finish_through_a_short_partition(request):
    if not partition.is_possible():
        pytest.skip("needs root, `ip` and network namespaces")
    verdict = partition.play(request.getfixturevalue("cluster"), lasts_s=2)
    assert verdict.problems == []
    assert verdict.calls == verdict.slots


def test_the_judge_catches_planted_faults(cluster):
    cluster.staff(workers=1, reconcilers=1)
    cluster.submit(5, concurrency=4)
    assert cluster.finish().problems == []
    slot = min(cluster.snapshots)

    def found(*statements, keep=False):
        with cluster.connect() as db, db.transaction(force_rollback=not keep):
            db.execute("SET LOCAL session_replication_role = replica")  # Turns the ledger's guards off.
            for statement in statements:
                db.execute(statement)
            verdict = judge.judge(db, cluster.sim.log, cluster.snapshots, [], cluster.slots)
        return {problem.partition(":")[0] for problem in verdict.problems}

    changed = {"results changed", "results that are not their request's answer"}
    assert found(f"UPDATE attempts SET output = 'The answer is 0.' WHERE slot_id = {slot}") == changed
    assert found(f"UPDATE results SET scores = ARRAY[1 - scores[1]] WHERE slot_id = {slot}") == changed
    assert "requests missing from the ledger" in found(f"DELETE FROM requests WHERE slot_id = {slot}")
    assert found("UPDATE requests SET output_tokens = 0") == {"usage unlike the provider's"}
    # Make the fleet forget an answer, so that it really buys another.
    assert "results lost" in found(
        f"DELETE FROM results WHERE slot_id = {slot}",
        f"UPDATE slots SET state = 'waiting', answered = false WHERE id = {slot}",
        "UPDATE runs SET status = 'active'",
        keep=True,
    )
    wait_until(lambda: cluster.project.count("runs WHERE status = 'settled'"))
    assert found() == {"answers bought twice", "results changed"}


@pytest.mark.parametrize("committed", [False, True])
def test_a_cut_falls_on_the_intended_side_of_the_commit(servers, committed):
    listener = socket.create_server(("127.0.0.1", 0))
    with psycopg.connect(servers.database_url, autocommit=True) as db:
        db.execute("CREATE TABLE marks (n serial)")
        db.execute(
            "CREATE FUNCTION mark(int) RETURNS int AS 'INSERT INTO marks DEFAULT VALUES RETURNING n' LANGUAGE sql"
        )
        url = f"postgresql://evalfleet@127.0.0.1:{listener.getsockname()[1]}/{db.info.dbname}"
        with closing(Relay(listener, f"{db.info.host}/.s.PGSQL.5432")) as relay, Ledger(url) as ledger:
            relay.cut("mark", committed=committed)
            with pytest.raises(LedgerUnavailable):
                ledger.rows("SELECT mark(:n)", n=1)
            assert ledger.value("SELECT is_called FROM marks_n_seq")  # The routine ran either way.
            assert ledger.value("SELECT count(*) FROM marks") == committed


def test_a_statement_past_a_limit_of_postgres_is_not_taken_for_an_outage(servers):
    with Ledger(servers.database_url) as ledger, pytest.raises(psycopg.OperationalError, match="exceeds"):
        ledger.rows("SELECT array_fill(0, ARRAY[2000000000])")
