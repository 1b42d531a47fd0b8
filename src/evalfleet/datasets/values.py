"""A row's values: those of JSON, whatever the format that held them."""

import datetime
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from evalfleet.datasets.columns import respell
from evalfleet.datasets.source import Dataset, Row
from evalfleet_workers.templates.cells import Blob, number

MAX_DEPTH = 100  # Far below the depth at which storing the row would exhaust Python's stack.
TOO_DEEP = f"the record is nested too deeply, over {MAX_DEPTH} levels. Flatten it"
_LAYOUTS_KEPT = 256
_NESTED = frozenset({dict, list})


def plain(value: Any, depth: int = 0) -> Any:
    """A Python value as JSON would hold it. Raises ValueError for one that it cannot."""
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    match value:
        case float():
            return float(value) if math.isfinite(value) else number(json.dumps(value))
        case Decimal():
            return number(f"{value:f}")
        case Mapping():
            return {str(key): plain(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [plain(item, depth + 1) for item in value]
        case bytes():
            return _text_or_blob(value)
        case str():
            return str.__str__(value)
        case datetime.date() | datetime.time() | datetime.timedelta() | UUID() | PurePath():
            return str(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return plain(value.tolist(), depth + 1)
    raise ValueError(f"a {type(value).__name__} is not text, a number, a list or a mapping. Convert it")


def _text_or_blob(data: bytes) -> str:
    try:
        return data.decode()  # Some Parquet writers do not mark their text as text.
    except UnicodeDecodeError:
        blob = Blob(f"sha256:{hashlib.sha256(data).hexdigest()}")
        blob.data = data
        return blob


def plain_rows(dataset: Dataset, rows: Iterable[object]) -> Iterator[tuple[int, Row]]:
    """Rows of Python values, numbered from 1."""
    checked = Records(dataset).checked
    for at, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise dataset.error(at, "expected column names with their values, as in {question: ...}.")
        try:
            values = plain(row)
        except ValueError as error:
            raise dataset.error(at, f"{error}.") from None
        yield at, checked(at, values)


class Records:
    """Checks records that name their own columns, and spells the names as the eval does."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._layouts: dict[tuple[str, ...], list[str]] = {}

    def checked(self, line: int, row: Row) -> Row:
        if not _NESTED.isdisjoint(map(type, row.values())) and _too_deep(row):
            raise self._dataset.error(line, f"{TOO_DEEP}.")
        if row.keys() >= self._dataset.wanted:
            return row
        keys = tuple(row)
        if keys not in self._layouts:
            if len(self._layouts) == _LAYOUTS_KEPT:
                self._layouts.clear()
            self._layouts[keys] = respell(keys, self._dataset, line)
        return dict(zip(self._layouts[keys], row.values(), strict=True))


def _too_deep(row: Row) -> bool:
    level: list[Any] = [row]
    for _ in range(MAX_DEPTH):
        items = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
        level = [item for item in items if type(item) in _NESTED]
        if not level:
            return False
    return True
