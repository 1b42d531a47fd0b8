"""Limits across real workers. Each model is a route of its own, so one run of a file tries several things."""

import signal
import threading
from collections import deque
from itertools import pairwise

from benchmarks.provider_limits import busiest, concurrency_limited, rate_limited, tokens
from evalfleet.simulator import Reply
from tests.fleet.support import after, attach, log_of, models, peak, reports, start_workers
from tests.support.project import number_in, question, solve
from tests.support.waiting import wait_until


def test_four_workers_keep_to_rpm_and_tpm_and_waiting_is_not_latency(project):
    start_workers(project, 4)
    order = []

    def respond(seen):
        if seen.model == "paced":
            order.append(seen.body["user"])
        # Many big prompts could be sent before the first of them is answered.
        return Reply(solve(seen), delay_s=2 if len(seen.prompt) > 100 else 0)

    project.sim.respond = respond
    sharing = [project.model(name=name, model="paced", rpm=300, params={"user": name}) for name in "ab"]
    # At the first guess of 1,000 tokens each, the small ones would take 150 s.
    project.write(30, models=sharing + models(project, small={"tpm": 12_000}))
    # The one small prompt goes first, and teaches nothing about the rest.
    rows = [
        {"id": n, "question": question(n) + " pad" * 5000 * (n > 1), "answer": 2 * n} for n in range(1, 21)
    ]
    project.write(rows, file="big.yaml", name="big", model={"model": "big", "tpm": 1_200_000})

    for command in (attach(project), attach(project, "big.yaml")):
        assert {run["gaps"] for run in reports(command).values()} == {0}

    paced = log_of(project, "paced")
    assert len(paced) == 60
    assert busiest(paced, 10) <= 55
    assert busiest(paced, 1) <= 10
    assert 10 <= order[:30].count("a") <= 20
    # Slots waited for up to 12 s.
    assert project.sql("SELECT max(latency_ms) FROM requests")[0][0] < 6000
    for model, per_s in (("big", 20_000), ("small", 200)):
        for span_s in (1, 2):
            assert busiest(log_of(project, model), span_s, tokens) <= per_s * (span_s + 1)


def test_throttling_is_backed_off_from_uses_no_allowance_and_holds_up_no_other_route(project):
    start_workers(project, 2)
    stuck, mended = threading.Event(), threading.Event()
    responders = {
        "rate": rate_limited(50, 0.2),
        "rate-told": rate_limited(50, 0.2, 1),
        "places": concurrency_limited(10, 0.2),
        "places-told": concurrency_limited(10, 0.2, 1),
        "stuck": lambda seen: Reply(solve(seen), hold=stuck),
        "shut": lambda seen: after(0.1)(seen) if mended.is_set() else Reply.throttled(1),
    }
    project.sim.respond = lambda seen: responders[seen.model](seen)
    project.write(200, models=models(project, **{name: {} for name in responders}), retry={"max_attempts": 1})
    command = attach(project)

    wait_until(lambda: len(log_of(project, "shut")) >= 3 and len(log_of(project, "places", 200)) >= 100)
    mended.set()
    wait_until(lambda: project.count("results") == 1000 and len(log_of(project, "stuck")) >= 32, 60)
    assert len(log_of(project, "stuck")) == 32
    stuck.set()

    assert {run["results"] for run in reports(command).values()} == {200}
    for model in responders:
        assert len(log_of(project, model, 200)) == 200
        # The first 32 go together, before anything is known.
        assert len(log_of(project, model, 429)) <= 32 + 20, model
        assert peak(log_of(project, model)) <= 32
    shut = log_of(project, "shut")
    for refused, following in pairwise(shut):
        assert refused.status == 200 or following.start - refused.end >= 0.99
    assert peak(shut) >= 4  # Up again from 1.


def test_endless_throttling_and_an_endless_outage_pause_and_then_resume(project):
    start_workers(project, 1)
    faults = {"told": Reply.throttled(0.2), "untold": Reply.throttled(None), "down": Reply.error(503)}
    project.sim.respond = lambda seen: faults[seen.model]
    retry = {"max_attempts": 2, "backoff_s": 60, "give_up_after_s": 1.5}
    project.write(200, models=models(project, **{name: {"concurrency": 8} for name in faults}), retry=retry)

    command = attach(project)

    # A retry that came due before the outage was known would rightly be its slot's last.
    wait_until(
        lambda: (
            project.count("workers WHERE notes LIKE '%being probed%'")
            or project.count("runs WHERE label = 'down' AND status = 'paused'")
        )
    )
    end_backoff = "UPDATE slots SET due_at = now() WHERE state = 'waiting'"
    project.sql(end_backoff)
    for model, run in reports(command, 3).items():
        assert (run["state"], run["dead_letters"]) == ("paused", {})
        assert run["pause_reason"].startswith("outage: " if model == "down" else "throttled: ")
        assert len(log_of(project, model)) <= 45

    project.sql(end_backoff)
    project.sim.respond = solve
    assert {run["results"] for run in reports(attach(project)).values()} == {200}


def test_a_long_retry_after_pauses_and_a_worker_that_stayed_busy_forgets_it_on_resume(project):
    start_workers(project, 1)
    release = threading.Event()
    faults = {
        "other": Reply(hold=release),
        "throttled": Reply.throttled(3600),
        "down": Reply.error(503, headers={"Retry-After": "3600"}),
    }
    project.sim.respond = lambda seen: faults[seen.model] if seen.model in faults else solve(seen)
    project.write(1, file="other.yaml", name="other", models=models(project, other={}))
    other = attach(project, "other.yaml")
    wait_until(lambda: log_of(project, "other"))
    routes = models(project, throttled={}, down={})
    project.write(models=routes, retry={"give_up_after_s": 0.5})
    assert {run["state"] for run in reports(attach(project), 3).values()} == {"paused"}

    del faults["throttled"], faults["down"]
    project.write(models=routes)
    assert {run["results"] for run in reports(attach(project)).values()} == {4}
    release.set()
    other.wait()


def test_dead_letters_of_an_outage_can_be_requeued_at_once(project):
    project.sim.respond = lambda seen: Reply.error(503)
    project.write(25, retry={"max_attempts": 1})
    assert project.run(code=3)["dead_letters"] == {"server_error": 25}
    project.sim.respond = solve
    assert project.cli("requeue", "sums", "--json").report["results"] == 25


def test_an_outage_is_waited_out_or_failed_over_and_bad_cases_at_the_end_are_none(project):
    start_workers(project, 2)
    back, spare_may_go_on = threading.Event(), threading.Event()

    def respond(seen):
        if seen.model == "spare":
            return Reply(solve(seen), hold=spare_may_go_on if len(log_of(project, "spare")) > 200 else None)
        healthy = number_in(seen.prompt) <= 1495 if seen.model == "tail" else back.is_set()
        return solve(seen) if healthy else Reply.error(503)

    project.sim.respond = respond
    routes = models(project, alone={}, covered={"fallbacks": [{"model": "spare"}]}, tail={})
    project.write(1500, models=routes, retry={"backoff_s": 0.1})
    command = attach(project)

    wait_until(lambda: len(log_of(project, "spare")) > 200 and len(log_of(project, "tail", 503)) == 20)
    probed = len(log_of(project, "alone")) + 2
    wait_until(lambda: len(log_of(project, "alone")) >= probed)
    back.set()
    wait_until(lambda: len(log_of(project, "covered", 200)) >= 1200)
    spare_may_go_on.set()

    runs = reports(command, 3)
    assert [runs[name]["results"] for name in ("alone", "covered", "tail")] == [1500, 1500, 1495]
    assert (runs["tail"]["state"], runs["tail"]["dead_letters"]) == ("incomplete", {"server_error": 5})
    assert len(log_of(project, "alone", 503)) <= 100
    assert len(log_of(project, "covered", 503)) <= 100
    assert runs["covered"]["by_served_model"]["spare"]["results"] == len(log_of(project, "spare"))
    assert runs["covered"]["excluded"] == len(log_of(project, "spare"))


def test_a_budget_covers_all_the_files_runs_estimates_unknown_usage_and_can_be_raised(project):
    start_workers(project, 2)
    # A cent a call, whether billed or estimated from the output limit.
    usage = {"known": {"prompt_tokens": 5, "completion_tokens": 100}, "unknown": None}
    project.sim.respond = lambda seen: Reply(solve(seen), usage=usage[seen.model], delay_s=0.03)
    keys = {"concurrency": 4, "price": {"input": 0, "output": 100}, "params": {"max_completion_tokens": 100}}
    routes = models(project, known=keys, unknown=keys)
    project.write(100, models=routes, budget_usd=0.995)

    runs = reports(attach(project), 3)
    assert all(run["pause_reason"].startswith("budget: ") for run in runs.values())
    assert 100 <= project.sim.requests <= 100 + 8
    assert sum(run["results"] for run in runs.values()) == project.sim.requests

    project.write(100, models=routes, budget_usd=3)
    reports(attach(project))
    assert project.calls() == dict.fromkeys(range(1, 101), 2)


def test_workers_join_and_drain_within_one_concurrency_and_nothing_is_paid_again(project):
    [first] = start_workers(project, 1)
    held = deque()

    def respond(seen):
        if seen.count == 1:
            return solve(seen)
        held.append(release := threading.Event())
        return Reply(solve(seen), hold=release)

    def shared_evenly_after_an_answer():
        held.popleft().set()
        wait_until(lambda: len(held) >= 12)
        return project.count(holding) == 3

    project.sim.respond = respond
    project.write(600, model={"concurrency": 12})
    command = attach(project)
    wait_until(lambda: project.sim.requests > 12)

    start_workers(project, 2)
    holding = "(SELECT FROM slots WHERE state = 'running' GROUP BY worker_id HAVING count(*) = 4) AS even"
    wait_until(lambda: project.count("workers WHERE run_ids <> '{}'") == 3)
    wait_until(shared_evenly_after_an_answer)
    first.signal(signal.SIGTERM)
    wait_until(lambda: project.count("workers WHERE draining"))
    for _ in range(12):
        held.popleft().set()
    first.wait()
    assert project.sim.requests < 600
    wait_until(lambda: len(held) >= 12)
    project.sim.respond = after(0.005)
    for release in held:
        release.set()

    assert command.wait().report["attempts"]["total"] <= 600 + 12
    assert project.calls() == dict.fromkeys(range(1, 601), 1)
    assert project.sim.peak_in_flight == 12
