"""Why slots have no result, and what to do about it."""

import shlex
from collections.abc import Iterator, Sequence

from msgspec import Struct

from evalfleet.reports import layout
from evalfleet.reports.layout import command, counted, line, moment, styled
from evalfleet.reports.report_text import print_next_step
from evalfleet.terminal import harmless
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.outcomes import CASE_FATAL
from evalfleet_ledger.reading.gaps import GapGroup, groups
from evalfleet_ledger.reading.snapshot import snapshot_of
from evalfleet_ledger.runs import State

STATES = {
    "untried": "still to be tried",
    "queued": "queued",
    "running": "claimed by a worker",
    "waiting": "waiting for a retry",
    "dead": "no longer being tried",
}


class Gaps(Struct, frozen=True, kw_only=True):
    run: str
    state: State
    pause_reason: str | None
    repetitions: int
    slots: int
    gaps: int
    dead_letters: dict[str, int]
    groups: list[GapGroup]


def read_gaps(ledger: Ledger, run_id: int) -> Gaps:
    with snapshot_of(ledger, run_id) as view:
        run, found = view.run, groups(view)
    return Gaps(
        run=run.name,
        state=run.state,
        pause_reason=run.pause_reason,
        repetitions=run.plan.repetitions,
        slots=run.slots,
        gaps=sum(group.slots for group in found),
        dead_letters={str(group.reason): group.slots for group in found if group.state == "dead"},
        groups=found,
    )


def print_gaps(runs: Sequence[Gaps]) -> None:
    for i, run in enumerate(runs):
        if i:
            line()
        layout.heading(run.run, run.state, f"{counted(run.gaps, 'gap')} in {counted(run.slots, 'slot')}")
        if run.pause_reason:
            line("  Paused: ", styled(run.pause_reason, "red"))
        for group in run.groups:
            line()
            title = styled(group.reason or group.state, "bold")
            line("  ", title, f"  {counted(group.slots, 'slot')}, {STATES[group.state]}")
            layout.facts(_facts(run, group))
            if group.reason:
                line("  $ ", command("show", run.run, group.examples[0].case_id))
        print_next_step(run.run, run.state, run.gaps, sum(run.dead_letters.values()))


def _facts(run: Gaps, group: GapGroup) -> Iterator[tuple[str, str]]:
    for detail in group.details:
        yield f"{detail.slots:,} ×", harmless(detail.detail, line_chars=400)
    examples = [
        shlex.quote(example.case_id) + (f" (rep {example.rep})" if run.repetitions > 1 else "")
        for example in group.examples
    ]
    more = group.slots - len(examples)
    yield "Cases", ", ".join(examples) + (f" and {more:,} more" if more else "")
    if group.first_retry_at and group.last_retry_at:
        first, last = moment(group.first_retry_at), moment(group.last_retry_at)
        yield "Due", first if first == last else f"{first} to {last}"
    if group.answered:
        yield "Kept", f"{counted(group.answered, 'output')}; only grading is left"
    if group.reason in CASE_FATAL:
        yield "Note", "These will fail again unless the case or the model changes."
