"""The rows of `export` and `show`: the ledger's records, with attribution derived. Values are plain JSON."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

from evalfleet.reports.verdicts import Credit, credit, excluded
from evalfleet_ledger.plan import Case
from evalfleet_ledger.reading import records
from evalfleet_ledger.reading.records import Record
from evalfleet_ledger.reading.snapshot import Snapshot

_COLUMNS = {
    "results": """
        run case_id rep attempt_id gap_reason gap_detail dead_letter finish scores extracted no_answer
        excluded served_model attribution reused requests requests_usage_unknown input_tokens
        output_tokens cost_usd latency_ms target prompt output reasoning targets fields""",
    "attempts": """
        run case_id rep attempt_id number outcome detail served_model attribution worker_id started_at
        ended_at output reasoning""",
    "requests": """
        run case_id rep request_id attempt_id role purpose name api provider model fallback served_model
        outcome status detail input_tokens output_tokens cached_tokens cache_write_tokens
        reasoning_tokens cost_usd latency_ms opened_at provider_request_id messages reply""",
}
COLUMNS = {table: names.split() for table, names in _COLUMNS.items()}
BY_GRADER = ("scores", "extracted", "no_answer")  # Columns that map graders' names to values.

json_cell = json.JSONEncoder(ensure_ascii=False).encode  # A list or a mapping, in a flat file.


class Rows:
    """One run's rows. Each has at least the `COLUMNS` of its table."""

    def __init__(self, view: Snapshot) -> None:
        self._view = view
        self._run = view.run
        self._credit: Callable[[str], Credit] = lru_cache(1024)(partial(credit, view.run))

    def of(self, table: str) -> Iterator[Record]:
        read, shape = {
            "results": (records.slots, self.result),
            "attempts": (records.attempts, self.attempt),
            "requests": (records.requests, self.request),
        }[table]
        for record in read(self._view):
            row = shape(record)
            yield {column: row[column] for column in COLUMNS[table]}

    def result(self, slot: Record) -> Record:
        case = Case(slot["case_id"], slot["messages"], slot["targets"], slot["fields"])
        gap = slot["state"] != "done"
        return (
            slot
            | self._credited(slot)
            | {
                "run": self._run.name,
                "gap_reason": (slot["reason"] or "pending") if gap else None,
                "gap_detail": slot["detail"] if gap else None,
                "dead_letter": slot["state"] == "dead",
                "extracted": {name: grade["extracted"] for name, grade in slot["grades"].items()},
                "no_answer": {name: grade["no_answer"] for name, grade in slot["grades"].items()},
                "excluded": slot["output"] is not None
                and excluded(self._run, self._credit(slot["evidence"]).verdict, slot["finish"]),
                "reused": slot["basis"] is not None,
                "target": case.target,
                "prompt": case.prompt,
            }
        )

    def attempt(self, attempt: Record) -> Record:
        times = {key: _time(attempt[key]) for key in ("started_at", "ended_at")}
        return attempt | self._credited(attempt) | times | {"run": self._run.name}

    def request(self, request: Record) -> Record:
        reply = request["reply"]
        return request | {
            "run": self._run.name,
            "opened_at": _time(request["opened_at"]),
            "reply": None if reply is None else reply.decode(errors="backslashreplace"),
        }

    def _credited(self, record: Record) -> dict[str, Any]:
        if record["output"] is None or record["evidence"] is None:
            return {"served_model": None, "attribution": None, "attribution_reasons": []}
        found = self._credit(record["evidence"])
        return {
            "served_model": found.model,
            "attribution": found.verdict.value,
            "attribution_reasons": list(found.reasons),
        }


def _time(time: datetime | None) -> str | None:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}" if time else None
