"""A run's scores, split by a column of its dataset."""

from typing import NamedTuple

from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.reading.totals import ScoreSums, by_case, case_sums, each_grader, to_sums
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


def parts(view: Snapshot, column: str, others: list[str], limit: int) -> list[Part]:
    """`others` is the evidence of outputs to leave out."""
    totals = "".join(f", n{i}, total{i}, silent{i}" for i in range(1, len(view.run.plan.graders) + 1))
    view.avoid_loops()
    if view.run.plan.repetitions == 1:
        # Postgres takes parsing JSON to be free, and would not share it out. Repetitions must be added up in order.
        view.connection.rows("SET LOCAL parallel_tuple_cost = 0")
    # Cases come in any order, so those that are alike are counted, and the counts are added up in one order.
    rows = view.rows(
        f"""
        SELECT value, sum(alike)::bigint, {each_grader(view, "coalesce(sum(silent# * alike), 0)", "bigint")},
               {case_sums(view, "alike")}
        FROM (
            SELECT value{totals}, count(*) AS alike FROM (
                SELECT case_no, nullif(({FIELDS})::json ->> CAST(:column AS text), '') AS value
                FROM cases WHERE case_set_id = :case_set OFFSET 0
            ) AS parsed LEFT JOIN ({by_case(view, "others")}) AS by_case USING (case_no)
            GROUP BY value{totals} ORDER BY alike{totals}
        ) AS counted GROUP BY 1 LIMIT :limit""",
        column=pack(column),
        others=others,
        limit=limit,
    )
    return [
        Part(value and unpack(value), cases, to_sums(sums), no_answer)
        for value, cases, no_answer, *sums in rows
    ]
