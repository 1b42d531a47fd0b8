"""A run's rows, one by one and in slot order, with their text unpacked.

Joins are written as LATERAL ... LIMIT 1 or as subqueries. Those stay look-ups by key whatever the statistics
say, so the first row comes at once and no table is ever hashed with its replies.
"""

from collections.abc import Iterator
from typing import Any

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.reading.totals import PRICED
from evalfleet_ledger.slot_ids import OURS, PER_CASE, case_no_sql
from evalfleet_ledger.text import pack, unpack, unpack_json

Record = dict[str, Any]

_DOCUMENTS = frozenset({"messages", "targets", "fields"})


def case_of(slot_id: str) -> str:
    """SQL for the row of `cases` that a slot of this run is for."""
    return case_numbered(case_no_sql(slot_id))


def case_numbered(number: str, case_set: str = "case_set") -> str:
    # Only the primary key gives this order. With "=" alone, Postgres may take the index of ids for a set that
    # its statistics do not know, and walk the whole set for each look-up.
    return f"""(
        SELECT * FROM cases WHERE case_set_id = :{case_set} AND case_no BETWEEN {number} AND {number}
        ORDER BY case_no LIMIT 1) AS cases"""


def case_named(case_id: str) -> str:
    """As above, but only the index of ids gives this order."""
    return f"""(
        SELECT * FROM cases WHERE case_set_id = :case_set AND case_id BETWEEN {case_id} AND {case_id}
        ORDER BY case_id LIMIT 1) AS cases"""


def case_no(view: Snapshot, case_id: str) -> int:
    found = view.rows(f"SELECT case_no FROM {case_named(':id')}", id=pack(case_id))
    if not found:
        first = view.rows("SELECT case_id FROM cases WHERE case_set_id = :case_set ORDER BY case_no LIMIT 3")
        raise UsageError(
            f"{view.run.name} has no case {case_id!r}. Its first cases are "
            f"{', '.join(repr(unpack(row.case_id)) for row in first)}; `evalfleet export` lists them all."
        )
    return int(found[0].case_no)


def slots(view: Snapshot, **bounds: int) -> Iterator[Record]:
    """Each slot with its case, its output if it has one, and its bill. `bounds`: `first` and `last`."""
    return _slots(view, "BETWEEN :first AND :last", **bounds)


def slots_with_ids(view: Snapshot, ids: list[int]) -> Iterator[Record]:
    return _slots(view, "= ANY (CAST(:ids AS bigint[]))", ids=ids)


def _slots(view: Snapshot, which: str, /, **params: Any) -> Iterator[Record]:
    sql = f"""
        SELECT k.case_id, s.id % {PER_CASE} AS rep, k.messages, k.targets, k.fields,
               s.state, s.reason, s.detail, s.basis, coalesce(r.scores, s.scores) AS scores,
               a.id::text AS attempt_id, a.outcome AS finish, a.evidence, a.output, a.reasoning, b.*,
               (SELECT json_object_agg(replace(grader_digest::text, '-', ''),
                                       json_build_array(score, no_answer, extracted, why))
                FROM grades WHERE attempt_id = a.id AND case_digest = k.digest) AS grades
        FROM slots s
        CROSS JOIN LATERAL (SELECT * FROM {case_of("s.id")} LIMIT 1) k
        LEFT JOIN LATERAL (SELECT * FROM results WHERE slot_id = s.id LIMIT 1) r ON true
        LEFT JOIN LATERAL (
            SELECT * FROM attempts
            WHERE id = coalesce(r.attempt_id, CASE WHEN s.answered THEN s.attempt_id END) LIMIT 1
        ) a ON true
        CROSS JOIN LATERAL (
            SELECT count(*) AS requests, count(*) - count(input_tokens) AS requests_usage_unknown,
                   CASE WHEN count(*) = 0 THEN 0 ELSE sum(input_tokens) END AS input_tokens,
                   CASE WHEN count(*) = 0 THEN 0 ELSE sum(output_tokens) END AS output_tokens,
                   CASE WHEN count(*) = count(cost_usd) OR bool_or({PRICED})
                        THEN coalesce(sum(cost_usd), 0) END AS cost_usd,
                   sum(latency_ms) FILTER (WHERE attempt_id = a.id AND role <> 'judge') AS latency_ms
            FROM requests WHERE slot_id = s.id
        ) b
        WHERE s.id {which} ORDER BY s.id"""
    names = {grader.name: grader.digest for grader in view.run.plan.graders}
    for record in _records(view, sql, **params):
        stored = record["grades"] or {}
        record["grades"] = {name: _grade(*stored[key]) for name, key in names.items() if key in stored}
        record["scores"] = {
            name: score
            for name, score in zip(names, record["scores"] or (), strict=False)
            if score is not None
        }
        yield record


def _grade(score: float | None, no_answer: bool, extracted: str | None, why: str | None) -> Record:
    return {
        "score": None if score is None else float(score),
        "no_answer": no_answer,
        "extracted": extracted and unpack(extracted),
        "why": why and unpack(why),
    }


def _attempts(condition: str) -> str:
    return f"""
        SELECT (SELECT case_id FROM {case_of("slot_id")}) AS case_id, slot_id % {PER_CASE} AS rep,
               id::text AS attempt_id, number, outcome, detail, evidence, output, reasoning,
               worker_id::text AS worker_id, started_at, ended_at
        FROM attempts WHERE {condition} ORDER BY slot_id, number"""


def _requests(condition: str) -> str:
    return f"""
        SELECT (SELECT case_id FROM {case_of("slot_id")}) AS case_id, slot_id % {PER_CASE} AS rep,
               id::text AS request_id, attempt_id::text AS attempt_id, role, purpose, name, api, provider,
               model, fallback, served_model, outcome, status, detail, input_tokens, output_tokens,
               cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd, latency_ms, opened_at,
               provider_request_id, messages, reply
        FROM requests WHERE {condition} ORDER BY slot_id, opened_at"""


def attempts(view: Snapshot, **bounds: int) -> Iterator[Record]:
    return _records(view, _attempts(OURS), **bounds)


def requests(view: Snapshot, **bounds: int) -> Iterator[Record]:
    return _records(view, _requests(OURS), **bounds)


def borrowed(view: Snapshot, attempt_id: str) -> tuple[Record, list[Record]]:
    """An attempt of another run and its requests there. Their `case_id` means nothing in this run."""
    [attempt] = _records(view, _attempts("id = :id"), id=attempt_id)
    its_own = "attempt_id = :id AND slot_id = (SELECT slot_id FROM attempts WHERE id = :id)"
    return attempt, list(_records(view, _requests(its_own), id=attempt_id))


def _records(view: Snapshot, sql: str, /, **params: Any) -> Iterator[Record]:
    keys: tuple[str, ...] = ()
    for row in view.stream(sql, **params):
        keys = keys or row._fields
        record: Record = dict(zip(keys, row, strict=True))
        for key, value in record.items():
            # `evidence` stays packed, as `identity` takes it. Packed text is never ASCII.
            if type(value) is str and (key in _DOCUMENTS or not value.isascii()) and key != "evidence":
                record[key] = unpack_json(value) if key in _DOCUMENTS else unpack(value)
        yield record
