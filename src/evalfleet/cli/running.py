"""Commands that plan and spend."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

import evalfleet
from evalfleet.cli import options
from evalfleet.cli.command import Command
from evalfleet.terminal import harmless, print_json


@click.command(cls=Command)
@options.eval_file
@options.fresh
@options.redo_mismatched
@options.assume_unchanged
@options.as_json
def plan(file: Path, fresh: bool, redo_mismatched: bool, assume_unchanged: str | None, as_json: bool) -> None:
    """Check an eval file, and show what `run` would call, keep and regrade, and at what cost. Spends nothing."""
    from evalfleet.running.preview_text import print_preview

    found = evalfleet.plan(
        file, fresh=fresh, redo_mismatched=redo_mismatched, assume_unchanged=assume_unchanged
    )
    (print_json if as_json else print_preview)(found)


@click.command(cls=Command)
@options.eval_file
@options.workers
@options.detach
@options.fresh
@options.redo_mismatched
@options.assume_unchanged
@options.junit
@options.as_json
def run(
    file: Path,
    workers: int | None,
    detach: bool,
    fresh: bool,
    redo_mismatched: bool,
    assume_unchanged: str | None,
    junit: Path | None,
    as_json: bool,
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


@click.command(cls=Command)
@options.run
@click.option(
    "--reason",
    "reasons",
    multiple=True,
    metavar="R",
    help="Only dead letters of this reason. May be repeated.",
)
@click.option("--since", metavar="T", help="Only those that died since then: 2h, or 2027-01-02T15:00.")
@click.option("--dry-run", is_flag=True, help="Count them, and change nothing.")
@options.workers
@options.detach
@options.assume_unchanged
@options.junit
@options.as_json
def requeue(
    run: str,
    reasons: tuple[str, ...],
    since: str | None,
    dry_run: bool,
    workers: int | None,
    detach: bool,
    assume_unchanged: str | None,
    junit: Path | None,
    as_json: bool,
) -> None:
    """Give a run's dead letters a new allowance of attempts, and run them."""
    if dry_run:
        _count_dead_letters(run, reasons, since, as_json)
        return
    call = partial(
        evalfleet.requeue,
        run,
        reasons=reasons,
        since=since,
        workers=workers,
        detach=detach,
        assume_unchanged=assume_unchanged,
    )
    _run_and_report(call, detach, junit, as_json)


def _count_dead_letters(run: str, reasons: tuple[str, ...], since: str | None, as_json: bool) -> None:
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
    sys.exit(code)
