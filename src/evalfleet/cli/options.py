"""The arguments and options that several commands take."""

import os
import re
from functools import partial
from pathlib import Path

import click

from evalfleet.environment import load_env
from evalfleet.running.options import WORKERS_MAX
from evalfleet_ledger.errors import LedgerUnavailable, UsageError

PATH = click.Path(path_type=Path)
# Shells paste a completion into the command line unquoted, and zsh evaluates it.
_PLAIN = re.compile(r"\w[\w./@:+-]*")


def run_names(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    """For shell completion."""
    from evalfleet.connect import open_ledger
    from evalfleet_ledger import runs

    try:
        load_env(quiet=True)
        with open_ledger() as ledger:
            names = {name for run in runs.every(ledger) for name in (run.plan.eval, run.name)}
    except (UsageError, LedgerUnavailable):
        return []
    return sorted(name for name in names if name.startswith(incomplete) and _PLAIN.fullmatch(name))


def _writable(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    """The file is written after the run, when a mistake in its name would hide the exit code."""
    if path:
        nearest = next(filter(os.path.exists, [path, *path.absolute().parents]))
        fits = not nearest.is_dir() if nearest == path else nearest.is_dir()
        if not (fits and os.access(nearest, os.W_OK)):
            raise click.BadParameter(f"cannot write {path}. Name another file.")
    return path


run = click.argument(
    "run",
    shell_complete=run_names,
    help="A run, such as gsm8k/a@1, or an eval's name for the latest run of each model.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
junit = click.option(
    "--junit", type=PATH, callback=_writable, metavar="FILE", help="Also write the gates as JUnit XML."
)
output = partial(click.option, "--output", "-o", type=PATH, metavar="FILE")

eval_file = click.argument("file", type=PATH, help="The eval file.")
workers = click.option(
    "--workers",
    type=click.IntRange(0, WORKERS_MAX),
    metavar="N",
    help="Worker processes to start. Default: as needed, unless the fleet has an able one.",
)
detach = click.option("--detach", is_flag=True, help="Hand over to the fleet and return at once.")
fresh = click.option("--fresh", is_flag=True, help="Make a new run that keeps no earlier answer.")
redo_mismatched = click.option(
    "--redo-mismatched", is_flag=True, help="Make a new run that calls only what another model answered."
)
assume_unchanged = click.option(
    "--assume-unchanged",
    metavar="DURATION",
    help="Keep an unpinned model's answers up to this old: 90s, 48h.",
)

json_logs = click.option(
    "--json-logs", is_flag=True, help="Log JSON lines, as EVALFLEET_LOG_FORMAT=json does."
)
port = partial(
    click.option,
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="The port to listen on. 0 picks a free one.",
)
host = click.option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on. Beyond loopback, set EVALFLEET_MONITOR_AUTH=USER:PASSWORD.",
)
