"""Two runs, case by case. docs/statistics.md says which cases are paired."""

from collections.abc import Iterable, Sequence
from heapq import nsmallest
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from evalfleet_ledger.reading import columns
from evalfleet_ledger.reading.columns import FIELDS
from evalfleet_ledger.reading.graded import added, by_case
from evalfleet_ledger.reading.records import case_numbered
from evalfleet_ledger.reading.snapshot import IN_ORDER, Snapshot
from evalfleet_ledger.text import pack, unpack

Direction = Literal["better", "worse"]

# The same fractions, added up in another order, differ by less than this.
_MOVED = {"better": "b - a > 1e-9", "worse": "a - b > 1e-9", None: "abs(b - a) > 1e-9"}


class Side(NamedTuple):
    view: Snapshot
    others: list[str]  # The evidence of outputs to leave out.


class Pairing(Struct, frozen=True):
    shared: int  # Cases that are in both runs.
    only_a: int
    only_b: int
    other_prompt: int  # Shared, but put to the model differently.
    other_target: int  # Shared, but graded against another target.
    id_conflicts: int  # Ids that both runs have, for different cases. These are not shared.


class Flip(Struct, frozen=True):
    case_id: str  # In the first run.
    case_id_b: str
    a: float  # The case's mean score.
    b: float


class PairSums(NamedTuple):
    # Over the cases that are scored in both runs.
    cases: int = 0
    a_sum: float = 0
    b_sum: float = 0
    total: float = 0  # Of the differences.
    square_total: float = 0
    better: int = 0
    worse: int = 0
    # Over the shared cases.
    a_results: int = 0
    a_score_sum: float = 0
    b_results: int = 0
    b_score_sum: float = 0


def _numbered(case_set: str, row: str) -> str:
    # With no columns to go by, the prompt is all that there is.
    return f"""
        SELECT *, row_number() OVER (PARTITION BY key ORDER BY case_no) AS nth FROM (
            SELECT case_no, case_id, input_digest, hashtextextended(targets, 0) AS target,
                   CASE WHEN fields = '{{}}' THEN input_digest ELSE md5({row})::uuid END AS key
            FROM cases WHERE case_set_id = :{case_set}
        ) AS keyed"""


def _other_cases(row: str) -> str:
    """Equal rows are paired first and then, of the rest, equal prompts. Twins pair off in order."""
    return f"""
    by_row AS (
        SELECT a.case_no AS a_no, a.case_id AS a_id, a.input_digest AS a_input, a.target AS a_target,
               b.case_no AS b_no, b.case_id AS b_id, b.input_digest AS b_input, b.target AS b_target
        FROM ({_numbered("case_set", row)}) a FULL JOIN ({_numbered("case_set_b", row)}) b USING (key, nth)
    ), matched AS (
        SELECT a_no, b_no, a_input <> b_input AS other_prompt, a_target <> b_target AS other_target, a_id, b_id
        FROM by_row WHERE a_no IS NOT NULL AND b_no IS NOT NULL
        UNION ALL
        SELECT a.a_no, b.b_no, false, a.a_target <> b.b_target, a.a_id, b.b_id
        FROM (
            SELECT *, row_number() OVER (PARTITION BY a_input ORDER BY a_no) AS nth FROM by_row WHERE b_no IS NULL
        ) a FULL JOIN (
            SELECT *, row_number() OVER (PARTITION BY b_input ORDER BY b_no) AS nth FROM by_row WHERE a_no IS NULL
        ) b ON a.a_input = b.b_input AND a.nth = b.nth)"""


def _added_columns(a: Snapshot, b: Snapshot) -> list[str]:
    """Columns that one dataset adds to the other. If each has its own, what is left may be only the ids."""
    fewer, more = sorted((set(columns.names(view)) for view in (a, b)), key=len)
    return [pack(name) for name in more - fewer] if fewer and fewer < more else []


_PAIRING = """
    SELECT ARRAY[count(a_no + b_no), count(*) - count(b_no), count(*) - count(a_no),
                 count(*) FILTER (WHERE other_prompt), count(*) FILTER (WHERE other_target),
                 (SELECT count(*) - count(DISTINCT coalesce(a_id, b_id) COLLATE "C") FROM matched
                  WHERE a_no + b_no IS NULL)]
    FROM matched"""


def _of_grader(a: int, b: int, direction: Direction | None) -> str:
    """Two columns, for the graders at these positions: a `PairSums`, and the largest flips, each led by its rank."""
    means = f"""(
        SELECT *, CASE WHEN b_n{b} > 0 THEN a_total{a} / a_n{a} END AS a,
                  CASE WHEN a_n{a} > 0 THEN b_total{b} / b_n{b} END AS b
        FROM paired) AS means"""
    return f"""
        (SELECT json_build_array(
            count(a), coalesce(sum(a), 0), coalesce(sum(b), 0),
            coalesce(sum(b - a), 0), coalesce(sum((b - a) * (b - a)), 0),
            count(*) FILTER (WHERE {_MOVED["better"]}), count(*) FILTER (WHERE {_MOVED["worse"]}),
            coalesce(sum(a_n{a}), 0), coalesce(sum(a_total{a}), 0),
            coalesce(sum(b_n{b}), 0), coalesce(sum(b_total{b}), 0)) FROM {means}),
        (SELECT coalesce(json_agg(json_build_array(rank, a_no, b_no, a, b)), '[]') FROM (
            SELECT -round(abs(b - a) * 1e9) AS rank, a_no, b_no, a, b FROM {means} WHERE {_MOVED[direction]}
            ORDER BY 1, 2 LIMIT :flips
        ) AS largest)"""


def pair(
    a: Side, b: Side, graders: Sequence[str], *, direction: Direction | None, offset: int, limit: int
) -> tuple[Pairing, list[PairSums], list[list[Flip]]]:
    """The sums and a page of flips for each of these graders, which both runs have. The largest flips come first."""
    view, case_set_b = a.view, b.view.run.case_set_id
    in_a, in_b = (_positions(side.view, graders) for side in (a, b))
    kept = "".join(f", a.n{i} AS a_n{i}, a.total{i} AS a_total{i}" for i in in_a)
    kept += "".join(f", b.n{i} AS b_n{i}, b.total{i} AS b_total{i}" for i in in_b)
    figures = "".join(f", {_of_grader(i, j, direction)}" for i, j in zip(in_a, in_b, strict=True))
    params = {"others_a": a.others, "others_b": b.others, "flips": offset + limit}
    rows: Iterable[Any]
    if view.run.case_set_id == case_set_b:
        rows = view.by_window(
            lambda cases: (
                f"""
            WITH paired AS (
                SELECT a.case_no AS a_no, b.case_no AS b_no{kept} FROM ({by_case(view, cases, "others_a")}) a
                FULL JOIN ({by_case(b.view, cases, "others_b")}) b USING (case_no))
            SELECT ARRAY[{len(view.cases)}, 0, 0, 0, 0, 0]{figures}"""
            ),
            **params,
        )
    else:
        new = _added_columns(view, b.view)
        row = f"(({FIELDS})::jsonb - CAST(:added AS text[]))::text" if new else "fields"
        view.tune(**IN_ORDER)
        rows = view.rows(
            f"""
            WITH {_other_cases(row)}, paired AS (
                SELECT a_no, b_no{kept} FROM matched
                LEFT JOIN ({by_case(view, view.cases, "others_a")}) a ON a.case_no = a_no
                LEFT JOIN ({by_case(b.view, b.view.cases, "others_b")}) b ON b.case_no = b_no
                WHERE a_no IS NOT NULL AND b_no IS NOT NULL)
            SELECT ({_PAIRING}){figures}""",
            case_set_b=case_set_b,
            added=new,
            **params,
        )
    sums = [PairSums()] * len(graders)
    flips: list[list[Any]] = [[] for _ in graders]
    for found in rows:
        sums = added(sums, [PairSums(*own) for own in found[1::2]])
        flips = [
            nsmallest(offset + limit, ours + theirs) for ours, theirs in zip(flips, found[2::2], strict=True)
        ]
    return Pairing(*found[0]), sums, [_named(view, case_set_b, own[offset:]) for own in flips]


def _positions(view: Snapshot, graders: Sequence[str]) -> list[int]:
    names = [grader.name for grader in view.run.plan.graders]
    return [names.index(grader) + 1 for grader in graders]


def _named(view: Snapshot, case_set_b: int, flips: list[Any]) -> list[Flip]:
    ids = view.rows(
        f"""SELECT (SELECT case_id FROM {case_numbered("a_no")}),
                   (SELECT case_id FROM {case_numbered("b_no", "case_set_b")})
            FROM unnest(CAST(:in_a AS int[]), CAST(:in_b AS int[])) AS page (a_no, b_no)""",
        case_set_b=case_set_b,
        in_a=[flip[1] for flip in flips],
        in_b=[flip[2] for flip in flips],
    )
    return [
        Flip(unpack(id_a), unpack(id_b), float(a), float(b))
        for (id_a, id_b), (*_, a, b) in zip(ids, flips, strict=True)
    ]
