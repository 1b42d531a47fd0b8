"""A run with a healthy provider goes on, whatever other runs and earlier commands have left on its routes."""

import asyncio
import signal
import threading
from types import SimpleNamespace

from evalfleet.evalfile import load
from evalfleet.simulator import Reply
from evalfleet_workers.job import Job
from tests.fleet.support import after, attach, log_of, start_workers
from tests.support.project import solve
from tests.support.waiting import wait_until


def write_agent(project, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    (project.folder / "agent.py").write_text(f"async def solve(case, ctx):\n{body}")
    return "agent.py:solve"


def route(project, model, **keys):
    return {"model": model, "base_url": project.sim.base_url} | keys


def test_neither_an_old_hold_nor_a_killed_command_s_limits_slow_the_next_run(project):
    start_workers(project, 1)
    project.sim.respond = lambda seen: Reply.throttled(3600)
    project.write(9, model={"concurrency": 1})
    stopped = attach(project)
    wait_until(lambda: project.count("slots WHERE reason = 'throttled'"))
    stopped.signal(signal.SIGINT)
    stopped.wait(130)
    wait_until(lambda: project.count("workers WHERE run_ids = '{}'"))

    release = threading.Event()
    project.sim.respond = lambda seen: Reply(solve(seen), hold=release)
    killed = attach(project)
    wait_until(lambda: project.sim.in_flight)
    killed.kill()
    project.sim.respond = lambda seen: Reply.throttled(3600)
    release.set()
    wait_until(lambda: project.count("results"))
    project.sql("UPDATE runs SET tended_at = now() - interval '1 hour'")

    project.write(9, retry={"give_up_after_s": 0.3})
    project.start("run", "eval.yaml", "--fresh", "--workers", 0).wait(3)

    release.clear()
    answered = project.sim.requests + 1
    project.sim.respond = lambda seen: Reply(solve(seen), hold=release if seen.count > answered else None)
    project.write(9)
    fresh = project.start("run", "eval.yaml", "--fresh", "--workers", 0)
    wait_until(lambda: project.sim.in_flight == 8)
    release.set()
    fresh.wait()


def test_two_commands_with_workers_of_their_own_share_the_stricter_limits(project):
    project.sim.respond = after(0.05)
    project.write(100, file="big.yaml", name="big", repetitions=1000)
    big = project.start("run", "big.yaml")
    wait_until(lambda: project.sim.requests > 32)
    project.write(model={"concurrency": 2, "rpm": 1200})
    project.start("run", "eval.yaml").wait(timeout_s=30)
    assert big.process.poll() is None


def test_agents_stuck_on_a_helper_hold_up_no_other_run_and_end_at_a_pause_though_the_plan_changed(project):
    start_workers(project, 1)
    project.sim.respond = lambda seen: Reply.throttled(3600) if seen.model == "helper" else solve(seen)
    agent = write_agent(
        project,
        "reply = await ctx.generate(case.prompt)",
        "if case.id != 'c1': await ctx.generate(case.prompt, model='helper', child='check')",
        "return reply",
    )
    stuck = {"file": "stuck.yaml", "name": "stuck", "agent": agent}
    stuck["helpers"] = {"helper": route(project, "helper")}
    project.write(50, model={"concurrency": 2}, **stuck)
    first = attach(project, "stuck.yaml")
    wait_until(lambda: len(log_of(project, "model-a")) >= 1 + 8)

    project.write(50, model={"concurrency": 2, "timeout_s": 99}, **stuck)
    second = attach(project, "stuck.yaml")
    wait_until(lambda: "Resuming" in second.stderr)
    project.write()
    attach(project).wait(timeout_s=30)

    project.cli("pause", "stuck")
    for command in (first, second):
        command.wait(3, timeout_s=30)


def test_agents_in_line_when_an_outage_begins_turn_to_the_fallback(project):
    release = threading.Event()
    project.sim.respond = lambda seen: (
        Reply.error(503, hold=release) if seen.model == "model-a" and seen.count > 1 else solve(seen)
    )
    agent = write_agent(
        project,
        "import asyncio, pathlib",
        "while case.id != 'c1' and not pathlib.Path(__file__).with_name('go').exists(): await asyncio.sleep(0.1)",
        "return await ctx.generate(case.prompt)",
    )
    project.write(130, agent=agent, model={"fallbacks": [{"model": "spare"}]})
    command = project.start("run", "eval.yaml", "--json")
    wait_until(lambda: project.count("slots WHERE state = 'running'") == 128)
    (project.folder / "go").touch()
    wait_until(lambda: project.sim.in_flight == 32)
    release.set()
    assert command.wait(timeout_s=30).report["results"] == 130


def test_the_model_s_outage_does_not_pause_a_run_that_only_grades(project):
    start_workers(project, 1)
    project.write(12)
    attach(project).wait()
    verdict = Reply('{"score": 1}', delay_s=0.1)
    project.sim.respond = lambda seen: verdict if seen.model == "judge" else Reply.error(503)
    project.write(100, file="other.yaml", name="other")
    attach(project, "other.yaml")
    wait_until(lambda: len(log_of(project, "model-a", 503)) > 20)

    judge = {"type": "judge", "model": route(project, "judge", concurrency=1), "rubric": "Is it right?"}
    project.write(12, graders=[judge], retry={"give_up_after_s": 0.3})
    assert attach(project).wait().report["results"] == 12


def test_only_time_spent_waiting_for_a_route_uses_up_a_run_s_patience(project):
    project.write(
        agent=write_agent(project, "return ''"),
        model={"fallbacks": [{"model": "spare"}]},
        helpers={"helper": route(project, "helper")},
    )
    [plan] = load(project.folder / "eval.yaml").plans
    job = Job(SimpleNamespace(plan=plan, snapshot=None, entry_limit=None))
    main, spare, helper = job.endpoints
    main.gate = SimpleNamespace(outage=False, stalled_s=0)
    for endpoint in (spare, helper):
        endpoint.gate = SimpleNamespace(outage=True, stalled_s=3600, request=lambda **_: asyncio.Future())
    assert job.count_wait(100, calls_queued=True) is None

    main.gate.outage, main.gate.stalled_s = True, 5
    assert (job.count_wait(5, calls_queued=True), spare.waited_s) == (spare, 5)
    spare.gate.stalled_s = 1  # It answered, and failed again.
    assert (job.count_wait(5, calls_queued=True), spare.waited_s) == (spare, 1)

    async def call_helper():
        asking = asyncio.create_task(job.permit(helper, first_try=True, under_way=False))
        await asyncio.sleep(0)
        assert (job.count_wait(7, calls_queued=False), helper.waited_s) == (helper, 7)
        job.halt()
        assert await asking is None

    asyncio.run(call_helper())
