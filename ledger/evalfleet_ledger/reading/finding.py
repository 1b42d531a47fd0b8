"""Finding a run's slots by outcome and by text, a page at a time.

No index serves these filters, because each would slow every commit. So the run is read in windows of slot ids,
two at once, until the page is full or the time is up. A page that ran out of time says where to go on.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal, NamedTuple

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.runs import Run
from evalfleet_ledger.slot_ids import OURS, PER_CASE, PER_RUN, case_no_sql, slot_id
from evalfleet_ledger.text import pack, pack_json

Show = Literal["all", "wrong", "correct", "gap", "truncated", "refused", "limited", "mismatched"]

_WINDOW_SLOTS = (500, 25_000)  # The first, and the largest.
_FEW_GAPS = 50_000
# What a case's stored messages hold besides their text. Within a text, every quote is escaped.
_STRUCTURE = r'"(role|type)":"\w+"|"(content|text)":|"url":"[^"]*"'


class Filter(NamedTuple):
    show: Show = "all"
    grader_no: int | None = None  # From 0. None: wrong by any grader, correct by all.
    reason: str = ""  # Of a gap.
    search: str = ""


class Found(NamedTuple):
    slot_ids: list[int]  # In the order of the search.
    more_after: int | None  # Where to go on. None: the run has no more.


def find(
    ledger: Ledger,
    run: Run,
    wanted: Filter,
    is_mismatch: Callable[[str], bool],
    *,
    after: int | None = None,
    backwards: bool = False,
    limit: int,
    budget_s: float,
) -> Found:
    """The slots past `after`. `is_mismatch` judges a result's evidence."""
    deadline = time.monotonic() + budget_s
    scan = partial(_scan, ledger, run, wanted, is_mismatch, backwards, limit + 1)
    windows = list(_windows(run, after, backwards, whole=_has_few_gaps(run, wanted) and not wanted.search))
    found: list[int] = []
    with ThreadPoolExecutor(2) as pool:
        ahead = [pool.submit(scan, *window) for window in windows[:2]]
        for i, (first, last) in enumerate(windows):
            if i == len(ahead):
                return Found(found, last + 1 if backwards else first - 1)
            found += ahead[i].result()
            if len(found) > limit:
                return Found(found[:limit], found[limit - 1])
            if len(ahead) < len(windows) and time.monotonic() < deadline:
                ahead.append(pool.submit(scan, *windows[len(ahead)]))
    return Found(found, None)


def _windows(run: Run, after: int | None, backwards: bool, *, whole: bool) -> Iterator[tuple[int, int]]:
    reps = run.plan.repetitions
    low, high = slot_id(run.id, 1, 1), slot_id(run.id, run.slots // reps, reps)
    if after is not None:
        low, high = (low, min(high, after - 1)) if backwards else (max(low, after + 1), high)
    slots = run.slots if whole else _WINDOW_SLOTS[0]
    while low <= high:
        span = -(-slots // reps) * PER_CASE
        if backwards:
            yield max(low, high - span + 1), high
            high -= span
        else:
            yield low, min(high, low + span - 1)
            low += span
        slots = min(slots * 3, _WINDOW_SLOTS[1])


def _has_few_gaps(run: Run, wanted: Filter) -> bool:
    """Then the index of gaps is the quicker way to them."""
    return wanted.show == "gap" and run.slots - run.results <= _FEW_GAPS


def _scan(
    ledger: Ledger,
    run: Run,
    wanted: Filter,
    is_mismatch: Callable[[str], bool],
    backwards: bool,
    limit: int,
    first: int,
    last: int,
) -> list[int]:
    params: dict[str, Any] = {"run": run.id, "case_set": run.case_set_id, "first": first, "last": last}
    params |= {"reason": pack(wanted.reason), "finish": wanted.show, "unwanted": []}
    rows = f"SELECT * FROM ({_shown(run, wanted)}) AS shown WHERE id BETWEEN :first AND :last"
    if wanted.search:
        params |= {
            "text": pack(wanted.search),
            "json": pack_json(wanted.search)[1:-1],
            "structure": _STRUCTURE,
        }
        rows += f" AND id = ANY (ARRAY({_hits(run, wanted.search)}))"
    order = ("id + 0" if _has_few_gaps(run, wanted) else "id") + " DESC" * backwards
    statement = f"{rows} ORDER BY {order} LIMIT {limit}"
    with ledger.snapshot() as tx:
        # Statistics know nothing of a new run, and starting a parallel scan would cost more than a window.
        tx.rows("SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0")
        while True:
            found = tx.rows(statement, **params)
            # Attribution is a rule in Python. A run has few kinds of evidence, so each is judged as it turns up.
            kinds = {row.evidence for row in found if row.evidence is not None}
            unwanted = [kind for kind in kinds if is_mismatch(kind) != (wanted.show == "mismatched")]
            if not unwanted:
                return [row.id for row in found]
            params["unwanted"] += unwanted


def _shown(run: Run, wanted: Filter) -> str:
    """SQL for the slots with this outcome. `evidence` is null where it does not matter whose result it is."""
    slots = "SELECT id, NULL AS evidence FROM slots"
    judged = "SELECT slot_id AS id, evidence FROM results WHERE evidence <> ALL (CAST(:unwanted AS text[]))"
    scores = "scores" if wanted.grader_no is None else f"ARRAY[scores[{wanted.grader_no + 1}]]"
    match wanted.show:
        case "all":
            return slots
        case "gap":
            gaps = (
                "run_id = :run AND state <> 'done'" if _has_few_gaps(run, wanted) else "state || '' <> 'done'"
            )
            fence = " OFFSET 0" * _has_few_gaps(run, wanted)
            return f"{slots} WHERE {gaps}{' AND reason = :reason' * bool(wanted.reason)}{fence}"
        case "wrong":
            return f"{judged} AND 1 > ANY ({scores})"
        case "correct":
            return f"{judged} AND 1 = ALL ({scores}) AND scores <> '{{}}'"
        case "mismatched":
            return judged
        case _:
            return "SELECT slot_id AS id, NULL AS evidence FROM results WHERE finish = :finish"


def _hits(run: Run, search: str) -> str:
    """SQL for the slots of a window whose case, output or error holds the text, in either case."""
    # Folding ASCII alone is quicker, and enough for scripts that have no capitals.
    collate = ' COLLATE "C"' * all(char.isascii() or char.lower() == char.upper() for char in search)

    def holds(column: str, needle: str = "text") -> str:
        return f"strpos(lower({column}{collate}), lower(CAST(:{needle} AS text){collate})) > 0"

    said = holds("regexp_replace(messages, :structure, '', 'g')", "json")
    first, last = (case_no_sql(f"CAST(:{end} AS bigint)") for end in ("first", "last"))
    own = f"""
        SELECT {run.id * PER_RUN} + case_no::bigint * {PER_CASE} + generate_series(1, {run.plan.repetitions})
        FROM (
            SELECT case_no FROM cases
            WHERE case_set_id = :case_set AND case_no BETWEEN {first} AND {last}
              AND ({holds("case_id")} OR {holds("targets", "json")}
                   OR CASE WHEN {holds("messages", "json")} THEN {said} END)
            ORDER BY case_no) AS matching
        UNION ALL
        SELECT slot_id FROM attempts WHERE {OURS}
          AND ({holds("output")} AND outcome <> 'superseded' OR {holds("detail")})"""
    carried_over = f"""
        UNION ALL
        SELECT id FROM slots s WHERE id BETWEEN :first AND :last AND basis IS NOT NULL
          AND (SELECT {holds("output")} FROM attempts WHERE id = s.attempt_id)"""
    return own + carried_over * (run.compatibility != "fresh")
