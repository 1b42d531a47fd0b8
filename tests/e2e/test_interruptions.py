"""Killed commands, signals and a lost broker."""

import signal
import threading

import pytest
import redis

from evalfleet.local import open_servers
from evalfleet.simulator import Reply
from tests.support.project import number_in, solve
from tests.support.waiting import wait_until


def hold_after(project, answers):
    """Answer this many more requests, and keep later ones in flight until the event is set."""
    release, last = threading.Event(), project.sim.requests + answers
    project.sim.respond = lambda seen: Reply(solve(seen), hold=release if seen.count > last else None)
    return release


def test_three_kills_cost_only_the_calls_in_flight(project, monkeypatch):
    for name in project.servers.env:
        del project.env[name]
    project.env["EVALFLEET_HOME"] = home = str(project.folder / "home")
    monkeypatch.setenv("EVALFLEET_HOME", home)
    project.write(40, model={"concurrency": 4})
    kept, killed = set(), []
    try:
        for done in (6, 12, 18):
            hold_after(project, 6)
            command = project.start("run", "eval.yaml")
            wait_until(lambda: project.sim.requests == done + len(killed) + 4)  # noqa: B023
            # Only for as long as the command has them open, so that the next finds them abandoned.
            with open_servers() as own:
                project.servers = own
                rows = set(project.sql("SELECT r::text FROM results r"))
            killed += [number_in(each.prompt) for each in project.sim.log if each.end is None]
            command.kill()
            wait_until(lambda: project.sim.in_flight == 0)
            assert len(rows) == done
            assert kept <= rows
            kept = rows

        project.sim.respond = solve
        report = project.run()
    finally:
        command.kill()
        project.cli("down")

    assert (report["results"], report["scores"]["number"]["mean"], len(killed)) == (40, 1, 12)
    assert project.calls() == {n: 1 + killed.count(n) for n in range(1, 41)}
    assert (report["usage"]["requests"], report["usage"]["requests_usage_unknown"]) == (52, 12)
    with open_servers() as project.servers:
        assert kept <= set(project.sql("SELECT r::text FROM results r"))
        recorded = {row.id for row in project.sql("SELECT id::text FROM requests")}
    assert recorded == {each.request_id for each in project.sim.log}


def test_redis_restarts_while_a_worker_is_partly_busy(project):
    project.write(30, model={"concurrency": 8})
    release = threading.Event()
    project.sim.respond = lambda seen: Reply(
        solve(seen), hold=release if seen.count in (2, 3) else None, delay_s=0.3
    )
    command = project.start("run", "eval.yaml", "--json")
    wait_until(lambda: project.sim.requests >= 9)
    [worker] = command.workers()

    with redis.Redis(
        unix_socket_path=project.servers.broker_url.removeprefix("redis+socket://"), retry=None
    ) as broker:
        before = broker.info()["run_id"]
        broker.shutdown(nosave=True)

        def is_back():
            project.servers.revive()
            try:
                return broker.info()["run_id"] != before
            except redis.ConnectionError:
                return False

        wait_until(is_back)

    wait_until(lambda: project.count("results") == 28)
    assert command.workers() == [worker]
    release.set()
    assert command.wait().report["results"] == 30
    assert project.calls() == dict.fromkeys(range(1, 31), 1)
    assert "Traceback" not in command.stderr


@pytest.mark.parametrize(("signals", "results", "paid_again"), [(1, 5, 0), (2, 2, 3)])
def test_ctrl_c_stores_the_calls_in_flight_and_a_second_abandons_them(project, signals, results, paid_again):
    project.write(10, model={"concurrency": 3}, retry={"max_attempts": 1})
    release = hold_after(project, 2)
    command = project.start("run", "eval.yaml", "--json")
    wait_until(lambda: project.sim.requests == 5)
    command.signal(signal.SIGINT)
    wait_until(lambda: "Ctrl-C again" in command.stderr)
    if signals == 2:
        command.signal(signal.SIGINT)
    else:
        release.set()

    report = command.wait(130).report
    assert (report["results"], report["dead_letters"], project.sim.requests) == (results, {}, 5)
    assert project.count("slots WHERE state = 'running'") == 0

    project.sim.respond = solve
    assert project.run()["results"] == 10
    assert project.sim.requests == 10 + paid_again


def test_a_ledger_that_refuses_every_answer_pauses_the_run_after_one_call(project):
    project.sql(
        "ALTER TABLE attempts ADD CONSTRAINT refuses CHECK (outcome IS NULL OR outcome = 'worker_lost')"
    )
    project.write(50)
    report = project.run(code=3)
    assert "the ledger refused a write" in report["pause_reason"]
    assert project.sim.requests == 1


def test_a_ledger_that_refuses_only_bills_pauses_the_run_too(project):
    project.sql("ALTER TABLE requests ADD CONSTRAINT refuses CHECK (status IS NULL)")
    project.write(200, model={"concurrency": 4})
    assert "refuses every request's bill" in project.run(code=3)["pause_reason"]
    assert 20 <= project.sim.requests < 30
