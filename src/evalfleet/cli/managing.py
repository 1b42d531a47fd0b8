"""Commands that stop or remove runs."""

import click

from evalfleet.cli import options
from evalfleet.cli.command import Command
from evalfleet.terminal import harmless, tell
from evalfleet_ledger.errors import UsageError


@click.command(cls=Command)
@options.run
def pause(run: str) -> None:
    """Stop spending on a run. Calls in flight finish; `run` or `requeue` goes on with it."""
    from evalfleet.connect import open_ledger
    from evalfleet_ledger import lifecycle, runs

    with open_ledger() as ledger:
        for found in runs.named(ledger, run):
            if found.state in ("running", "incomplete"):
                lifecycle.pause(ledger, found.id, "operator: paused with `evalfleet pause`.")
                tell(f"Paused {found.name}.")
            else:
                tell(f"{found.name} is {found.state} already.")


@click.command(cls=Command)
@options.run
def cancel(run: str) -> None:
    """Stop a run for good. Its results stay; running its file again starts a new run."""
    from evalfleet.connect import open_ledger
    from evalfleet_ledger import lifecycle, runs

    with open_ledger() as ledger:
        for found in runs.named(ledger, run):
            if found.state in ("complete", "cancelled"):
                tell(f"{found.name} is {found.state} already.")
            else:
                lifecycle.cancel(ledger, found.id)
                tell(f"Cancelled {found.name}.")


@click.command(cls=Command)
@options.run
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def delete(run: str, yes: bool) -> None:
    """Remove a run from the ledger. Answers that another run uses are kept, and so are trace files."""
    from evalfleet.connect import open_ledger
    from evalfleet_ledger import deleting, runs

    with open_ledger() as ledger:
        doomed = runs.named(ledger, run)
        what = harmless(", ".join(f"{found.name} ({found.results:,} results)" for found in doomed))
        try:
            confirmed = yes or click.confirm(f"Delete {what}?", err=True)
        except click.Abort:
            confirmed = False
        if not confirmed:
            raise UsageError("Nothing was deleted. Answer y, or pass --yes.")
        deleting.delete(ledger, doomed)
        tell(f"Deleted {what}.")
