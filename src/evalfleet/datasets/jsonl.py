"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator

import msgspec

from evalfleet.datasets.source import Dataset, Row
from evalfleet.datasets.values import TOO_DEEP, Records
from evalfleet_workers.templates.cells import LENIENT, number

_REMEDY = "Write one whole JSON object on each line"
_RENAME = "; for a JSON array or indented objects, give the file the extension .json"

_decode = msgspec.json.Decoder(float_hook=number).decode


def explain(error: Exception, character: int = 0) -> str:
    if isinstance(error, json.JSONDecodeError):
        text = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        found = repr(text) if text else "the end"
        return f"not valid JSON at character {character} ({error.msg.removesuffix(' at')} at {found})"
    return TOO_DEEP if isinstance(error, RecursionError) else "a number has too many digits. Put it in quotes"


def _decode_leniently(line: str, at: int, dataset: Dataset) -> object:
    """Takes what Python's json writes and msgspec refuses: NaN, and lone surrogates."""
    try:
        return LENIENT.decode(line.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        problem = f"{explain(error, error.pos + 1)}. {_REMEDY}"
        if line.strip() in ("[", "{") or line.lstrip().startswith("[{"):
            problem += _RENAME
    except (RecursionError, ValueError) as error:
        problem = explain(error)
    raise dataset.error(at, f"{problem}.")


def read(dataset: Dataset) -> Iterator[tuple[int, Row]]:
    checked = Records(dataset).checked
    for at, line in enumerate(dataset.lines(), 1):
        try:
            row = _decode(line)
        except (msgspec.DecodeError, RecursionError):
            if not line.lstrip("\ufeff").strip():
                continue
            row = _decode_leniently(line, at, dataset)
        if not isinstance(row, dict):
            raise dataset.error(at, f"not a JSON object. {_REMEDY}{_RENAME * isinstance(row, list)}.")
        yield at, checked(at, row)
