"""A result's trace: one JSON document and its file's name, from the ledger alone."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from evalfleet_ledger.artifacts import Owed
from evalfleet_ledger.identity import credited_model, unpack_evidence
from evalfleet_ledger.reading import records
from evalfleet_ledger.reading.records import Record
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.runs import Run
from evalfleet_ledger.slot_ids import case_no_of, rep_of
from evalfleet_ledger.text import digest

FORMAT = 1
_SLUG_CHARS = 60
_NEAR_SLOTS = 20  # Reading this many unwanted slots costs about as much as a query of its own.
_OF_RESULT = ("attempt_id", "basis", "finish", "output", "reasoning", "scores", "grades")


class Trace(NamedTuple):
    slot_id: int
    name: str  # folder/file.json
    content: bytes


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text[:_SLUG_CHARS].lower()).strip("-") or "_"


def _folder(run: Run) -> str:
    """The digest keeps apart names that have one slug, and runs of one name from different ledgers."""
    unique = digest([run.name, run.created_at.timestamp()])[:8]
    return f"{_slug(run.plan.eval)}.{_slug(run.plan.label)}.{run.number}.{unique}"


def _plain(value: datetime | bytes) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.astimezone(UTC).isoformat()


def traces(view: Snapshot, wanted: Sequence[Owed]) -> Iterator[Trace]:
    """`wanted` is in slot order."""
    run, folder = view.run, _folder(view.run)
    for stretch in _stretches(wanted, run.plan.repetitions):
        bounds = {"first": stretch[0].slot_id, "last": stretch[-1].slot_id}
        slots = {(slot["case_id"], slot["rep"]): slot for slot in records.slots(view, **bounds)}
        attempts = _by_slot(records.attempts(view, **bounds))
        requests = _by_slot(records.requests(view, **bounds))
        for slot_id, case_id in stretch:
            key = (case_id, rep_of(slot_id))
            document = _document(view, slots[key], attempts[key], requests[key])
            name = f"{folder}/{case_no_of(slot_id):08}.{_slug(case_id)}.{rep_of(slot_id)}.json"
            yield Trace(slot_id, name, json.dumps(document, default=_plain).encode() + b"\n")


def _stretches(wanted: Sequence[Owed], reps: int) -> list[list[Owed]]:
    """Groups of slots that are near enough to be read as one range."""
    stretches: list[list[Owed]] = []
    last = 0
    for each in wanted:
        position = case_no_of(each.slot_id) * reps + rep_of(each.slot_id)
        if not stretches or position - last > _NEAR_SLOTS:
            stretches.append([])
        stretches[-1].append(each)
        last = position
    return stretches


def _by_slot(rows: Iterator[Record]) -> defaultdict[tuple[str, int], list[Record]]:
    grouped = defaultdict[tuple[str, int], list[Record]](list)
    for row in rows:
        grouped[row["case_id"], row["rep"]].append(row)
    return grouped


def _own(row: Record) -> Record:
    return {key: value for key, value in row.items() if key not in ("case_id", "rep", "evidence")}


def _document(view: Snapshot, slot: Record, attempts: list[Record], requests: list[Record]) -> Record:
    if slot["basis"]:
        attempt, its_requests = records.borrowed(view, slot["attempt_id"])
        attempts, requests = [attempt, *attempts], [*its_requests, *requests]
    return {
        "format": FORMAT,
        "run": view.run.name,
        "plan_digest": view.run.plan_digest,
        **{key: slot[key] for key in ("case_id", "rep", "messages", "targets", "fields", *_OF_RESULT)},
        "served_model": credited_model(unpack_evidence(slot["evidence"])),
        "attempts": [
            _own(attempt)
            | {"requests": [_own(q) for q in requests if q["attempt_id"] == attempt["attempt_id"]]}
            for attempt in attempts
        ],
    }
