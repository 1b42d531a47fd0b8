"""Storing a dataset's rendered cases, once, in constant memory."""

from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import NamedTuple

from evalfleet_ledger.database import Transaction
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.places import unit_of
from evalfleet_ledger.plan import Case, size_of
from evalfleet_ledger.slot_ids import CASES_MAX
from evalfleet_ledger.text import json_packer, pack, unpack, unpack_json

_json, _sorted_json = json_packer(sort_keys=False), json_packer(sort_keys=True)
_SELECT = "SELECT id, digest, inputs_digest, size FROM case_sets"


class CaseSet(NamedTuple):
    id: int
    digest: str
    inputs_digest: str
    size: int


def known(tx: Transaction, source_digest: str) -> CaseSet | None:
    """The cases that this very file and these templates gave before."""
    found = tx.rows(f"{_SELECT} WHERE :source = ANY(sources)", source=source_digest)
    return CaseSet(*found[0]) if found else None


def by_id(tx: Transaction, set_id: int) -> CaseSet:
    return CaseSet(*tx.rows(f"{_SELECT} WHERE id = :id", id=set_id)[0])


def _first(tx: Transaction, set_id: int) -> Case:
    case_id, *parts = tx.rows(
        "SELECT case_id, messages, targets, fields FROM cases WHERE case_set_id = :id AND case_no = 1",
        id=set_id,
    )[0]
    return Case(unpack(case_id), *map(unpack_json, parts))


def instructions(tx: Transaction, set_id: int) -> list[str]:
    """The first case's system messages."""
    return [message["content"] for message in _first(tx, set_id).messages if message["role"] == "system"]


def prompt_bytes(tx: Transaction, set_id: int) -> int:
    return int(tx.value("SELECT prompt_bytes FROM case_sets WHERE id = :id", id=set_id))


def store(
    tx: Transaction,
    cases: Iterable[tuple[int, Case]],
    *,
    source_digest: str,
    label: str,
    has_ids: bool,
    fields_but: Collection[str] | None = None,
) -> CaseSet:
    """Stream in (line, case) pairs, or find the set that holds the same cases in any order.

    A case's input is its messages and, if `fields_but` is given, all its fields but those.
    """
    tx.rows("SAVEPOINT loading")
    set_id = tx.value("SELECT nextval(pg_get_serial_sequence('case_sets', 'id'))")
    found, total_bytes = _copy(tx, set_id, cases, label, fields_but)
    # Two commands may load the same cases at once, under different eval names.
    tx.rows("SELECT pg_advisory_xact_lock(2, hashtext(:digest))", digest=found.digest)
    if old := tx.rows(f"{_SELECT} WHERE digest = :digest", digest=found.digest):
        tx.rows("ROLLBACK TO loading")
        found = CaseSet(*old[0])
    else:
        _number_repeats(tx, set_id, label, has_ids)
        tx.rows(
            "INSERT INTO case_sets (id, digest, inputs_digest, size, prompt_bytes)"
            " VALUES (:id, :digest, :inputs_digest, :size, :prompt_bytes)",
            **found._asdict(),
            prompt_bytes=total_bytes,
        )
    tx.rows("RELEASE loading")
    tx.rows(
        "UPDATE case_sets SET sources = array_append(sources, :source) WHERE id = :id",
        id=found.id,
        source=source_digest,
    )
    return found


def _hash(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def _copy(
    tx: Transaction,
    set_id: int,
    cases: Iterable[tuple[int, Case]],
    label: str,
    fields_but: Collection[str] | None,
) -> tuple[CaseSet, int]:
    # Sums of hashes do not depend on the rows' order, and need no memory.
    size = cases_sum = inputs_sum = total_bytes = 0
    columns = (
        "case_set_id, case_no, line, occurrence, case_id, digest, input_digest, messages, targets, fields"
    )
    with tx.copy(f"COPY cases ({columns}) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int4"] * 4 + ["bytea"] * 6)  # In this format, text and a uuid are just their bytes.
        for size, (line, case) in enumerate(cases, 1):
            if size > CASES_MAX:
                raise UsageError(f"{label} has over {CASES_MAX:,} rows. Split it into several evals.")
            case_id, messages = pack(case.id).encode(), _json(case.messages)
            targets, fields = _json(case.targets), _sorted_json(case.fields)
            seen = (
                b""
                if fields_but is None
                else _sorted_json({k: v for k, v in case.fields.items() if k not in fields_but})
            )
            input_digest = _hash(messages + seen)
            digest = _hash(input_digest + targets + fields)
            cases_sum += int.from_bytes(_hash(digest + case_id))
            inputs_sum += int.from_bytes(input_digest)
            total_bytes += size_of(case.messages)
            copy.write_row((set_id, size, line, 1, case_id, digest, input_digest, messages, targets, fields))
    if not size:
        raise UsageError(f"{label} has no rows. Add at least one case.")
    of_cases, of_inputs = (_hash(b"%d:%d" % (size, total)).hex() for total in (cases_sum, inputs_sum))
    return CaseSet(set_id, of_cases, of_inputs, size), total_bytes


def _repeats(column: str) -> str:
    """The second and later cases with the same value in this column."""
    return f"""
        SELECT * FROM (
            SELECT case_no, case_id, line, first_value(line) OVER same AS first_line, row_number() OVER same AS n
            FROM cases WHERE case_set_id = :id WINDOW same AS (PARTITION BY {column} ORDER BY case_no)
        ) AS numbered WHERE n > 1"""


def _has_repeats(tx: Transaction, set_id: int, column: str) -> bool:
    """Most datasets have none, and hashing tells that in a fraction of the time of numbering."""
    groups = f"SELECT FROM cases WHERE case_set_id = :id GROUP BY {column} HAVING count(*) > 1"
    return bool(tx.value(f"SELECT count(*) FROM ({groups}) AS repeated", id=set_id))


def _number_repeats(tx: Transaction, set_id: int, label: str, has_ids: bool) -> None:
    by_id = 'case_id COLLATE "C"'
    changes = {"input_digest": "occurrence = r.n", by_id: "case_id = c.case_id || '-' || r.n"}
    repeated = [column for column in changes if _has_repeats(tx, set_id, column)]
    if has_ids and by_id in repeated:
        [twin] = tx.rows(f"{_repeats(by_id)} ORDER BY line LIMIT 1", id=set_id)
        raise UsageError(
            f"{label}, {unit_of(label)}s {twin.first_line} and {twin.line}: both have the id {unpack(twin.case_id)!r}. "
            "Give each row its own id, or remove `id` from `dataset`."
        )
    for column in repeated:
        with tx.without_nested_loops():
            tx.rows(
                f"""UPDATE cases c SET {changes[column]} FROM ({_repeats(column)}) r
                WHERE c.case_set_id = :id AND c.case_no = r.case_no""",
                id=set_id,
            )
