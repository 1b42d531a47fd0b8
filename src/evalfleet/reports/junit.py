"""Gates as JUnit XML, which CI systems show beside their tests."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from evalfleet.reports.layout import percent
from evalfleet.reports.summary import Summary
from evalfleet.reports.verdicts import reaches
from evalfleet.terminal import harmless
from evalfleet_ledger.errors import UsageError


def _text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", harmless(text))  # XML allows neither.


def _suite(summary: Summary) -> Element:
    """A failure is a score below its gate. An error is a score that cannot be judged."""
    suite = Element("testsuite", name=_text(summary.run))

    def case(name: str, said: str, problem: str | None) -> None:
        element = SubElement(
            suite, "testcase", classname=_text(f"{summary.eval}.{summary.model}"), name=_text(name)
        )
        if problem:
            SubElement(element, problem, message=_text(said))
        SubElement(element, "system-out").text = _text(said)

    filled = (
        f"{summary.results:,} of {summary.slots:,} slots have results. {summary.pause_reason or ''}".strip()
    )
    case("complete", filled, "error" if summary.gaps or summary.pause_reason else None)
    undecided = summary.gate in ("incomplete", "unverified")
    for name, score in summary.scores.items():
        mean = "No score" if score.mean is None else percent(score.mean)
        said = f"{mean} over {score.n:,} of {summary.slots:,} slots"
        problem = None
        if (lowest := summary.gate_thresholds.get(name)) is not None:
            said += f"; needs {lowest * 100:g}%; gate {summary.gate}; compatibility {summary.compatibility}"
            problem = "error" if undecided else None if reaches(score.mean, lowest) else "failure"
        case(name, said, problem)
    suite.set("tests", str(len(suite)))
    for kind in ("failure", "error"):
        suite.set(f"{kind}s", str(len(suite.findall(f"*/{kind}"))))
    return suite


def write_junit(summaries: Sequence[Summary], path: Path) -> None:
    root = Element("testsuites", name="evalfleet")
    root.extend([_suite(summary) for summary in summaries])
    indent(root)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give --junit another file.") from None
