"""What each way of ending an agent's attempt comes to."""

import signal
import threading

from evalfleet.simulator import Reply
from tests.support.project import number_in, solve
from tests.support.waiting import wait_until

KEY = "sk-agent-0123456789abcdef0123"

AGENT = """
    import os, pathlib, time
    from evalfleet import ProviderError

    def add(a: int, b: int) -> int:
        '''Add two numbers.'''
        if a < 0:
            raise ValueError("no negatives; my key is " + os.environ["A_KEY"])
        return a + b

    async def solve(case, ctx):
        assert not list(ctx.scratch.iterdir())
        (ctx.scratch / "note").touch()

        async def consult(topic: str) -> str:
            return (await ctx.generate(f"Look at {case.id[1:]} please", child="consult")).text

        if case.id == "c5":
            raise KeyError(os.environ["A_KEY"])
        if case.id == "c7":
            await ctx.generate(case.prompt)
            while True:
                pass
        if case.id == "c8":
            try:
                await ctx.generate("Look at 8 please")
            except ProviderError:
                pass
        if case.id == "c10":
            return None
        return await ctx.generate(case.prompt, tools=[add, consult], skills=["care"])
"""


def converse(seen):
    n, results = number_in(seen.prompt), [m for m in seen.messages if m["role"] == "tool"]
    if seen.prompt.startswith("Look"):
        return Reply.error(500)
    if n == 1:
        return (
            f"The answer is {results[0]['content']}." if results else Reply.calls(("add", {"a": 1, "b": 1}))
        )
    if n == 2:
        bad = [("add", {"a": -1, "b": 1}), ("add", "{not json"), ("add", {"a": "x"}), ("subtract", {})]
        return " | ".join(m["content"] for m in results) if results else Reply.calls(*bad)
    if n == 3:  # The second step fails once and is throttled once.
        return [Reply.calls(("add", {"a": 3, "b": 3})), Reply.error(500), Reply.throttled(), "6"][
            seen.repeat - 1
        ]
    if n == 4:
        return Reply.calls(("add", {"a": 1, "b": 1}), text="So far 8.")
    if n == 6:
        return Reply.calls(("consult", {"topic": "sums"}))
    if n == 9:
        return Reply.calls(
            ("add", {"a": 9, "b": 9}), usage={"prompt_tokens": 9000, "completion_tokens": 2000}
        )
    return Reply.truncated("It is 2") if n == 11 else solve(seen)


def test_tools_limits_crashes_and_failures(project, write):
    write("agent.py", AGENT)
    write("care.md", "Check your sums.\n")
    seen = []
    project.sim.respond = lambda each: seen.append(each) or converse(each)
    agent = {"function": "agent.py:solve", "skills": {"care": "care.md"}}
    project.write(
        11,
        system="Be kind.",
        agent=agent | {"max_turns": 3, "max_tokens": 10_000, "timeout_s": 6},
        model={"api_key_env": "A_KEY"},
        retry={"max_attempts": 2, "backoff_s": 0.01},
    )
    env = {"A_KEY": KEY}
    report = project.run(code=3, env=env)
    assert (report["limited"], report["truncated"]) == (3, 1)
    assert report["dead_letters"] == {"crash": 2, "server_error": 1}
    assert report["attempts"]["total"] == 11
    assert project.calls() == {1: 2, 2: 2, 3: 4, 4: 3, 6: 3, 7: 1, 8: 3, 9: 1, 11: 1}
    first = next(each for each in seen if each.tools)
    assert (first.tools, first.system) == (["add", "consult"], "Be kind.\n\nCheck your sums.")

    ended = dict(enumerate(project.sql("SELECT outcome, output, detail FROM attempts ORDER BY slot_id"), 1))
    assert ended[1].output == "The answer is 2."
    raised, broken, mistyped, unknown = ended[2].output.split(" | ")
    assert raised == "ValueError: no negatives; my key is [redacted]"
    assert "Invalid arguments" in broken and "$.a" in mistyped and "The tools are: add, consult" in unknown
    assert ended[4] == ("limited", "So far 8.", "The agent reached its max_turns of 3.")
    assert ended[7] == ("limited", "The answer is 14.", "The agent reached its timeout_s of 6.")
    assert "max_tokens" in ended[9].detail
    assert 'agent.py", line' in ended[5].detail and ended[5].detail.endswith("KeyError: '[redacted]'")
    assert "Return its answer as text" in ended[10].detail
    # The failure that the agent caught is still on record.
    assert project.count("requests WHERE slot_id = 1000000080001 AND outcome = 'server_error'") == 2
    assert ended[8].outcome == "answered"
    project.cli("audit", "sums", env=env)


BLOCKING = """
    import pathlib, time

    async def solve(case, ctx):
        await ctx.generate(case.prompt, purpose="entry")
        while case.id == "c2" and not pathlib.Path(__file__).with_name("go").exists():
            time.sleep(0.01)
        return await ctx.generate(case.prompt)
"""


def test_a_blocked_agent_stalls_no_other_and_a_signal_lets_it_finish(project, write):
    write("agent.py", BLOCKING)
    project.write(12, agent="agent.py:solve", model={"concurrency": 1})
    command = project.start("run", "eval.yaml", "--json")
    wait_until(lambda: project.count("results") == 11)
    command.signal(signal.SIGINT)
    wait_until(
        lambda: project.count("runs WHERE status = 'stopped'") and project.count("workers WHERE draining")
    )
    write("go", "")
    assert command.wait(130).report["results"] == 12
    assert set(project.calls().values()) == {2}


def test_an_agent_cannot_catch_a_pause_and_one_that_always_crashes_pauses_the_run(project, write):
    write(
        "agent.py",
        """
        async def solve(case, ctx):
            try:
                return await ctx.generate(case.prompt)
            except BaseException:
                return "0"

        async def broken(case, ctx):
            return (await ctx.generate(case.prompt)).txet
        """,
    )
    project.sim.respond = lambda _: Reply.error(401, "invalid_api_key")
    project.write(200, agent="agent.py:solve")
    report = project.run(code=3)
    assert (report["results"], project.sim.requests, report["pause_reason"][:4]) == (0, 1, "auth")

    project.sim.respond = solve
    project.write(200, agent="agent.py:broken", model={"concurrency": 2})
    assert "no attribute 'txet'" in project.run(code=3)["pause_reason"]
    assert project.sim.requests < 40


def test_a_killed_attempt_starts_over_with_the_same_slot_key(project, write):
    write(
        "agent.py",
        """
        async def solve(case, ctx):
            return await ctx.generate(f"{case.prompt} {ctx.slot_key} {ctx.scratch}")
        """,
    )
    never = threading.Event()
    project.sim.respond = lambda seen: Reply(solve(seen), hold=never if seen.count == 1 else None)
    project.write(1, agent="agent.py:solve")
    command = project.start("run", "eval.yaml", env={"TMPDIR": str(project.folder)})
    wait_until(lambda: project.sim.requests)
    command.workers()[0].kill()
    command.wait()
    (key, scratch), (key_again, new_scratch) = (each.prompt.split()[-2:] for each in project.sim.log)
    assert key == key_again and scratch != new_scratch
