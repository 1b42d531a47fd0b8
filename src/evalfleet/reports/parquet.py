"""Flat rows as a Parquet file, a row group at a time."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from evalfleet.reports.rows import json_cell
from evalfleet_ledger.errors import UsageError

_GROUP_ROWS = 20_000
_GROUP_CHARS = 8_000_000

# The rest are text. Inferred types would differ between a column that begins with nulls and one that does not.
_KINDS = {
    "int64": """rep number status requests requests_usage_unknown input_tokens output_tokens cached_tokens
        cache_write_tokens reasoning_tokens latency_ms""",
    "double": "scores cost_usd",
    "bool": "dead_letter no_answer excluded reused fallback",
    "time": "started_at ended_at opened_at",
}
_KIND_OF = {key: kind for kind, keys in _KINDS.items() for key in keys.split()}


def write_parquet(path: Path, names: Sequence[str], rows: Iterable[list[Any]]) -> None:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise UsageError("Writing Parquet needs pyarrow. Run: pip install 'evalfleet[parquet]'") from None

    kinds = [_KIND_OF.get(name.partition(".")[0], "string") for name in names]
    schema = pa.schema(
        (_text(name), pa.timestamp("us", "UTC") if kind == "time" else pa.type_for_alias(kind))
        for name, kind in zip(names, kinds, strict=True)
    )
    texts, times = ([i for i, kind in enumerate(kinds) if kind == wanted] for wanted in ("string", "time"))
    group: list[list[Any]] = []
    chars = 0
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:

        def flush() -> None:
            writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))
            group.clear()

        for row in rows:
            for i in texts:
                if row[i] is not None:
                    row[i] = _text(row[i])
                    chars += len(row[i])
            for i in times:
                row[i] = row[i] and datetime.fromisoformat(row[i])
            group.append(row)
            if len(group) >= _GROUP_ROWS or chars >= _GROUP_CHARS:
                flush()
                chars = 0
        if group:
            flush()


def _text(value: Any) -> str:
    """Parquet's strings are UTF-8, which has no lone surrogates."""
    text = value if isinstance(value, str) else json_cell(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
