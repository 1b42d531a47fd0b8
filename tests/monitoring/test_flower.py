import json
import signal
from collections import Counter

from evalfleet.simulator import Reply
from evalfleet_broker.app import make_app
from evalfleet_broker.connection import Broker
from tests.support.project import by_case
from tests.support.waiting import wait_until


def finished_tasks(flower, count):
    def ask():
        tasks = list(json.loads(flower.ask("/api/tasks").text).values())
        return sum(task["state"] in ("SUCCESS", "FAILURE") for task in tasks) >= count and tasks

    return wait_until(ask)


def test_each_slot_is_one_task_for_workers_that_start_before_or_after_flower(project, serve):
    early = project.start("worker")
    wait_until(lambda: "is ready" in early.stderr)
    flower = serve("flower")
    project.write(100)
    project.run("--workers", 0)
    early.signal(signal.SIGTERM)
    early.wait()
    project.run("--fresh")  # Starts its own worker, which leaves as soon as the run ends.

    tasks = finished_tasks(flower, 200)
    assert sorted(task["args"] for task in tasks) == [
        f"({row.id},)" for row in project.sql("SELECT id FROM slots ORDER BY id")
    ]
    assert {(task["state"], task["result"]) for task in tasks} == {("SUCCESS", "answered")}
    assert list(Counter(task["worker"] for task in tasks).values()) == [100, 100]
    counts = json.loads(flower.ask("/workers?json=1").text)["data"]
    assert [(each["task-received"], each["task-succeeded"]) for each in counts] == [(100, 100)] * 2


def test_failures_show_in_flower_and_json_logs_and_events_end_with_flower(project, serve):
    worker = project.start("worker", "--json-logs")
    flower = serve("flower")
    project.sim.respond = by_case({2: [Reply.error(500, message="<script>boom</script>\nnext")]})
    project.write(3, retry={"max_attempts": 1})
    project.run("--workers", 0, code=3)

    [failed] = [task for task in finished_tasks(flower, 3) if task["state"] == "FAILURE"]
    assert "server_error" in failed["exception"]
    page = flower.ask(f"/task/{failed['uuid']}").text
    assert "boom" in page
    assert "<script>boom" not in page
    # Flower gives a worker one second to describe itself, and has no page for it until it has.
    wait_until(lambda: flower.ask(f"/worker/{failed['worker']}").status == 200)
    assert flower.ask(f"/api/worker/shutdown/{failed['worker']}", "POST").status == 403
    assert "Access-Control-Allow-Origin" not in flower.ask("/api/tasks").headers

    [dead] = project.sql("SELECT id, attempt_id::text FROM slots WHERE state = 'dead'")
    [line] = [line for line in map(json.loads, worker.stderr.splitlines()) if "slot_id" in line]
    assert (line["run"], line["slot_id"], line["attempt_id"]) == ("sums/a@1", dead.id, dead.attempt_id)
    assert line["message"].startswith("server_error")

    with Broker(project.servers.broker_url, project.ledger.id) as broker, broker.client() as client:
        client.client_kill_filter(_type="pubsub")  # Flower and Celery must both pick up again.
        wait_until(lambda: "Waiting for Redis" in flower.command.stderr)
        client.delete(broker.key("flower"))
        wait_until(lambda: client.exists(broker.key("flower")))
        control = make_app(broker).control
        wait_until(lambda: control.ping(timeout=0.3, limit=1))
        project.run("--workers", 0, code=3)
        assert len(finished_tasks(flower, 4)) == 4

        flower.command.kill()
        assert 0 < client.ttl(broker.key("flower")) <= 10
        client.delete(broker.key("flower"))  # As it would expire.
        # Celery's reply to this command tells whether events were on.
        wait_until(lambda: "already" not in str(control.enable_events(reply=True, limit=1) or "already"))
