"""The pieces that text reports are made of. Every string that passes through here is made harmless."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from rich.cells import cell_len
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from evalfleet.terminal import console, harmless

STATE_STYLES = {
    "complete": "green",
    "running": "cyan",
    "incomplete": "yellow",
    "paused": "red",
    "cancelled": "dim",
}

Cell = str | Text


def styled(text: str, style: str = "") -> Text:
    return Text(harmless(text), style)


def line(*parts: Cell) -> None:
    """Left for the terminal to wrap, so that a command or an output can be copied whole."""
    console().print(Text.assemble(*map(_text, parts)), soft_wrap=True)


def heading(name: str, state: str, rest: str) -> None:
    line(styled(name, "bold"), "  ", styled(state, STATE_STYLES.get(state, "")), "  ", rest)


def table(rows: Iterable[Sequence[Cell]], *, headers: Sequence[str], right: Sequence[int] = ()) -> None:
    """`right`: the columns that hold numbers."""
    grid = Table(box=None, header_style="dim", pad_edge=False, show_header=any(headers))
    for i, header in enumerate(headers):
        grid.add_column(header, justify="right" if i in right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    # Without the spaces that fill out each row, which would wrap when pasted or in a narrower window.
    lines = console().render_lines(Padding(grid, (0, 0, 0, 2), expand=False), pad=False)
    console().print(Segments(segment for each in lines for segment in _trimmed(each)), end="")


def _trimmed(segments: list[Segment]) -> list[Segment]:
    width = cell_len("".join(segment.text for segment in segments).rstrip())
    return [*Segment.adjust_line_length(segments, width), Segment.line()]


def facts(rows: Iterable[tuple[str, Cell]]) -> None:
    table(((styled(label, "dim"), value) for label, value in rows), headers=["", ""])


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)


def command(name: str, *arguments: str) -> str:
    """A command and its arguments, ready to paste into a shell."""
    # A case's id may begin with a hyphen, and would be read as an option.
    guard = ["--"] if any(argument.startswith("-") for argument in arguments) else []
    return shlex.join(["evalfleet", name, *guard, *arguments])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(counts: Mapping[str, int]) -> str:
    """As in "3 timeout, 1 refused". Zeros are left out."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def dollars(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 1 else f"${usd:,.2f}"


def duration(ms: int) -> str:
    return f"{ms} ms" if ms < 1000 else f"{ms / 1000:,g} s"


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"
