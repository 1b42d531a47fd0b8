"""A run's rows as a file, streamed."""

import csv
import json
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TextIO

from evalfleet.reports.files import by_extension, drafting
from evalfleet.reports.parquet import write_parquet
from evalfleet.reports.rows import BY_GRADER, COLUMNS, Rows, json_cell
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.reading.records import Record
from evalfleet_ledger.reading.snapshot import snapshot_of
from evalfleet_ledger.runs import Run

# A column of a flat file: a row's key, and the grader's name where that key has a value for each grader.
Column = tuple[str, str | None]

# Spreadsheets take the full-width signs too. A plain negative number is no formula, and stays a number.
_FORMULA = re.compile(
    r"(?!-(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\Z)(?:[\t\r]|\s*+[-=+@－＝＋＠])"
)


def export_runs(ledger: Ledger, runs: Sequence[Run], table: str, path: Path | None) -> int:
    """Write one table to `path`, or as JSON Lines to stdout. Returns the number of rows."""
    count = 0

    def read() -> Generator[Record, None, None]:
        nonlocal count
        for run in runs:
            with snapshot_of(ledger, run.id) as view:
                for row in Rows(view).of(table):
                    count += 1
                    yield row

    with closing(read()) as rows:
        if path is None:
            _print_lines(rows, sys.stdout)
        else:
            graders = dict.fromkeys(grader.name for run in runs for grader in run.plan.graders)
            columns = [
                (key, name) for key in COLUMNS[table] for name in (graders if key in BY_GRADER else [None])
            ]
            write = by_extension(path, _FORMATS)
            with drafting(path) as draft:
                write(draft, rows, columns)
    return count


def _names(columns: Sequence[Column]) -> list[str]:
    return [key if name is None else f"{key}.{name}" for key, name in columns]


def _flat(rows: Iterable[Record], columns: Sequence[Column]) -> Iterator[list[Any]]:
    for row in rows:
        yield [row[key] if name is None else row[key].get(name) for key, name in columns]


def _print_lines(rows: Iterable[Record], file: TextIO) -> None:
    # ASCII only: lone surrogates survive, and no reader splits a row at U+2028.
    encode = json.JSONEncoder(separators=(",", ":")).encode
    for row in rows:
        file.write(encode(row) + "\n")


def _write_jsonl(path: Path, rows: Iterable[Record], _: Sequence[Column]) -> None:
    with path.open("w", encoding="ascii") as file:
        _print_lines(rows, file)


def _write_csv(path: Path, rows: Iterable[Record], columns: Sequence[Column]) -> None:
    # Without the byte order mark, Excel reads UTF-8 as a legacy code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, _names(columns)))
        writer.writerows(map(_cell, row) for row in _flat(rows, columns))


def _write_parquet(path: Path, rows: Iterable[Record], columns: Sequence[Column]) -> None:
    write_parquet(path, _names(columns), _flat(rows, columns))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        # Many readers end a cell, or the whole file, at a NUL.
        text = value.replace("\x00", "\\x00")
        return f"'{text}" if _FORMULA.match(text) else text
    if isinstance(value, bool):
        return "true" if value else "false"
    return json_cell(value) if isinstance(value, (list, dict)) else value


_FORMATS: dict[str, Callable[[Path, Iterable[Record], Sequence[Column]], None]] = {
    ".jsonl": _write_jsonl,
    ".csv": _write_csv,
    ".parquet": _write_parquet,
}
