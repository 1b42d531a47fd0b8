"""The `python` grader, and through it the pool of child processes."""

import asyncio
import subprocess
import sys

import psutil
import pytest
import uvloop

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer, Grade, GraderFailure
from evalfleet_workers import sources
from evalfleet_workers.graders.pool import PROCESSES_MAX
from tests.graders.support import case, grader
from tests.support.waiting import AMPLE_S, wait_until

# Each reply is the expression that the function returns.
USER = """
import asyncio, os, pathlib, signal, subprocess, sys, time
from evalfleet_workers.graders import Grade
print("importing")
crowd = asyncio.Barrier(20)

def check(case, output, bonus=0):
    print("grading")
    return eval(output)

async def wait(case, output):
    result = eval(output)
    return await result if asyncio.iscoroutine(result) else result

async def meet():
    await crowd.wait()
    return True

def stick(path):
    helper = subprocess.Popen(["sleep", "600"])
    pathlib.Path(path).write_text(f"{os.getpid()} {helper.pid}")
    return 7 ** 7 ** 7 ** 7
"""


def prepared(folder, name="check", source=USER, **options):
    (folder / "user.py").write_text(source)
    built = grader("python", function=f"user.py:{name}", **options)
    built.prepare(str(folder), sources.Files(str(folder)).scan(built.files))
    return built


def grade_all(built, replies):
    async def main():
        return await asyncio.gather(*(built.slow(case("t"), Answer(reply)) for reply in replies))

    return uvloop.run(main())


def stuck_processes(path):
    return [int(pid) for pid in wait_until(lambda: path.exists() and path.read_text()).split()]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_what_a_function_may_return(tmp_path, capfd):
    built = prepared(tmp_path, args={"bonus": 0.25})
    scores = {"True": 1, "0": 0, "bonus": 0.25, "case.target == 't'": 1, "__import__('numpy').True_": 1}
    grades = {
        "Grade(0.5, 7, 'close\\ud800')": Grade(0.5, "7", "close\ud800"),
        "Grade(0, why='blank', no_answer=True)": Grade(0, None, "blank", True),
    }
    failures = {
        "None": "gave the score None",
        "'1'": "gave the score '1'",
        "float('nan')": "gave the score nan",
        "12": "gave the score 12",
        "Grade(-1)": "gave the score -1",
        "Grade(1, no_answer=True)": "No answer scores 0",
        "1 / 0": 'user.py", line 9, in check',
        "sys.exit(1)": "SystemExit",
        "input()": "EOFError",
        "os._exit(3)": "exited with code 3",
        "os.kill(os.getpid(), signal.SIGSEGV)": "signal 11",
    }
    replies = [*failures, *scores, *grades]
    got = dict(zip(replies, grade_all(built, replies), strict=True))
    assert {reply: got[reply].score for reply in scores} == scores
    assert {reply: got[reply] for reply in grades} == grades
    for reply, detail in failures.items():
        assert detail in got[reply].detail
    printed = capfd.readouterr()
    assert not printed.out and "grading" in printed.err


def test_processes_stay_warm_and_end_with_the_loop(tmp_path):
    pids = {int(each.extracted) for each in grade_all(prepared(tmp_path), ["Grade(1, os.getpid())"] * 50)}
    assert len(pids) <= PROCESSES_MAX
    assert not any(map(psutil.pid_exists, pids))


def test_hangs_are_killed_and_neither_queueing_nor_importing_counts(tmp_path):
    # Slow in the process that replaces the stuck ones.
    slow_import = f"time.sleep({AMPLE_S + 0.1} * os.path.exists({str(tmp_path / 'pids')!r}))"
    built = prepared(tmp_path, source=f"{USER}\n{slow_import}", timeout_s=AMPLE_S)
    hangs = [f"stick({str(tmp_path / 'pids')!r})", *["time.sleep(600)"] * (PROCESSES_MAX - 1)]
    *failures, sound = grade_all(built, [*hangs, "1"])
    assert failures == [GraderFailure(f"Grading did not end within timeout_s ({AMPLE_S} s).")] * len(hangs)
    assert sound.score == 1
    wait_until(lambda: all(map(gone, stuck_processes(tmp_path / "pids"))))


def test_quick_calls_go_in_batches_where_each_fails_alone_and_none_is_made_twice(tmp_path):
    log = tmp_path / "log"
    faults = {150: "time.sleep(600)", 170: "os._exit(3)"}
    replies = [
        f"print({n}, file=open({str(log)!r}, 'a'), flush=True) or {faults.get(n, f'Grade(1, {n})')}"
        for n in range(300)
    ]
    got = dict(enumerate(grade_all(prepared(tmp_path, timeout_s=AMPLE_S), replies)))
    assert "timeout_s" in got.pop(150).detail and "exited with code 3" in got.pop(170).detail
    assert all(grade.extracted == str(n) for n, grade in got.items())
    assert sorted(map(int, log.read_text().split())) == list(range(300))


def test_a_call_that_cannot_be_sent_fails_alone(tmp_path):
    built = prepared(tmp_path)

    async def main():
        answers = Answer("1"), Answer("1", native=lambda: None), Answer("1")
        return await asyncio.gather(*(built.slow(case("t"), answer) for answer in answers))

    assert list(map(type, uvloop.run(main()))) == [Grade, GraderFailure, Grade]


def test_async_calls_overlap(tmp_path):
    *met, left = grade_all(prepared(tmp_path, "wait"), [*["meet()"] * 20, "sys.exit(1)"])
    assert [each.score for each in met] == [1] * 20
    assert "SystemExit" in left.detail


@pytest.mark.parametrize("fault", ["asyncio.sleep(600)", "time.sleep(600)", "os._exit(1)"])
def test_a_faulty_async_call_fails_alone(tmp_path, fault):
    sound = "asyncio.sleep(0.01, True)"
    first, failure, last = grade_all(prepared(tmp_path, "wait", timeout_s=AMPLE_S), [sound, fault, sound])
    assert (first.score, type(failure), last.score) == (1, GraderFailure, 1)


def test_a_stuck_process_ends_when_its_worker_is_killed(tmp_path):
    script = """
import pathlib, sys
from tests.graders.test_python import grade_all, prepared
grade_all(prepared(pathlib.Path(sys.argv[1]), timeout_s=600), [f"stick('{sys.argv[1]}/pids')"])
"""
    with subprocess.Popen([sys.executable, "-c", script, tmp_path]) as worker:
        try:
            pids = stuck_processes(tmp_path / "pids")
        finally:
            worker.kill()
    wait_until(lambda: all(map(gone, pids)))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("def chek(case, output): ...", {}, "Did you mean 'chek'"),
        ("import absent_package", {}, "No module named 'absent_package'"),
        ("import os; os._exit(4)", {}, "exited with code 4 while loading"),
        ("def check(case, output): ...", {"args": {"k": 1}}, r"called with \(case, output, k=\.\.\.\)"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, source, options, message):
    with pytest.raises(UsageError, match=message):
        prepared(tmp_path, source=source, **options)


def test_a_changed_file_never_grades(tmp_path):
    built = prepared(tmp_path)
    planned = sources.Files(str(tmp_path)).scan(built.files)
    (tmp_path / "user.py").write_text("def check(case, output): return 1")
    assert "user.py changed" in grade_all(built, ["0"])[0].detail
    with pytest.raises(sources.Changed):
        built.prepare(str(tmp_path), planned)
