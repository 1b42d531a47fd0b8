"""The `compare` command."""

from typing import Literal

import click

from evalfleet.cli import options
from evalfleet.cli.command import Command
from evalfleet.terminal import print_json


@click.command(cls=Command)
@click.argument(
    "first",
    metavar="A",
    shell_complete=options.run_names,
    help="The baseline run, or an eval with two models.",
)
@click.argument(
    "second",
    metavar="[B]",
    required=False,
    shell_complete=options.run_names,
    help="The run to set against it.",
)
@click.option(
    "--only", type=click.Choice(["better", "worse"]), help="List only the cases that went this way in B."
)
@click.option(
    "--page", type=click.IntRange(1, 10**8), default=1, metavar="N", help="Of the cases that flipped."
)
@click.option("--page-size", type=click.IntRange(1, 10**5), default=20, metavar="N", help="Cases on a page.")
@options.as_json
def compare(
    first: str,
    second: str | None,
    only: Literal["better", "worse"] | None,
    page: int,
    page_size: int,
    as_json: bool,
) -> None:
    """Compare two runs on the cases that they share."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports import comparison
    from evalfleet.reports.comparison_text import print_comparison

    with open_ledger() as ledger:
        a, b = comparison.two_runs(ledger, first, second)
        found = comparison.compare(ledger, a.id, b.id, direction=only, page=page, page_size=page_size)
    if as_json:
        print_json(found)
    else:
        print_comparison(found)
