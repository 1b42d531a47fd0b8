"""Commands for a first look: `init`, `demo` and `schema`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from evalfleet.terminal import harmless

NewFile = Annotated[Path, typer.Argument(metavar="[FILE]", help="The eval file, or a folder for it.")]


def init(path: NewFile = Path("eval.yaml")) -> None:
    """Write a commented eval file, a small dataset, and a schema for your editor."""
    from evalfleet.starter import write_files

    written = write_files(path)
    print(harmless(f"Wrote {', '.join(map(str, written))}. Name your model in {written[0].name}, then:"))
    print(harmless(f"  evalfleet run {shlex.quote(str(written[0]))}"))


def demo() -> None:
    """Run an example against a simulated provider: an outage leaves gaps, and a requeue fills them."""
    from evalfleet.starter.demo import run

    raise typer.Exit(run())


def schema() -> None:
    """Print the JSON Schema of eval files, for an editor or a linter."""
    from evalfleet.evalfile.json_schema import schema_text

    print(schema_text(), end="")
