"""What `plan` prints."""

from collections.abc import Iterator

from evalfleet.reports import layout
from evalfleet.reports.layout import Cell, counted, dollars, line, styled, tally
from evalfleet.running.preview import Preview, RunPreview

_SHOWN_CHARS = 2000


def print_preview(found: Preview) -> None:
    case = found.first_case
    line(styled(f"The first of {counted(found.cases, 'case')}: ", "bold"), case.id)
    shown = [(message["role"], str(message["content"])) for message in case.messages]
    shown += [("target", target) for target in case.targets]
    layout.facts(
        (name, text if len(text) < _SHOWN_CHARS else text[:_SHOWN_CHARS] + "…") for name, text in shown
    )
    for run in found.runs:
        line()
        line(styled(run.run, "bold"), f"  {run.action}  {counted(run.slots, 'slot')}")
        layout.facts(_facts(run))
    line()
    line("Nothing was called, and no run was made.")


def _facts(run: RunPreview) -> Iterator[tuple[str, Cell]]:
    if run.changes:
        yield "Changed", f"since {run.earlier_run}: {'; '.join(run.changes)}"
    if run.stop:
        yield "Would stop", styled(run.stop, "red")
        return
    yield "To call", f"{run.to_call:,}"
    if run.kept:
        yield "To keep", tally(run.kept_by_basis)
    for basis, reasons in run.reasons.items():
        yield f"Why {basis}", "; ".join(reasons)
    if run.to_regrade:
        yield "To regrade", f"{run.to_regrade:,}"
    yield "Estimate", f"{dollars(run.estimated_cost_usd)} ({run.estimate_basis})"
