"""A report as a file: `report -o FILE`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from evalfleet.connect import open_ledger
from evalfleet.reports.comparison import compare
from evalfleet.reports.files import by_extension, drafting
from evalfleet.reports.markdown import markdown
from evalfleet.reports.summary import Summary
from evalfleet_ledger import runs
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.runs import Run


def _markdown(summaries: Sequence[Summary], ledger: Ledger | None) -> str:
    if len(summaries) != 2:
        return markdown(summaries, None)
    with nullcontext(ledger) if ledger else open_ledger() as opened:
        a, b = _runs_of(opened, summaries)
        return markdown(summaries, compare(opened, a.id, b.id))


def _runs_of(ledger: Ledger, summaries: Sequence[Summary]) -> list[Run]:
    found = [runs.named(ledger, summary.run)[0] for summary in summaries]
    for run, summary in zip(found, summaries, strict=True):
        if run.created_at != summary.created_at:
            raise UsageError(
                f"The ledger at {ledger} has another run named {run.name}. Read the report again."
            )
    return found


def _html(summaries: Sequence[Summary], ledger: Ledger | None) -> str:
    from evalfleet.viewer.report import html

    with nullcontext(ledger) if ledger else open_ledger() as opened:
        return html(opened, _runs_of(opened, summaries), summaries)


FORMATS: dict[str, Callable[[Sequence[Summary], Ledger | None], str]] = {
    ".md": _markdown,
    ".html": _html,
}


def write_report(summaries: Sequence[Summary], path: Path, ledger: Ledger | None = None) -> None:
    """Comparisons, plots and transcripts are read from `ledger`, by default that of the environment."""
    render = by_extension(path, FORMATS)
    with drafting(path) as draft:
        draft.write_text(render(summaries, ledger), encoding="utf-8")
