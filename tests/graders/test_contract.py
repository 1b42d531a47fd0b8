import asyncio
import sys
import threading
import time
from random import Random

import pytest

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer, Finish, GraderFailure
from evalfleet_workers.graders import Grader
from tests.graders.support import case, grade, grader

RUNAWAY = "(a|aa)+$"


@pytest.mark.parametrize(
    ("type_name", "options", "message"),
    [
        ("numbr", {}, "Did you mean 'number'"),
        ("number", {"tolerence": 1}, "Did you mean 'tolerance'"),
        ("number", {"tolerance": -1}, ">= 0.0 - at `tolerance`"),
        ("number", {"tolerance": float("nan")}, "`tolerance`"),
        ("number", {"tolerance": float("inf")}, "`tolerance`"),
        ("exact", {"timeout_s": 0}, "`timeout_s`"),
        ("exact", {"ignore_case": "maybe"}, "`ignore_case`"),
        ("python", {"function": "check"}, "file.py:name"),
        ("json", {"fields": []}, "`fields`"),
        ("regex", {}, "It needs `pattern`"),
        ("regex", {"pattern": "(a"}, "not a valid regular expression"),
        ("regex", {"pattern": "\bA\b"}, "single quotes"),
    ],
)
def test_bad_options_name_the_remedy(type_name, options, message):
    with pytest.raises(UsageError, match=message):
        grader(type_name, **options)


def test_a_short_reply_is_graded_at_once():
    assert grader("number").quick(case("5"), Answer("It is 5.")).score == 1


@pytest.mark.parametrize("type_name", ["exact", "contains", "regex", "number", "json"])
def test_a_huge_reply_is_left_to_slow(type_name):
    built = grader(type_name, **({"pattern": r"\d+"} if type_name == "regex" else {}))
    answer = Answer("<think>" + "Is it 4? " * 500_000 + "</think>5")
    assert built.quick(case("5"), answer) is None
    assert asyncio.run(built.slow(case("5"), answer)).score == 1


def test_runaway_patterns_fail_alone_and_leave_the_loop_running():
    runaway, patient = (grader("regex", pattern=RUNAWAY, timeout_s=limit_s) for limit_s in (0.3, 60))
    answer = Answer("a" * 80 + "b")
    assert runaway.quick(case("a"), answer) is None

    async def main():
        jobs = asyncio.gather(
            *(runaway.slow(case("a"), answer) for _ in range(8)), patient.slow(case("a"), Answer("a"))
        )
        turns = 0
        while not jobs.done():
            await asyncio.sleep(0)
            turns += 1
        return turns, jobs.result()

    turns, (*failures, sound) = asyncio.run(main())
    assert failures == [GraderFailure("Grading did not end within timeout_s (0.3 s).")] * 8
    assert sound.score == 1
    assert turns > 100


class Calling(Grader):
    def __init__(self, function, timeout_s):
        super().__init__(Grader.Options(timeout_s=timeout_s))
        self._function = function

    def grade(self, case, answer, limit_s):
        return self._function()

    def ask(self):
        return self.slow(case("5"), Answer("5"))


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def test_a_grader_that_sleeps_or_raises_is_a_failure(release):
    assert "timeout_s" in asyncio.run(Calling(release.wait, 0.1).ask()).detail
    assert "ZeroDivisionError" in asyncio.run(Calling(lambda: 1 / 0, 60).ask()).detail


def test_the_wait_for_a_thread_is_not_timed(release):
    async def main():
        await asyncio.gather(
            *(Calling(release.wait, 0.01).ask() for _ in range(4))
        )  # They keep every thread.
        sound = asyncio.create_task(Calling(lambda: "graded", 60).ask())
        await asyncio.sleep(0.01)
        asyncio.get_running_loop().time = lambda: time.monotonic() + 3600
        await asyncio.sleep(0.01)
        assert not sound.done()
        release.set()
        return await sound

    assert asyncio.run(main()) == "graded"


def test_another_package_adds_a_type(tmp_path, monkeypatch):
    (tmp_path / "extra_graders.py").write_text(
        "from evalfleet_workers.graders import Grade, IsolatedGrader\n"
        "class Short(IsolatedGrader):\n"
        "    def grade(self, case, answer, limit_s):\n"
        "        return Grade(float(len(answer.text) < 3))\n"
    )
    (info := tmp_path / "extra-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[evalfleet.graders]\nshort = extra_graders:Short\nexact = absent:X\nlost = absent:X\nodd = os:getcwd"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert asyncio.run(grader("short").slow(case(""), Answer("ab"))).score == 1
    assert grade(grader("exact"), "a", "a").score == 1
    for name, message in {
        "shrot": "mean 'short'",
        "lost": "Cannot load the grader type 'lost' from absent:X",
        "odd": "not a subclass",
    }.items():
        with pytest.raises(UsageError, match=message):
            grader(name)
    del sys.modules["extra_graders"]


PIECES = [
    *[
        *'ABIab[]"_|√π。',
        "option ",
        "is correct",
        "\nA. ",
        "\nB. ",
        "Wait, no ",
        "答案是",
        "respuesta ",
        " and ",
    ],
    *["\nQuestion: ", "\nAnswer: ", "Human:", ". Q:", "<|im_end|>", "$7k"],
    *["```json\n", "\n```\n", '{"a":', "\\(", "\\)", "\\[", "\\]", "\\text{", "sqrt(", "I choose "],
    *"0123456789.,-−+*/=^%$(){}:!?\n \\eİ²½٣\x00\ud800",
    *["\\boxed{", "\\frac", "answer is ", "Answer:", "####", "\nA:", " or ", "<think>", "</think>", "**"],
    *[
        "<answer>",
        "So ",
        "Check: ",
        "two ",
        "hundred ",
        " million",
        "10^",
        "e999",
        "9" * 700,
        "\n\n",
        "minus ",
    ],
]


def test_no_reply_or_target_crashes_a_grader():
    rng = Random(1)
    graders = [grader("exact"), grader("contains"), grader("number"), grader("number", tolerance=0.1)]
    graders += [grader("choice"), grader("json")]
    math = grader("math")
    for _ in range(2000):
        reply = "".join(rng.choices(PIECES, k=rng.randrange(25)))
        target = "".join(rng.choices(PIECES, k=rng.randrange(4)))
        assert math.check_target(target) != ""
        math.quick(case([target, "1"], reply), Answer(reply))  # The rest is sympy's, in a process of its own.
        for built in graders:
            assert built.check_target(target) != ""
            result = grade(built, [target, "1"], reply, prompt=reply, finish=rng.choice(list(Finish)))
            assert result.score in (0, 1) and result.why
            assert not (result.no_answer and (result.score or result.extracted))


def test_a_model_that_repeats_itself_does_not_hang_a_grader():
    """Work that grew with the square of the length would run into the suite's time limit."""
    rng = Random(2)
    graders = [grader(name) for name in ("number", "choice", "json")]
    for unit in [*PIECES, *("".join(rng.choices(PIECES, k=3)) for _ in range(20))]:
        reply = rng.choice(["", "The answer is ", "\\boxed{"]) + unit * (30_000 // len(unit))
        assert all(grade(built, "1", reply, prompt=reply).why for built in graders)
        grader("math").quick(case("1"), Answer(reply))
