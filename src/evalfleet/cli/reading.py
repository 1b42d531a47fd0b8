"""Commands that only read the ledger."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from evalfleet.cli.options import AsJson, Junit, RunName
from evalfleet.terminal import print_json, tell


def report(
    run: RunName,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also score each value of this dataset column. May be repeated."),
    ] = None,
    k: Annotated[
        int | None,
        typer.Option("--k", min=1, metavar="K", help="The k of pass@k and pass^k. Default: the repetitions."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write the report as a .html or .md file."),
    ] = None,
    junit: Junit = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's scores, coverage and cost."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports import exit_code, print_report, summarize
    from evalfleet.reports.documents import write_report
    from evalfleet.reports.junit import write_junit
    from evalfleet_ledger import runs

    with open_ledger() as ledger:
        summaries = [summarize(ledger, found.id, k=k, by=by or ()) for found in runs.named(ledger, run)]
        if output:
            write_report(summaries, output, ledger)
    print_report(summaries, as_json)
    if output:
        tell(f"Wrote {output}.")
    if junit:
        write_junit(summaries, junit)
    raise typer.Exit(exit_code(summaries))


def status(as_json: AsJson = False) -> None:
    """List the runs and the live workers."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports.status import print_status, read_status

    with open_ledger() as ledger:
        found = read_status(ledger)
    if as_json:
        print_json(found)
    else:
        print_status(found)


def gaps(run: RunName, as_json: AsJson = False) -> None:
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


def show(
    run: RunName,
    case: Annotated[str, typer.Argument(metavar="CASE", help="The case's id.")],
    rep: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only this repetition.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show one case's prompt, attempts, output and grades."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports.case import print_cases, read_case
    from evalfleet_ledger import runs

    with open_ledger() as ledger:
        found = [read_case(ledger, each.id, case, rep) for each in runs.named(ledger, run)]
    if as_json:
        print_json({"runs": found})
    else:
        print_cases(found)


def export(
    run: RunName,
    table: Annotated[
        Literal["results", "attempts", "requests"], typer.Option(help="results has a row per slot, gaps too.")
    ] = "results",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .jsonl, .csv or .parquet file, instead of stdout."
        ),
    ] = None,
) -> None:
    """Write a run's rows as JSON Lines, CSV or Parquet."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports.export import export_runs
    from evalfleet.reports.layout import counted
    from evalfleet_ledger import runs

    with open_ledger() as ledger:
        rows = export_runs(ledger, runs.named(ledger, run), table, output)
    if output:
        tell(f"Wrote {counted(rows, 'row')} to {output}.")
