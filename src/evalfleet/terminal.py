"""Writing to the terminal: data on stdout, progress on stderr."""

import json
import re
import sys
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Controls but for tab and newline, line separators, overrides of the text's direction, and lone surrogates.
_HARMFUL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str, *, line_chars: int | None = None) -> str:
    """Users' or models' text, with whatever a terminal would obey spelt out as an escape.

    `line_chars` makes it one line of about that length at most. The consoles below read no markup.
    """
    if line_chars is not None:
        text = " ".join(text.split())
        if len(text) > line_chars:
            text = text[: line_chars - 1] + "…"
    return _HARMFUL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def tell(note: str) -> None:
    """A note for the user, on stderr."""
    print(harmless(note), file=sys.stderr)


@cache
def console(*, stderr: bool = False) -> "Console":
    """Strings print as they are, in tables too. Style them with `rich.text.Text`."""
    from rich.console import Console

    class PlainConsole(Console):
        def on_broken_pipe(self) -> None:
            # Rich would exit with 1, which means that a gate was not passed.
            self.quiet = True
            raise BrokenPipeError

    return PlainConsole(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(value: object) -> None:
    """Structs, times and plain values. ASCII only, so any string survives and none moves the cursor."""
    from msgspec import to_builtins

    print(json.dumps(to_builtins(value), indent=2))
