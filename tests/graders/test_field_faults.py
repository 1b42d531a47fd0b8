"""Faults of grading that users of other tools report."""

import pytest

from tests.graders.support import grade, grader
from tests.support.project import by_case
from tests.support.waiting import AMPLE_S

NUMERIC = ["number", "math"]
CORRECTED = r"\boxed{\frac{4}{9}} but I missed a case, so \boxed{\frac{5}{9}}"
ROWS = [
    (NUMERIC, "4250", "She keeps $4,250.00.", "correct"),
    (NUMERIC, "4250", "That leaves 4250 bolts, all told.", "correct"),
    (NUMERIC, "4250", "We get (4250)!", "correct"),
    (NUMERIC, "8", "Result: 128", "incorrect"),
    (NUMERIC, "-14", "14", "incorrect"),
    (NUMERIC, "2.5", "12.5", "incorrect"),
    (["choice"], "D", "**Answer:** D", "correct"),
    (["choice"], "D", "Answer: $D$", "correct"),
    (["choice"], "D", "Answer: (**D**).", "correct"),
    (["choice"], "D", r"\boxed{\text{D}}", "correct"),
    (["choice"], "F", "Answer: Depends on the units.\nAnswer: F", "correct"),
    (["choice"], "F", "The answer is F, though I nearly chose a different one.", "correct"),
    (["choice"], "I", "Answer: I cannot tell.", "no answer"),
    (NUMERIC, r"\frac{5}{9}", CORRECTED, "correct"),
    (NUMERIC, r"\frac{5}{9}", r"\boxed{\frac{5}{", "no answer"),
    (NUMERIC, "61", "<think>Maybe 61.</think>It is 58.", "incorrect"),
    (NUMERIC, "61", "<think>Could be 61, checking", "no answer"),
    (NUMERIC, "61", "trying 58</think>61", "correct"),
]


@pytest.mark.parametrize(("types", "target", "reply", "outcome"), ROWS)
def test_reading(types, target, reply, outcome):
    for name in types:
        result = grade(grader(name), target, reply)
        assert (result.score, result.no_answer) == (outcome == "correct", outcome == "no answer"), name
        assert bool(result.extracted) != result.no_answer


def test_the_worker_goes_on_after_graders_that_hang(project):
    (project.folder / "user.py").write_text(
        "import time\n"
        "def check(case, output, word):\n"
        "    print('not data')\n"
        "    time.sleep(600 * (word in output))\n"
        "    return case.target in output\n"
    )
    backtracks = "a" * 80 + "b"
    project.sim.respond = by_case(
        {
            1: [r"\boxed{7^{7^{7^{7}}}}"],
            2: [f"{backtracks} The answer is 4."],
            3: ["I sleep. The answer is 6."],
            4: [f'```json\n"{backtracks}"\n```\nThe answer is 8.'],
        }
    )
    graders = [
        {"type": "math", "timeout_s": AMPLE_S + 2},
        {"type": "regex", "pattern": r"(?:a|aa)+$|(\d+)", "timeout_s": 0.5},
        {"type": "python", "function": "user.py:check", "args": {"word": "sleep"}, "timeout_s": AMPLE_S},
        {"type": "json", "schema": {"pattern": "^(a|aa)+$"}, "timeout_s": AMPLE_S},
    ]
    project.write(8, graders=graders, retry={"max_attempts": 1})
    report = project.run("--workers", 1, code=3)
    assert (report["results"], report["ungraded"]) == (4, 4)
    assert (report["scores"]["math"]["mean"], report["scores"]["python"]["mean"]) == (1, pytest.approx(6 / 7))
    failures = project.sql("SELECT why FROM grades WHERE score IS NULL")
    assert [("timeout_s" in row.why) for row in failures] == [True] * 5
    assert set(project.calls().values()) == {1}
