"""Whole runs that go well, and what the user sees meanwhile."""

import json
import os
import pty
import re
import subprocess
import sys
import threading
from contextlib import suppress

from evalfleet.simulator import Reply
from evalfleet.simulator.replies import replay
from tests.support.project import by_case, solve
from tests.support.waiting import wait_until

FIGURES = r"3/4 done  0 gaps  [\d.]+/s  \$[\d.]+  \d+:\d\d:\d\d left"


def test_replayed_gsm8k_gives_the_published_score(project, shared_data):
    path = shared_data / "gsm8k" / "replay.jsonl"
    project.sim.respond = replay(path)
    project.write(dataset={"path": str(path), "id": "id"}, prompt="{{ prompt }}", target="{{ target }}")
    for _ in range(2):
        score = project.run()["scores"]["number"]
        assert (round(score["mean"] * 1319), score["n"], project.sim.requests) == (742, 1319, 1319)


def test_each_model_gets_a_run_and_running_again_makes_no_request(project):
    project.sim.respond = lambda seen: solve(seen) if seen.model == "model-a" else "It is 2."
    project.write(4, repetitions=2, models=[project.model(), project.model(name="b", model="model-b")])
    for _ in range(2):
        command = project.cli("run", "eval.yaml", "--json")
        means = {run["run"]: run["scores"]["number"]["mean"] for run in command.json["runs"]}
        assert means == {"sums/a@1": 1, "sums/b@1": 0.25}
        assert project.calls("model-a") == project.calls("model-b") == dict.fromkeys(range(1, 5), 2)
    assert "Nothing is left to call" in command.stderr


def hold_the_last_case(project):
    release = threading.Event()
    project.sim.respond = by_case({1: [Reply("2", delay_s=0.3)], 4: [Reply("8", hold=release)]})
    project.write(4, model={"price": {"input": 100, "output": 100}})
    return release


def test_progress_without_a_terminal_is_plain_lines(project):
    release = hold_the_last_case(project)
    command = project.start("run", "eval.yaml", "--json")
    wait_until(lambda: re.search(f"(?m)^sums/a@1  {FIGURES}$", command.stderr))
    release.set()
    assert command.wait().report["results"] == 4
    assert "\x1b" not in command.stderr


def test_progress_on_a_terminal_is_redrawn_and_leaves_stdout_alone(project):
    release = hold_the_last_case(project)
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def read():
        with suppress(OSError):  # Nothing new, or the command has ended.
            shown.extend(os.read(screen, 1 << 16))
        return shown.decode(errors="replace")

    with subprocess.Popen(
        [sys.executable, "-m", "evalfleet", "run", "eval.yaml", "--json"],
        cwd=project.folder,
        env=project.env | {"TERM": "xterm"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=terminal,
    ) as process:
        try:
            wait_until(lambda: re.search(FIGURES, read()))
            release.set()
            wait_until(lambda: read() and process.poll() is not None)
            text = read()
        finally:
            process.kill()
            os.close(terminal)
            os.close(screen)
        assert (process.returncode, json.load(process.stdout)["runs"][0]["results"]) == (0, 4)
    assert "\x1b[2K" in text  # A line was erased.
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l")  # The cursor is back.


def test_slow_imports_stay_off_the_path_to_the_first_request():
    stages = """
import sys
import evalfleet.api.running, evalfleet.evalfile
assert not {"psycopg", "redis", "click"} & sys.modules.keys()
import evalfleet.running.launch, evalfleet.running.reach
assert not {"redis", "rich"} & sys.modules.keys()
import evalfleet.running.attach, evalfleet.reports
assert not {"celery", "aiohttp"} & sys.modules.keys()
import evalfleet.running.worker_process
assert not {"sqlalchemy", "alembic"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", stages], check=True)
