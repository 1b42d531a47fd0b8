"""Small look-ups for the viewer's pages. None grows with the run."""

from typing import Any, NamedTuple

from evalfleet_ledger.plan import Case
from evalfleet_ledger.reading.records import case_named, case_numbered
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.slot_ids import PER_CASE, slot_id
from evalfleet_ledger.text import pack, unpack, unpack_json

_SAMPLE_CASES = 100


class Repetition(NamedTuple):
    rep: int
    filled: bool
    scores: list[float | None]  # By grader.
    evidence: str | None


def repetitions(view: Snapshot, case_no: int) -> list[Repetition]:
    rows = view.rows(
        f"""SELECT s.id % {PER_CASE}, s.state = 'done', coalesce(r.scores, '{{}}'), r.evidence
        FROM slots s LEFT JOIN LATERAL (SELECT * FROM results WHERE slot_id = s.id LIMIT 1) r ON true
        WHERE s.id BETWEEN :base AND :base + {PER_CASE - 1} ORDER BY s.id""",
        base=slot_id(view.run.id, case_no, 0),
    )
    return [Repetition._make(row) for row in rows]


def prompts(view: Snapshot, case_ids: list[str]) -> dict[str, str]:
    rows = view.rows(
        f"SELECT case_id, messages FROM unnest(CAST(:ids AS text[])) AS id, LATERAL {case_named('id')}",
        ids=[pack(case_id) for case_id in case_ids],
    )
    return {unpack(case_id): Case("", unpack_json(messages), [], {}).prompt for case_id, messages in rows}


def sample(view: Snapshot) -> list[tuple[dict[str, Any], list[str]]]:
    """The fields and targets of cases from all over the dataset, which may be sorted or may cycle."""
    size = len(view.cases)
    numbers = {i * 15_485_863 % size + 1 for i in range(_SAMPLE_CASES)}
    rows = view.rows(
        f"SELECT fields, targets FROM unnest(CAST(:numbers AS int[])) AS n, LATERAL {case_numbered('n')}",
        numbers=sorted(numbers),
    )
    return [(unpack_json(fields), unpack_json(targets)) for fields, targets in rows]
