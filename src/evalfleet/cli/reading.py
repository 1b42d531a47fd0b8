"""Commands that only read the ledger."""

import sys
from pathlib import Path
from typing import Literal

import click

from evalfleet.cli import options
from evalfleet.cli.command import Command
from evalfleet.terminal import print_json, tell


@click.command(cls=Command)
@options.run
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="Also score each value of this dataset column. May be repeated.",
)
@click.option(
    "--k",
    type=click.IntRange(min=1),
    metavar="K",
    help="The k of pass@k and pass^k. Default: the repetitions.",
)
@options.output(help="Also write the report as a .html or .md file.")
@options.junit
@options.as_json
def report(
    run: str, by: tuple[str, ...], k: int | None, output: Path | None, junit: Path | None, as_json: bool
) -> None:
    """Show a run's scores, coverage and cost."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports import exit_code, print_report, summarize
    from evalfleet.reports.documents import write_report
    from evalfleet.reports.junit import write_junit
    from evalfleet_ledger import runs

    with open_ledger() as ledger:
        summaries = [summarize(ledger, found.id, k=k, by=by) for found in runs.named(ledger, run)]
        if output:
            write_report(summaries, output, ledger)
    print_report(summaries, as_json)
    if output:
        tell(f"Wrote {output}.")
    if junit:
        write_junit(summaries, junit)
    sys.exit(exit_code(summaries))


@click.command(cls=Command)
@options.as_json
def status(as_json: bool) -> None:
    """List the runs and the live workers."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports.status import read_status
    from evalfleet.reports.status_text import print_status

    with open_ledger() as ledger:
        found = read_status(ledger)
    if as_json:
        print_json(found)
    else:
        print_status(found)


@click.command(cls=Command)
@options.run
@options.as_json
def gaps(run: str, as_json: bool) -> None:
    """Show which slots have no result, and why."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports.gaps import print_gaps, read_gaps
    from evalfleet_ledger import runs

    with open_ledger() as ledger:
        found = [read_gaps(ledger, each.id) for each in runs.named(ledger, run)]
    if as_json:
        print_json({"runs": found})
    else:
        print_gaps(found)


@click.command(cls=Command)
@options.run
@click.argument("case", help="The case's id.")
@click.option("--rep", type=click.IntRange(min=1), metavar="N", help="Only this repetition.")
@options.as_json
def show(run: str, case: str, rep: int | None, as_json: bool) -> None:
    """Show one case's prompt, attempts, output and grades."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports.case import read_case
    from evalfleet.reports.case_text import print_cases
    from evalfleet_ledger import runs

    with open_ledger() as ledger:
        found = [read_case(ledger, each.id, case, rep) for each in runs.named(ledger, run)]
    if as_json:
        print_json({"runs": found})
    else:
        print_cases(found)


@click.command(cls=Command)
@options.run
@click.option(
    "--table",
    type=click.Choice(["results", "attempts", "requests"]),
    default="results",
    help="results has a row per slot, gaps too.",
)
@options.output(help="A .jsonl, .csv or .parquet file, instead of stdout.")
def export(run: str, table: Literal["results", "attempts", "requests"], output: Path | None) -> None:
    """Write a run's rows as JSON Lines, CSV or Parquet."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports.export import export_runs
    from evalfleet.reports.layout import counted
    from evalfleet_ledger import runs

    with open_ledger() as ledger:
        rows = export_runs(ledger, runs.named(ledger, run), table, output)
    if output:
        tell(f"Wrote {counted(rows, 'row')} to {output}.")
