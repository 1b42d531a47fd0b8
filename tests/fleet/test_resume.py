"""What a second command does with a first one's results, and what a fleet does with trouble."""

import json
import threading
import time
from contextlib import suppress

import psutil
import redis
import yaml

from evalfleet.simulator import Reply, Simulator
from evalfleet_broker.connection import Broker
from evalfleet_broker.queues import Lane, Queues
from evalfleet_ledger import queueing
from tests.fleet.support import after, attach, log_of, models, reports, start_workers
from tests.support.project import question, solve
from tests.support.waiting import wait_until


def hold_after(project, answers):
    release = threading.Event()
    project.sim.respond = lambda seen: Reply(solve(seen), hold=release if seen.count > answers else None)
    return release


def test_results_outlive_kills_an_export_midway_marks_gaps_and_a_killed_worker_is_replaced(project):
    project.write(30, model={"concurrency": 2})
    release = hold_after(project, 18)
    command = project.start("run", "eval.yaml")
    wait_until(lambda: project.sim.requests == 20)
    before = project.export()
    kept = [row for row in before if row["output"]]
    assert (len(before), len(kept)) == (30, 18)
    assert all(row["gap_reason"] and not row["scores"] for row in before if row not in kept)
    command.kill()

    resumed_at = project.sql("SELECT resumed_at FROM runs")
    command = project.start("run", "eval.yaml")
    wait_until(lambda: project.sql("SELECT resumed_at FROM runs") != resumed_at)
    command.kill()

    wait_until(lambda: project.sim.in_flight == 0)
    command = project.start("run", "eval.yaml", "--json")
    wait_until(lambda: project.sim.in_flight)
    [worker] = command.workers()
    worker.kill()
    release.set()

    assert command.wait().report["results"] == 30
    rows = project.export()
    assert all(row in rows for row in kept)
    assert {project.calls()[int(row["case_id"][1:])] for row in kept} == {1}
    assert project.sim.requests <= 30 + 3 * 2


def test_only_a_change_of_meaning_makes_new_calls(project):
    start_workers(project, 1)
    rows = [{"id": n, "question": question(n), "answer": 2 * n} for n in range(1, 5)]
    # Pinned, so that only a real difference stands in the way of carrying over.
    base = {"pinned": True, "provider": "one", "params": {"temperature": 0, "top_p": 1}}
    graders = [{"type": "exact"}]

    def run(cases, model):
        before = project.sim.requests
        if cases:
            project.write(cases, model=base | model, graders=graders)
        report = attach(project).wait().report
        return report["run"], report["reused"], project.sim.requests - before

    assert run(rows, {}) == ("sums/a@1", 0, 4)
    # If this changes, no run in any existing ledger can be resumed.
    assert project.sql("SELECT plan_digest FROM runs") == [("v1:5d403f5f046b397c4a7de4f9fc09277c",)]

    def backwards(value):
        if isinstance(value, dict):
            return {key: backwards(value[key]) for key in reversed(value)}
        return [backwards(each) for each in value] if isinstance(value, list) else value

    project.write(backwards(rows)[::-1], model=base | {"concurrency": 2}, graders=graders)
    file = project.folder / "eval.yaml"
    file.write_text(yaml.safe_dump(backwards(yaml.safe_load(file.read_text())), sort_keys=False))
    assert run(None, {})[::2] == ("sums/a@1", 0)

    assert run([row | {"question": row["question"] + " Be brief."} for row in rows], {}) == ("sums/a@2", 0, 4)
    changes = [{"model": "model-b"}, {"params": {"temperature": 1, "top_p": 1}}, {"provider": "two"}]
    for number, change in enumerate(changes, 3):
        assert run(rows, change) == (f"sums/a@{number}", 0, 4)


def test_two_commands_at_once_make_one_run_and_each_repetition_is_its_own_call(project):
    project.sim.respond = lambda seen: Reply(str(seen.count), delay_s=0.3)
    project.write(1, repetitions=4, model={"concurrency": 1})
    commands = [project.start("run", "eval.yaml", "--json") for _ in range(2)]

    assert [command.wait().report["run"] for command in commands] == ["sums/a@1"] * 2
    assert (project.count("runs"), project.sim.requests) == (1, 4)
    assert sorted(row["output"] for row in project.export()) == ["1", "2", "3", "4"]


def test_a_task_delivered_to_two_workers_and_again_during_a_long_call_is_called_once(project):
    release = hold_after(project, 0)
    project.write(1)
    command = attach(project)
    wait_until(lambda: project.count("slots WHERE state = 'queued'"))
    [(slot_id, run_id)] = project.sql("SELECT id, run_id FROM slots")
    with Broker(project.servers.broker_url, project.ledger.id) as broker:
        queues = Queues(broker)
        queues.publish(run_id, [(slot_id, Lane.UNTRIED)] * 3)
        start_workers(project, 2, "--concurrency", 1)
        wait_until(lambda: project.sim.requests)
        # Longer than a silent worker keeps its permits.
        while time.time() < project.sim.log[0].start + 8:
            queues.publish(run_id, [(slot_id, Lane.RETRY)])
            wait_until(lambda: not any(queues.depths(run_id).values()))
            time.sleep(0.5)
    release.set()

    report = command.wait().report
    assert (report["results"], report["attempts"]["total"], project.sim.requests) == (1, 1, 1)


def restart_redis(project):
    path = project.servers.broker_url.removeprefix("redis+socket://")
    with redis.Redis(unix_socket_path=path, retry=None) as client:
        before = client.info()["run_id"]
        client.shutdown(nosave=True)

        def is_back():
            project.servers.revive()
            try:
                return client.info()["run_id"] != before
            except redis.ConnectionError:
                return False

        wait_until(is_back)


def test_tasks_that_were_never_published_and_two_redis_restarts_cost_no_call(project):
    start_workers(project, 2)
    release = hold_after(project, 0)
    project.write(90, model={"concurrency": 4})
    command = attach(project)
    wait_until(lambda: project.sim.requests)
    # A planner that loses Redis after the ledger's commit leaves just this.
    [(run_id,)] = project.sql("SELECT id FROM runs")
    wait_until(
        lambda: (
            queueing.queue(project.ledger, run_id, due_max=0, untried_max=30, probe_s=0)
            or not project.count("slots WHERE state = 'untried'")
        )
    )
    project.sim.respond = after(0.05)
    release.set()
    for requests in (10, 40):
        wait_until(lambda: project.sim.requests >= requests)  # noqa: B023
        restart_redis(project)

    assert command.wait().report["results"] == 90
    assert project.calls() == dict.fromkeys(range(1, 91), 1)
    assert project.sim.peak_in_flight == 4


def test_a_worker_leaves_a_run_whose_key_it_lacks_and_shares_itself_between_the_others(project):
    [keyless] = start_workers(project, 1, "--concurrency", 4)
    holds = {"slow": threading.Event(), "quick": threading.Event()}
    project.sim.respond = lambda seen: Reply(solve(seen), hold=holds.get(seen.model))
    project.write(20, models=models(project, locked={"api_key_env": "TEAM_KEY"}, slow={}, quick={}))
    command = attach(project)

    wait_until(lambda: project.sim.requests == 4)
    assert len(log_of(project, "slow")) == 2
    holds["quick"].set()
    wait_until(lambda: project.count("results") == 20)
    wait_until(lambda: "TEAM_KEY is not set" in keyless.stderr)
    assert "sums/locked@1" in keyless.stderr
    assert not log_of(project, "locked")
    holds["slow"].set()
    start_workers(project, 1, env={"TEAM_KEY": "sk-team"})

    assert {run["attempts"]["total"] for run in reports(command).values()} == {20}
    assert project.sim.requests == 60


def peaks(command, *others):
    """The peak resident memory of a command, and of other processes while it ran."""
    processes = [psutil.Process(each.process.pid) for each in (command, *others)]
    most = [0] * len(processes)
    while command.process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            most = [max(so_far, each.memory_info().rss) for so_far, each in zip(most, processes, strict=True)]
        time.sleep(0.01)
    command.wait()
    return most


def test_memory_is_level_in_planner_worker_report_and_export(project):
    [worker] = start_workers(project, 1)
    found = []
    with Simulator(lambda seen: "word " * 4000, on_end=lambda _: None) as sim:
        for cases in (600, 2600):
            project.write(
                cases, name=f"of-{cases}", model={"base_url": sim.base_url}, graders=[{"type": "exact"}]
            )
            found.append(peaks(attach(project), worker))
            for name in ("report", "export"):
                found[-1] += peaks(command := project.start(name, f"of-{cases}"))
    assert json.loads(command.stdout.rsplit("\n", 2)[1])["output"].startswith("word word")
    # The larger run's replies come to 40 MB more.
    assert all(large - small < 30e6 for small, large in zip(*found, strict=True)), found
