"""What runs came to: reports, their rows, and comparisons."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec import structs
from rich.text import Text

from evalfleet.api.defining import Eval, PathLike
from evalfleet.api.keeper import KEEPER, local_home
from evalfleet.api.user_code import refuse_reentry
from evalfleet.connect import ledger_on
from evalfleet.environment import load_env
from evalfleet.local import Servers, open_servers
from evalfleet.local.home import Home
from evalfleet.reports import Summary, comparison, exit_code, print_report, summarize
from evalfleet.reports.rows import BY_GRADER, COLUMNS, Rows
from evalfleet.running import preview
from evalfleet.running.preview_text import print_preview
from evalfleet.terminal import console
from evalfleet_ledger import runs as ledger_runs
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.reading.snapshot import snapshot_of
from evalfleet_ledger.runs import Run

if TYPE_CHECKING:
    from pandas import DataFrame

Table = Literal["results", "attempts", "requests"]
Runs: TypeAlias = "str | Eval | Summary | Report"

_TIMES = ("started_at", "ended_at", "opened_at")


class Report:
    """The runs of one eval as they stood: a `Summary` for each, by position, model label or run name."""

    def __init__(self, summaries: Sequence[Summary], servers: Servers) -> None:
        self.summaries = list(summaries)
        # Its rows come from this ledger, wherever the program has moved to since.
        self._servers, self._home = servers, local_home()

    def __len__(self) -> int:
        return len(self.summaries)

    def __iter__(self) -> Iterator[Summary]:
        return iter(self.summaries)

    def __getitem__(self, key: int | str) -> Summary:
        if isinstance(key, int):
            return self.summaries[key]
        for summary in self:
            if key in (summary.model, summary.run):
                return summary
        raise KeyError(f"No model is labelled {key!r}. The labels are {[each.model for each in self]}.")

    def __repr__(self) -> str:
        return _printed(lambda: print_report(self.summaries))

    @property
    def exit_code(self) -> int:
        """As the command's: 3 for gaps or a pause, 1 for a gate that is not passed, else 0."""
        return exit_code(self.summaries)

    @property
    def ok(self) -> bool:
        """Every slot is filled, and any gate is passed."""
        return not self.exit_code

    def rows(self, table: Table = "results") -> Iterator[dict[str, Any]]:
        """The rows of `evalfleet export`, streamed from the ledger as it is now."""
        if table not in COLUMNS:
            raise UsageError(f"There is no table {table!r}. The tables are {', '.join(COLUMNS)}.")
        return self._rows(table)

    def _rows(self, table: str) -> Iterator[dict[str, Any]]:
        with self._ledger() as ledger:
            for run in find(ledger, names_of(self)):
                with snapshot_of(ledger, run.id) as view:
                    yield from Rows(view).of(table)

    def frame(self, table: Table = "results") -> "DataFrame":
        """The same rows for pandas, with a column for each grader, such as `scores.number`."""
        try:
            import pandas
        except ImportError:
            raise UsageError("A data frame needs pandas. Run: pip install 'evalfleet[pandas]'") from None

        rows = list(self.rows(table))
        graders = dict.fromkeys(name for summary in self for name in summary.scores)
        columns: dict[str, list[Any]] = {}
        for key in COLUMNS[table]:
            if key in BY_GRADER:
                columns |= {f"{key}.{name}": [row[key].get(name) for row in rows] for name in graders}
            else:
                columns[key] = [row[key] for row in rows]

        def series(name: str, values: list[Any]) -> Any:
            if name in _TIMES:
                return pandas.to_datetime(values, utc=True)
            try:
                return pandas.Series(values, dtype=float if name.startswith("scores.") else None)
            except UnicodeError:  # pandas's own text type cannot hold a lone surrogate.
                return pandas.Series(values, dtype=object)

        return pandas.DataFrame({name: series(name, values) for name, values in columns.items()})

    def save(self, path: PathLike) -> None:
        """Write the report as `evalfleet report -o` does, in the format of the file's extension."""
        from evalfleet.reports.documents import write_report

        with self._ledger() as ledger:
            write_report(self.summaries, Path(path), ledger)

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        with ExitStack() as stack:
            if self._home:
                stack.enter_context(Home(self._home, broker=False).use())
            yield stack.enter_context(ledger_on(self._servers))


class Comparison(comparison.Comparison, frozen=True, kw_only=True):
    def __repr__(self) -> str:
        from evalfleet.reports.comparison_text import print_comparison

        return _printed(lambda: print_comparison(self))


class Preview(preview.Preview, frozen=True):
    def __repr__(self) -> str:
        return _printed(lambda: print_preview(self))


def report(runs: Runs, *, by: str | Sequence[str] = (), k: int | None = None) -> Report:
    """Read runs as they stand. `by` splits the scores by dataset columns, and `k` is that of pass@k."""
    if k is not None and k < 1:
        raise UsageError(f"k is {k}. Give a number of repetitions, from 1.")
    columns = [by] if isinstance(by, str) else by
    with _open() as (servers, ledger):
        found = find(ledger, names_of(runs))
        return Report([summarize(ledger, run.id, k=k, by=columns) for run in found], servers)


def compare(
    a: Runs,
    b: "Runs | None" = None,
    *,
    only: Literal["better", "worse"] | None = None,
    page: int = 1,
    page_size: int = comparison.PAGE_FLIPS,
) -> Comparison:
    """Set run `b` against run `a`, or an eval's second model against its first. The keywords choose the flips."""
    if only not in (None, "better", "worse") or min(page, page_size) < 1:
        raise UsageError('`only` is "better" or "worse", and `page` and `page_size` count from 1.')
    names = names_of(a) + ([] if b is None else names_of(b))
    if len(names) > 2:
        raise UsageError(f"These are {len(names)} runs: {', '.join(names)}. Pick two, as in report[0].")
    with _open() as (_, ledger):
        first, second = comparison.two_runs(ledger, *names)
        found = comparison.compare(
            ledger, first.id, second.id, direction=only, page=page, page_size=page_size
        )
    return Comparison(**structs.asdict(found))


def names_of(runs: Runs) -> list[str]:
    match runs:
        case str():
            return [runs]
        case Eval():
            refuse_reentry()
            return [f"{plan.eval}/{plan.label}" for plan in runs._checked.plans]
        case Summary():
            return [runs.run]
        case Report():
            return [summary.run for summary in runs]
    raise UsageError(f"Expected a run's name, an Eval, a Report or a Summary, not a {type(runs).__name__}.")


def find(ledger: Ledger, names: Sequence[str]) -> list[Run]:
    return [run for name in names for run in ledger_runs.named(ledger, name)]


@contextmanager
def _open() -> Iterator[tuple[Servers, Ledger]]:
    refuse_reentry()
    load_env()
    KEEPER.keep(create=False)
    with open_servers(broker=False, create=False) as servers, ledger_on(servers) as ledger:
        yield servers, ledger


def _printed(show: Callable[[], None]) -> str:
    with console().capture() as capture:
        show()
    return "\n".join(line.rstrip() for line in Text.from_ansi(capture.get()).plain.splitlines())
