"""Commands for a first look: `init`, `demo` and `schema`."""

import shlex
import sys
from pathlib import Path

import click

from evalfleet.cli import options
from evalfleet.cli.command import Command
from evalfleet.terminal import harmless


@click.command(cls=Command)
@click.argument(
    "file",
    type=options.PATH,
    default="eval.yaml",
    help="The eval file, or a folder for it. Default: eval.yaml.",
)
def init(file: Path) -> None:
    """Write a commented eval file, a small dataset, and a schema for your editor."""
    from evalfleet.starter import write_files

    written = write_files(file)
    print(harmless(f"Wrote {', '.join(map(str, written))}. Name your model in {written[0].name}, then:"))
    print(harmless(f"  evalfleet run {shlex.quote(str(written[0]))}"))


@click.command(cls=Command)
def demo() -> None:
    """Run an example against a simulated provider: an outage leaves gaps, and a requeue fills them."""
    from evalfleet.starter.demo import run

    sys.exit(run())


@click.command(cls=Command)
def schema() -> None:
    """Print the JSON Schema of eval files, for an editor or a linter."""
    from evalfleet.evalfile.json_schema import schema_text

    print(schema_text(), end="")
