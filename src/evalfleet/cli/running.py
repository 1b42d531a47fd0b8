"""Commands that plan and spend."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import evalfleet
from evalfleet.cli.options import AsJson, Junit, RunName
from evalfleet.running.options import WORKERS_MAX
from evalfleet.terminal import harmless, print_json

EvalFile = Annotated[Path, typer.Argument(metavar="FILE", help="The eval file.")]
Workers = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=WORKERS_MAX,
        metavar="N",
        help="Worker processes to start. Default: as needed, unless the fleet has an able one.",
    ),
]
Detach = Annotated[bool, typer.Option("--detach", help="Hand over to the fleet and return at once.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Make a new run that keeps no earlier answer.")]
RedoMismatched = Annotated[
    bool,
    typer.Option("--redo-mismatched", help="Make a new run that calls only what another model answered."),
]
AssumeUnchanged = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="Keep an unpinned model's answers up to this old: 90s, 48h."),
]


def plan(
    file: EvalFile,
    fresh: Fresh = False,
    redo_mismatched: RedoMismatched = False,
    assume_unchanged: AssumeUnchanged = None,
    as_json: AsJson = False,
) -> None:
    """Check an eval file, and show what `run` would call, keep and regrade, and at what cost. Spends nothing."""
    from evalfleet.running.preview import print_preview

    found = evalfleet.plan(
        file, fresh=fresh, redo_mismatched=redo_mismatched, assume_unchanged=assume_unchanged
    )
    (print_json if as_json else print_preview)(found)


def run(
    file: EvalFile,
    workers: Workers = None,
    detach: Detach = False,
    fresh: Fresh = False,
    redo_mismatched: RedoMismatched = False,
    assume_unchanged: AssumeUnchanged = None,
    junit: Junit = None,
    as_json: AsJson = False,
) -> None:
    """Run an eval file, or resume it, and report."""
    call = partial(
        evalfleet.run,
        file,
        workers=workers,
        detach=detach,
        fresh=fresh,
        redo_mismatched=redo_mismatched,
        assume_unchanged=assume_unchanged,
    )
    _run_and_report(call, detach, junit, as_json)


def requeue(
    run: RunName,
    reason: Annotated[
        list[str] | None, typer.Option(metavar="R", help="Only dead letters of this reason. May be repeated.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="T", help="Only those that died since then: 2h, or 2027-01-02T15:00."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count them, and change nothing.")] = False,
    workers: Workers = None,
    detach: Detach = False,
    assume_unchanged: AssumeUnchanged = None,
    junit: Junit = None,
    as_json: AsJson = False,
) -> None:
    """Give a run's dead letters a new allowance of attempts, and run them."""
    if dry_run:
        _count_dead_letters(run, reason or [], since, as_json)
        return
    call = partial(
        evalfleet.requeue,
        run,
        reasons=reason or (),
        since=since,
        workers=workers,
        detach=detach,
        assume_unchanged=assume_unchanged,
    )
    _run_and_report(call, detach, junit, as_json)


def _count_dead_letters(run: str, reasons: list[str], since: str | None, as_json: bool) -> None:
    from evalfleet.running.selection import Selection

    previews = Selection.parse(reasons, since).preview(run)
    if as_json:
        print_json({"dry_run": True, "runs": previews})
        return
    for each in previews:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in each.by_reason.items())
        others = f", and go on with {each.other_gaps:,} other gaps" if each.other_gaps else ""
        print(harmless(f"{each.run}: would requeue {each.would_requeue:,} ({counts or 'none'}){others}."))


def _run_and_report(
    call: "Callable[[], evalfleet.Report]", detached: bool, junit: Path | None, as_json: bool
) -> None:
    try:
        report = call()
        code = 0 if detached else report.exit_code
    except evalfleet.Interrupted as interrupted:
        report, code = interrupted.report, 130

    from evalfleet.reports import print_report
    from evalfleet.reports.junit import write_junit

    if as_json or not detached:
        print_report(report.summaries, as_json)
    else:
        print("\n".join(harmless(summary.run) for summary in report))
    if junit:
        write_junit(report.summaries, junit)
    raise typer.Exit(code)
