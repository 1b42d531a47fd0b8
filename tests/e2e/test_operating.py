"""The operator's commands."""

import subprocess
import threading

import pytest

from evalfleet.simulator import Reply
from tests.support.project import by_case, solve
from tests.support.waiting import wait_until

TOO_LONG = Reply.error(400, "context_length_exceeded")


def status(project):
    return project.cli("status", "--json").json


def start_reconciler(project, *options):
    reconciler = project.start("reconcile", *options)
    wait_until(lambda: "Reconciling" in reconciler.stderr)
    return reconciler


def test_requeue_selects_by_reason_and_time_and_a_dry_run_changes_nothing(project):
    project.write(5, retry={"max_attempts": 1})
    project.sim.respond = by_case({2: [Reply.error(500)], 3: [Reply.error(500)], 4: [TOO_LONG]})
    project.run(code=3)
    project.sql("UPDATE slots SET due_at = due_at - interval '3 hours' WHERE mod(id / 10000, 100) = 2")
    project.sim.respond = solve

    [preview] = project.cli("requeue", "sums", "--dry-run", "--json").json["runs"]
    assert preview["by_reason"] == {"server_error": 2, "too_long": 1}
    assert project.sim.requests == 5

    report = project.cli(
        "requeue", "sums", "--reason", "server_error", "--since", "1h", "--json", code=3
    ).report
    assert report["dead_letters"] == {"server_error": 1, "too_long": 1}
    assert project.calls() == {1: 1, 2: 1, 3: 2, 4: 1, 5: 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--reason", "timeot"], "Did you mean 'timeout'?"), (["--since", "yesterday"], "neither a duration")],
)
def test_requeue_refuses_a_bad_selection(project, options, message):
    assert message in project.cli("requeue", "sums", *options, code=2).stderr


def test_a_detached_run_says_what_it_lacks_and_the_fleet_gives_dead_letters_bounded_rounds(project):
    project.write(4, retry={"max_attempts": 1, "backoff_max_s": 0.001})
    project.sim.respond = by_case({2: [Reply.error(503), "4"], 3: [Reply.error(503)], 4: [TOO_LONG]})
    assert "evalfleet reconcile" in project.cli("run", "eval.yaml", "--detach", code=2).stderr
    assert project.count("runs") == 0

    start_reconciler(project, "--dead-letters")
    assert project.cli("run", "eval.yaml", "--detach").stdout == "sums/a@1\n"
    [run] = wait_until(lambda: [run for run in status(project)["runs"] if run["queue_depth"]])
    assert run["queue_depth"] == 1
    assert "No able worker" in run["why_not_moving"]

    project.start("worker")
    wait_until(lambda: project.count("slots WHERE state = 'dead' AND rounds = 3"))
    wait_until(lambda: project.count("runs WHERE status = 'settled'"))
    assert project.calls() == {1: 1, 2: 2, 3: 4, 4: 1}
    found = status(project)
    assert "Only dead letters" in found["runs"][0]["why_not_moving"]
    assert (len(found["workers"]), found["reconciler"]) == (1, True)


def test_pause_lets_calls_finish_and_cancel_is_for_good(project):
    release = threading.Event()
    project.write(12, model={"concurrency": 2})
    project.sim.respond = lambda seen: Reply(solve(seen), hold=release if seen.count > 1 else None)
    command = project.start("run", "eval.yaml", "--json")
    wait_until(lambda: project.sim.requests == 3)
    assert "being filled" in project.cli("delete", "sums", "--yes", code=2).stderr

    project.cli("pause", "sums")
    release.set()
    report = command.wait(3).report
    assert (report["state"], report["results"], project.sim.requests) == ("paused", 3, 3)

    project.cli("cancel", "sums")
    assert "cancelled for good" in project.cli("requeue", "sums", code=2).stderr
    assert project.run("--fresh")["run"] == "sums/a@2"


def test_delete_asks_first_and_removes_only_that_run(project):
    project.write(3)
    project.run()
    project.run("--fresh")
    assert "--yes" in project.cli("delete", "sums/a@1", code=2).stderr

    project.cli("delete", "sums/a@1", "--yes")
    tables = ("slots", "results", "attempts", "requests", "grades", "cases")
    assert [project.count(table) for table in tables] == [3] * 6
    project.cli("delete", "sums", "--yes")
    assert [project.count(table) for table in (*tables, "runs", "tallies", "case_sets")] == [0] * 9


def test_reconcile_once_says_what_it_repaired(project):
    project.write(3)
    project.sim.respond = lambda seen: solve(seen) if seen.count == 1 else Reply.hang()
    command = project.start("run", "eval.yaml")
    wait_until(lambda: project.sim.requests == 3)
    command.kill()
    project.sql("UPDATE workers SET seen_at = now() - interval '1 minute'")
    project.sql("UPDATE uptime SET since = since - interval '1 minute'")

    repaired = wait_until(lambda: project.cli("reconcile", "--once", "--json").json["repaired"])
    assert repaired == {"workers_lost": 1, "slots_of_lost_workers": 2, "tasks_published": 2}
    assert project.cli("reconcile", "--once").stdout == "Nothing needed repair.\n"


def test_a_ledger_restored_from_a_dump_keeps_its_results_and_goes_on(project, tmp_path):
    project.write(3, retry={"max_attempts": 1})
    project.sim.respond = by_case({2: [Reply.error(500), "4"]})
    project.run(code=3)
    [(folder,)] = project.sql("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    url, dump = project.servers.database_url, tmp_path / "ledger.dump"
    subprocess.run([f"{folder}/pg_dump", "--format", "custom", "--file", dump, url], check=True)
    project.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    subprocess.run([f"{folder}/pg_restore", "--no-owner", "--dbname", url, dump], check=True)

    assert project.run()["results"] == 3
    assert project.calls() == {1: 1, 2: 2, 3: 1}
    project.cli("audit", "sums")
