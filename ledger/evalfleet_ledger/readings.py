"""Documents derived from a run, kept because working them out again is slow. Any of them may be lost."""

from typing import Any, NamedTuple

import psycopg

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable
from evalfleet_ledger.text import pack_json, unpack_json


class Stored(NamedTuple):
    stamp: str
    document: Any


def load(ledger: Ledger, run_id: int, name: str) -> Stored | None:
    found = ledger.rows(
        "SELECT stamp, document FROM readings WHERE run_id = :run AND name = :name", run=run_id, name=name
    )
    return Stored(found[0].stamp, unpack_json(found[0].document)) if found else None


def store(ledger: Ledger, run_id: int, name: str, reading: Stored) -> bool:
    """False if this role or server may only read, or the run has been deleted."""
    try:
        ledger.rows(
            """INSERT INTO readings VALUES (:run, :name, :stamp, :document)
            ON CONFLICT (run_id, name) DO UPDATE SET stamp = excluded.stamp, document = excluded.document""",
            run=run_id,
            name=name,
            stamp=reading.stamp,
            document=pack_json(reading.document),
        )
    except (psycopg.ProgrammingError, psycopg.IntegrityError, LedgerUnavailable):
        return False
    return True
