"""A run's scores, split by a column of its dataset."""

from contextlib import closing
from operator import add
from typing import NamedTuple

from evalfleet_ledger.reading.graded import (
    ScoreSums,
    added,
    by_case,
    case_sums,
    cases_in,
    each_grader,
    to_sums,
)
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.text import pack, unpack, unpack_json

_SAMPLE_CASES = 200

# A case's fields as JSON that Postgres takes. It refuses an escaped NUL, so that is packed, and Infinity.
# Escaped backslashes go first, or the text \u0000 would be taken for a NUL.
FIELDS = rf"""CASE WHEN strpos(fields, E'\\u0000') + strpos(fields, 'Infinity') = 0 THEN fields ELSE regexp_replace(
    replace(replace(fields, E'\\\\', E'\\u005c'), E'\\u0000', '{pack(chr(0))}'),
    '(?<=[,:[-])Infinity(?=[],}}])', '1e999', 'g') END"""


def names(view: Snapshot) -> list[str]:
    """The columns of the first cases. In JSON Lines a later row may have more."""
    rows = view.rows(f"SELECT fields FROM cases WHERE case_set_id = :case_set AND case_no <= {_SAMPLE_CASES}")
    return sorted({name for row in rows for name in unpack_json(row.fields)})


class Part(NamedTuple):
    """The cases that have one value."""

    value: str | None  # Anything but a string is JSON. None: null, blank or missing.
    cases: int
    sums: list[ScoreSums]  # By grader.
    no_answer: list[int]

    def plus(self, other: "Part") -> "Part":
        no_answer = list(map(add, self.no_answer, other.no_answer))
        return Part(self.value, self.cases + other.cases, added(self.sums, other.sums), no_answer)


def parts(view: Snapshot, column: str, others: list[str], values_max: int) -> list[Part] | None:
    """`others` is the evidence of outputs to leave out. None: the column has too many values."""
    rows = view.by_window(
        lambda cases: (
            f"""
        SELECT value, count(*), {each_grader(view, "coalesce(sum(silent#), 0)", "bigint")}, {case_sums(view)}
        FROM (
            SELECT case_no, nullif(({FIELDS})::json ->> CAST(:column AS text), '') AS value
            FROM {cases_in(cases)} OFFSET 0
        ) AS parsed LEFT JOIN ({by_case(view, cases, "others")}) AS by_case USING (case_no)
        GROUP BY 1 LIMIT {values_max + 1}"""
        ),
        column=pack(column),
        others=others,
    )
    found: dict[str | None, Part] = {}
    with closing(rows):
        for value, cases, no_answer, *sums in rows:
            part = Part(value and unpack(value), cases, to_sums(sums), no_answer)
            found[value] = found[value].plus(part) if value in found else part
            if len(found) > values_max:
                return None
    return list(found.values())
