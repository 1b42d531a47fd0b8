"""The `compare` command."""

from typing import Annotated, Literal

import typer

from evalfleet.cli.options import AsJson, run_names
from evalfleet.terminal import print_json


def compare(
    first: Annotated[
        str,
        typer.Argument(
            metavar="A", help="The baseline run, or an eval with two models.", autocompletion=run_names
        ),
    ],
    second: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The run to set against it.", autocompletion=run_names)
    ] = None,
    only: Annotated[
        Literal["better", "worse"] | None, typer.Option(help="List only the cases that went this way in B.")
    ] = None,
    page: Annotated[int, typer.Option(min=1, max=10**8, metavar="N", help="Of the cases that flipped.")] = 1,
    page_size: Annotated[int, typer.Option(min=1, max=10**5, metavar="N", help="Cases on a page.")] = 20,
    as_json: AsJson = False,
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
