"""Stored replies and text, for the checks that `evalfleet_workers.audit` adds."""

from collections.abc import Iterator, Mapping
from typing import Any

from evalfleet_ledger.audit.findings import Findings
from evalfleet_ledger.audit.scope import ATTEMPTS, REACHED, RESULTS, SLOTS
from evalfleet_ledger.outcomes import ANSWERS
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.slot_ids import OURS

_TEXT_COLUMNS = """
    SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
    WHERE attrelid = CAST(:table AS regclass) AND atttypid = 'text'::regtype"""


def replies(view: Snapshot) -> Iterator[Any]:
    """The raw replies that held an answer, of this run and of the attempts that it uses.

    `output` is the attempt's where this reply should be all of it: the case's own prompt, sent by `main`.
    """
    return view.stream(f"""
        SELECT q.id::text, q.attempt_id::text, q.api, q.reply, q.outcome, q.served_model, q.input_tokens,
               q.output_tokens, a.output, a.reasoning
        FROM requests q LEFT JOIN (SELECT id, output, reasoning FROM {ATTEMPTS} a) a
            ON a.id = q.attempt_id AND q.role = 'main' AND q.messages IS NULL
        WHERE {REACHED} AND q.outcome IN {ANSWERS} AND q.reply IS NOT NULL AND ({OURS} OR q.attempt_id IN (
            SELECT attempt_id FROM {RESULTS} r WHERE basis IS NOT NULL))""")


def find_secrets(view: Snapshot, findings: Findings, secrets: Mapping[str, str]) -> None:
    """Look for these variables' values. The text comes here, since a key sent to the server could be logged."""
    wanted = {name: value.encode(errors="surrogateescape") for name, value in secrets.items()}
    places = [
        ("runs", "id", "id = :run"),
        ("cases", "case_no", "case_set_id = :case_set"),
        ("slots", "id", "id BETWEEN :first AND :last AND detail IS NOT NULL"),
        ("attempts", "id", OURS),
        ("requests", "id", OURS),
        ("grades", "attempt_id", f"attempt_id IN (SELECT attempt_id FROM {SLOTS} s)"),
        ("behaviours", "digest", f"digest IN (SELECT behaviour FROM requests WHERE {OURS})"),
        ("artifacts", "slot_id", OURS),
        ("workers", "id", "true"),
    ]
    for table, key, condition in places if wanted else ():
        texts = view.rows(_TEXT_COLUMNS, table=table)[0][0]
        raw = " || coalesce(reply, '')" if table == "requests" else ""
        sql = f"SELECT {key}::text, convert_to(concat_ws(' ', {texts}), 'UTF8'){raw} FROM {table} WHERE {condition}"
        for row_id, content in view.stream(sql):
            for name, value in wanted.items():
                if value in content:
                    findings.add("secret", [f"{table} {row_id}: the value of {name}"])
