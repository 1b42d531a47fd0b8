"""A report as Markdown, for a pull request.

Users' and models' text is always code. Backslashes would stop markup, but GitHub would still turn
@name into a notification and an address into a link.
"""

import re
from collections.abc import Iterator, Sequence

from evalfleet.reports import comparison_text
from evalfleet.reports.comparison import Comparison
from evalfleet.reports.report_text import filled, sections
from evalfleet.reports.summary import Summary
from evalfleet.reports.tables import Facts, Grid, Title
from evalfleet.terminal import harmless

_NAME_CHARS_MAX = 200


def markdown(summaries: Sequence[Summary], comparison: Comparison | None) -> str:
    blocks = list(_compared(comparison)) if comparison else []
    blocks += [block for summary in summaries for block in _blocks(summary)]
    return "\n\n".join(blocks) + "\n"


def _compared(found: Comparison) -> Iterator[str]:
    yield f"### A {_code(found.a.run)} against B {_code(found.b.run)}"
    if found.pairing.shared and found.scores:
        yield _table(comparison_text.of_scores(found))
    rows = comparison_text.facts(found)
    yield _facts(Facts([(label, part) for label, value in rows for part in str(value).split("\n")]))


def _blocks(summary: Summary) -> Iterator[str]:
    yield f"### {_code(summary.run)}: {summary.state}, {filled(summary)}"
    if summary.gate:
        yield f"Gate: **{summary.gate.replace('_', ' ')}**"
    for section in sections(summary):
        match section:
            case Title():
                yield f"{_code(section.name)}: {section.rest}"
            case Grid():
                yield _table(section)
            case Facts():
                yield _facts(section)


def _fence(text: str, least: int) -> str:
    return "`" * max(least, *(len(ticks) + 1 for ticks in ["", *re.findall("`+", text)]))


def _code(text: str) -> str:
    text = harmless(text, line_chars=_NAME_CHARS_MAX)
    fence, pad = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{pad}{text}{pad}{fence}" if text else ""


def _table(grid: Grid) -> str:
    rule = ["--:" if i in grid.right else "---" for i in range(len(grid.headers))]
    rows = [
        [_code(str(cell)).replace("|", r"\|") if i < grid.names else str(cell) for i, cell in enumerate(row)]
        for row in grid.rows
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [grid.headers, rule, *rows])


def _facts(facts: Facts) -> str:
    rows = [(harmless(label, line_chars=_NAME_CHARS_MAX), value) for label, value in facts.rows]
    width = max(len(label) for label, _ in rows)
    text = "\n".join(f"{label:{width}}  {harmless(str(value), line_chars=2000)}" for label, value in rows)
    fence = _fence(text, 3)
    return f"{fence}text\n{text}\n{fence}"
