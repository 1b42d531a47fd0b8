"""Live progress on stderr: a bar for each run on a terminal, and plain lines elsewhere."""

import sys
import time
from collections import deque
from typing import TYPE_CHECKING, Self

from evalfleet.terminal import console, harmless, tell

if TYPE_CHECKING:
    from rich.live import Live

    from evalfleet_ledger.runs import Run

RATE_OVER_S = 20
REDRAW_S = 0.2


class Progress:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._samples: dict[int, deque[tuple[float, int]]] = {}
        self._live: Live | None = None
        self._sampled_at = 0.0
        self._print_at = self._began + 1
        self._note: str | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.live import Live

            self._live = Live(
                console=console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, runs: "list[Run]", note: str | None) -> None:
        now = time.monotonic()
        if now - self._sampled_at < REDRAW_S:
            return
        self._sampled_at = now
        for run in runs:
            samples = self._samples.setdefault(run.id, deque(maxlen=int(RATE_OVER_S / REDRAW_S)))
            samples.append((now, run.results))
        if self._live:
            self._draw(self._live, runs, note)
            return
        if note and note != self._note:
            tell(note)
        self._note = note
        if now >= self._print_at:
            # Ever less often, so that a run of days leaves a log that can be read.
            self._print_at = now + min(60, 2 + (now - self._began) / 10)
            for run in runs:
                print(f"{harmless(run.name)}  {self._figures(run)}", file=sys.stderr)

    def _figures(self, run: "Run") -> str:
        (first_at, first), (last_at, last) = self._samples[run.id][0], self._samples[run.id][-1]
        rate = (last - first) / (last_at - first_at) if last_at > first_at else 0
        parts = [
            f"{run.results:,}/{run.slots:,} done",
            f"{run.failed:,} gaps",
            f"{rate:,.{0 if rate >= 10 else 1}f}/s",
        ]
        if run.cost_usd:
            parts.append(f"${run.cost_usd:,.{2 if run.cost_usd >= 1 else 4}f}")
        if run.state == "running" and rate:
            minutes, seconds = divmod(round((run.slots - run.results - run.failed) / rate), 60)
            parts.append(f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left")
        elif run.state != "running":
            parts.append(run.state)
        return "  ".join(parts)

    def _draw(self, live: "Live", runs: "list[Run]", note: str | None) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 2))
        for run in runs:
            bar = ProgressBar(total=run.slots, completed=run.results, width=min(24, live.console.width // 6))
            grid.add_row(Text(harmless(run.name), "bold"), bar, self._figures(run))
        live.update(Group(grid, *([Text(harmless(note), "yellow")] if note else [])), refresh=True)
