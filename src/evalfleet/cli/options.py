"""The arguments and options that several commands take."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from evalfleet.environment import load_env
from evalfleet.terminal import harmless
from evalfleet_ledger.errors import LedgerUnavailable, UsageError

# Shells paste a completion into the command line unquoted, and zsh evaluates it.
_PLAIN = re.compile(r"\w[\w./@:+-]*")


def run_names() -> list[str]:
    """For shell completion."""
    from evalfleet.connect import open_ledger
    from evalfleet_ledger import runs

    try:
        load_env(quiet=True)
        with open_ledger() as ledger:
            names = {name for run in runs.every(ledger) for name in (run.plan.eval, run.name)}
    except (UsageError, LedgerUnavailable):
        return []
    return sorted(filter(_PLAIN.fullmatch, names))


def _writable(path: Path | None) -> Path | None:
    """The file is written after the run, when a mistake in its name would hide the exit code."""
    if path:
        nearest = next(filter(os.path.exists, [path, *path.absolute().parents]))
        fits = not nearest.is_dir() if nearest == path else nearest.is_dir()
        if not (fits and os.access(nearest, os.W_OK)):
            raise typer.BadParameter(harmless(f"cannot write {path}. Name another file."))
    return path


RunName = Annotated[
    str,
    typer.Argument(
        metavar="RUN",
        help="A run, such as gsm8k/a@1, or an eval's name for the latest run of each model.",
        autocompletion=run_names,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the gates as JUnit XML.", callback=_writable)
]
JsonLogs = Annotated[
    bool, typer.Option("--json-logs", help="Log JSON lines, as EVALFLEET_LOG_FORMAT=json does.")
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")]
Host = Annotated[
    str,
    typer.Option(help="The address to listen on. Beyond loopback, set EVALFLEET_MONITOR_AUTH=USER:PASSWORD."),
]
