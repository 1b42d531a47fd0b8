"""Records as one binary parameter: an array of the composite type that has the same fields, in the same order.

As JSON, reading a group took a fifth of Postgres's time. psycopg's own dumpers go value by value; this goes
column by column, and writes a column of equal values once.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from struct import Struct as Layout
from struct import pack
from typing import Any

import psycopg
from msgspec import Struct, inspect
from msgspec.structs import astuple

from evalfleet_ledger.database import Binary

_size = Layout("!i").pack
_NULL = _size(-1)
_NUMBERS = {"int4": "i", "int8": "q", "float8": "d", "bool": "?"}
# A field of any other type is text, unless its `Meta` has another type's name as its title.
_NAMES = {
    inspect.IntType: "int4",
    inspect.FloatType: "float8",
    inspect.BoolType: "bool",
    inspect.BytesType: "bytea",
}
# Postgres takes any number here for a type that is not built in.
_COMPOSITE = 1 << 30


def batch(records: Sequence[Struct]) -> Binary:
    """Pass it as `CAST(:name AS type[])`."""
    rows: list[bytes] = []
    if records:
        writers = _writers(type(records[0]))
        columns = zip(writers, zip(*map(astuple, records), strict=True), strict=True)
        head = [_size(len(writers))] * len(records)
        rows = list(map(b"".join, zip(head, *(write(column) for write, column in columns), strict=True)))
    return Binary(_array(_COMPOSITE, [_size(len(row)) + row for row in rows]))


def _array(oid: int, items: list[bytes]) -> bytes:
    return b"".join([pack("!5i", 1, 1, oid, len(items), 1), *items])


@cache
def _writers(record: type[Struct]) -> list[Callable[[Sequence[Any]], Iterable[bytes]]]:
    described = inspect.type_info(record)
    assert isinstance(described, inspect.StructType)
    return [_column_writer(_present(field.type)) for field in described.fields]


def _present(kind: inspect.Type) -> inspect.Type:
    """`X`, of `X | None`."""
    return kind.types[0] if isinstance(kind, inspect.UnionType) else kind


def _name(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.Metadata) and kind.extra_json_schema:
        return str(kind.extra_json_schema["title"])
    return _NAMES.get(type(kind), "text")


def _column_writer(kind: inspect.Type) -> Callable[[Sequence[Any]], Iterable[bytes]]:
    if isinstance(kind, inspect.ListType):
        return _list_writer(_name(_present(kind.item_type)))
    oid = psycopg.postgres.types[_name(kind)].oid
    write, null = _value_writer(_name(kind), oid), _size(oid) + _NULL

    def column(values: Sequence[Any]) -> Iterable[bytes]:
        if values.count(first := values[0]) == len(values):
            return [null if first is None else write(first)] * len(values)
        return [null if value is None else write(value) for value in values]

    return column


def _value_writer(name: str, oid: int) -> Callable[[Any], bytes]:
    """A field is its type, its size and its bytes."""
    head = Layout("!ii").pack
    if name in _NUMBERS:
        layout = Layout(f"!ii{_NUMBERS[name]}")
        return partial(layout.pack, oid, layout.size - 8)
    if name == "uuid":
        start, from_hex = head(oid, 16), bytes.fromhex
        return lambda value: start + from_hex(value.replace("-", ""))
    if name == "bytea":
        return lambda value: head(oid, len(value)) + value
    return lambda value: head(oid, len(data := value.encode())) + data


def _list_writer(name: str) -> Callable[[Sequence[Any]], Iterable[bytes]]:
    info = psycopg.postgres.types[name]
    write_item, write = _value_writer(name, info.oid), _value_writer("bytea", info.array_oid)
    null = _size(info.array_oid) + _NULL

    @lru_cache(maxsize=256)
    def field(*items: object) -> bytes:
        return write(_array(info.oid, [_NULL if item is None else write_item(item)[4:] for item in items]))

    return lambda values: [null if items is None else field(*items) for items in values]
