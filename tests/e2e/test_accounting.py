"""What each kind of reply comes to, and what it costs. The provider's log is the judge."""

import json

import pytest
import redis

from evalfleet.simulator import Reply
from evalfleet_ledger.outcomes import Usage
from tests.support.project import by_case, number_in, question, solve
from tests.support.waiting import AMPLE_S


def test_timeouts_are_gaps_and_only_they_are_called_after_healing(project):
    wrong, hanging = range(10, 16), range(16, 21)
    project.sim.respond = by_case({n: ["It is 1."] for n in wrong} | {n: [Reply.hang()] for n in hanging})
    project.write(20, model={"timeout_s": AMPLE_S}, retry={"max_attempts": 1})

    report = project.run(code=3)
    score = report["scores"]["number"]
    assert (score["mean"], score["n"], report["coverage"]) == (0.6, 15, 0.75)
    assert score["bounds"] == pytest.approx([0.45, 0.7])
    assert report["dead_letters"] == {"timeout": 5}

    project.sim.respond = solve
    assert project.run()["scores"]["number"]["mean"] == pytest.approx(0.7)
    assert project.calls() == {n: 1 + (n in hanging) for n in range(1, 21)}


def test_nothing_scored_is_no_score(project):
    project.sim.respond = lambda seen: Reply.error(500)
    project.write(2, retry={"max_attempts": 2, "backoff_s": 0.02})
    text = project.cli("run", "eval.yaml", code=3).stdout
    assert "no score" in text.lower()
    assert project.calls() == {1: 2, 2: 2}


def test_odd_replies_are_each_settled_once(project):
    odd = {5: "ok\0go", 6: "x\ud83ey"}
    bodies = {
        n: json.dumps(
            {
                "model": "model-a",
                "choices": [{"message": {"content": text}, "finish_reason": "stop"}],
                text: 1,
            }
        )
        for n, text in odd.items()
    }
    not_answers = [{"choices": []}, {"error": {"code": 502}}, "<html>busy</html>"]
    error = json.dumps({"error": {"message": "ok\0go x\ud83ey"}})
    project.sim.respond = by_case(
        {
            2: [*map(Reply.raw, not_answers), solve],
            3: [Reply.truncated(None, usage=Usage(10, 256))],
            4: [Reply.filtered()],
            7: [Reply.raw(error, 500), solve],
            8: [Reply("16", usage=Usage(2000, 400, cached_tokens=1500, reasoning_tokens=300))],
        }
        | {n: [Reply.raw(body)] for n, body in bodies.items()}
    )
    project.write(
        [{"id": f"c{n}", "question": question(n), "answer": 2 * n, "k\0\ud83e": "v"} for n in range(1, 9)],
        model={"price": {"input": 2, "cached_input": 0.5, "output": 8}, "fallbacks": [{"model": "spare"}]},
    )

    report = project.run()
    assert project.calls("model-a") == {1: 1, 2: 4, 3: 1, 4: 1, 5: 1, 6: 1, 7: 2, 8: 1}
    assert not project.calls("spare")
    assert (report["results"], report["truncated"], report["refused"]) == (8, 1, 1)
    assert sum(report["attempts"]["failed"].values()) == 4

    results = {row["case_id"]: row for row in project.export()}
    requests = {row["request_id"]: row for row in project.export("requests")}
    assert requests.keys() == {each.request_id for each in project.sim.log}
    sent = {n: [requests[r.request_id] for r in project.sim.log if r.prompt == question(n)] for n in range(9)}
    assert [row["attempt_id"] == results["c2"]["attempt_id"] for row in sent[2]] == [False] * 3 + [True]
    assert (results["c3"]["finish"], results["c3"]["output_tokens"]) == ("truncated", 256)
    for n, text in odd.items():
        assert (results[f"c{n}"]["output"], sent[n][0]["reply"]) == (text, bodies[n])
    assert sent[7][0]["reply"] == error
    assert results["c1"]["fields"]["k\0\ud83e"] == "v"
    assert results["c8"]["input_tokens"] + results["c8"]["output_tokens"] == 2400
    assert results["c8"]["cost_usd"] == pytest.approx(0.00495)


def test_each_models_trouble_stays_its_own(project):
    def respond(seen):
        first = number_in(seen.prompt) == 1
        if seen.model == "drips" and first:
            return Reply.drip(1)
        if seen.model == "throttled" and first and seen.repeat == 1:
            return Reply.throttled(4)
        if seen.model == "broke":
            return Reply.error(429, "insufficient_quota", "You exceeded your current quota.")
        if seen.model == "alpha" and first:
            return Reply.error(503)
        return Reply("It is 0.", usage=Usage(1000, 100)) if seen.model == "beta" else solve(seen)

    project.sim.respond = respond
    extra = {
        "drips": {"timeout_s": 3},
        "throttled": {},
        "broke": {},
        "alpha": {"fallbacks": [{"model": "beta", "price": {"input": 3, "output": 15}}]},
    }
    models = [project.model(name=name, model=name, **keys) for name, keys in extra.items()]
    project.write(2, models=models, retry={"max_attempts": 1})
    drips, throttled, broke, alpha = project.cli("run", "eval.yaml", "--json", code=3).json["runs"]

    assert (drips["dead_letters"], drips["usage"]["requests_usage_unknown"]) == ({"timeout": 1}, 1)
    [dripped] = project.sql("SELECT latency_ms FROM requests WHERE outcome = 'timeout'")
    assert 2900 <= dripped.latency_ms < 6000

    turned_away, *later = [each for each in project.sim.log if each.model == "throttled"]
    assert (throttled["state"], len(later)) == ("complete", 2)
    assert min(each.start for each in later) >= turned_away.start + 4

    assert (broke["state"], project.calls("broke").total()) == ("paused", 1)
    assert "quota" in broke["pause_reason"]

    assert (project.calls("alpha"), project.calls("beta")) == ({1: 1, 2: 1}, {1: 1})
    assert (alpha["scores"]["number"]["mean"], alpha["scores"]["number"]["n"]) == (1, 1)
    assert alpha["by_served_model"]["beta"]["results"] == alpha["attribution"]["mismatch"] == 1
    assert alpha["usage"]["by_served_model"]["beta"]["cost_usd"] == pytest.approx(0.0045)


def test_failed_attempts_stay_on_the_bill_and_only_requeue_retries_a_too_long_case(project):
    too_long = Reply.error(400, "context_length_exceeded", "This model's maximum context length is 8 tokens.")
    project.sim.respond = by_case(
        {
            1: [Reply.error(500, usage=Usage(50, 20)), Reply("2", usage=Usage(80, 30))],
            2: [too_long, Reply("4", usage=Usage(1, 1))],
        }
    )
    project.write(2, retry={"max_attempts": 1})
    assert project.run(code=3)["dead_letters"] == {"server_error": 1, "too_long": 1}

    project.write(2)
    report = project.run(code=3)
    assert report["usage"]["by_role"]["main"]["total_tokens"] == 180
    assert (report["dead_letters"], project.calls()) == ({"too_long": 1}, {1: 2, 2: 1})

    assert project.cli("requeue", "sums", "--json").report["results"] == 2
    assert project.calls() == {1: 2, 2: 2}


@pytest.mark.parametrize(
    ("truncated", "refused", "mean", "n"),
    [("grade", "fail", 2 / 3, 3), ("fail", "exclude", 1 / 2, 2), ("exclude", "grade", 1, 2)],
)
def test_outcome_policies(project, truncated, refused, mean, n):
    project.sim.respond = by_case(
        {2: [Reply.truncated("The answer is 4.")], 3: [Reply("The answer is 6.", finish="content_filter")]}
    )
    project.write(3, outcomes={"truncated": truncated, "refused": refused})
    report = project.run()
    assert (report["scores"]["number"]["mean"], report["scores"]["number"]["n"]) == (pytest.approx(mean), n)
    assert (report["truncated"], report["refused"], report["excluded"]) == (1, 1, 3 - n)
    assert project.sim.requests == 3


def test_a_hanging_grader_never_buys_the_answer_again(project):
    output = "a" * 60 + "! The answer is 4."
    project.sim.respond = by_case({2: [output]})
    graders = [{"type": "number"}, {"type": "regex", "pattern": "(a|aa)+$", "timeout_s": 0.2}]
    project.write(3, graders=graders, retry={"max_attempts": 2, "backoff_s": 0.02})
    for _ in range(2):
        report = project.run(code=3)
        assert (report["results"], report["ungraded"], report["dead_letters"]) == (2, 1, {"ungraded": 1})
        assert (report["scores"]["number"]["n"], report["scores"]["regex"]["n"]) == (3, 2)
        assert project.calls() == {1: 1, 2: 1, 3: 1}
    assert project.sql("SELECT count(*) FROM attempts WHERE output = %s", output) == [(1,)]


def test_a_bad_key_costs_one_call_and_no_secret_is_kept(project):
    bad, good, password = "sk-bad0123456789abcdefghijkl", "sk-good123456789abcdefghijkl", "pw9f8e7d6c5b4a"

    def respond(seen):
        given = seen.headers["authorization"]
        return (
            solve(seen) if good in given else Reply.error(401, "invalid_api_key", f"Incorrect key: {given}")
        )

    project.sim.respond = respond
    project.write(10, model={"api_key_env": "MY_KEY"})
    project.env["EVALFLEET_DATABASE_URL"] += f"&password={password}"
    broker = redis.Redis(unix_socket_path=project.servers.broker_url.removeprefix("redis+socket://"))
    with broker, broker.monitor() as monitor:
        report = project.run(code=3, env={"MY_KEY": bad})
        assert (report["state"], project.sim.requests) == ("paused", 1)
        assert "Incorrect key" in report["pause_reason"]
        tables = project.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        dump = " UNION ALL ".join(f"SELECT t::text FROM {name} t" for (name,) in tables)
        paused = project.sql(dump)

        assert project.run(env={"MY_KEY": good})["results"] == 10
        assert project.sim.requests == 11
        broker.echo("the-end")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO the-end"))

    assert "[redacted]" in str(project.export("requests"))
    project.export("attempts")
    project.export("results")
    printed = [path.read_text() for path in (project.folder / ".logs").iterdir()]
    for kept in map(str, [paused, project.sql(dump), commands, printed]):
        assert len(kept) > 1000
        for secret in (bad, good, password):
            assert secret not in kept
            assert secret.encode().hex() not in kept
