"""A run's cases, and one case."""

from functools import partial
from typing import Any, get_args

from evalfleet.reports.case import read_case
from evalfleet.reports.rows import Rows
from evalfleet.viewer.figures import is_mismatch
from evalfleet.viewer.rendering import url
from evalfleet.viewer.visit import NotFound, Page, Redirect, Visit
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.reading import browsing, records
from evalfleet_ledger.reading.finding import Filter, Show, find
from evalfleet_ledger.reading.records import Record
from evalfleet_ledger.reading.snapshot import snapshot_of
from evalfleet_ledger.runs import Run
from evalfleet_ledger.slot_ids import PER_CASE, PER_RUN, slot_id

PAGE_SLOTS = 50
FILTER_BUDGET_S = 0.3
SEARCH_BUDGET_S = 1.6


def _filter(visit: Visit, run: Run) -> tuple[Filter, dict[str, Any]]:
    """And the part of the query that says so."""
    graders = [grader.name for grader in run.plan.graders]
    show, grader = visit.choice("show", get_args(Show)), visit.choice("grader", graders)
    reason, search = visit.text("reason") * (show == "gap"), visit.text("q").strip()
    wanted = Filter(show or "all", grader and graders.index(grader), reason, search)
    return wanted, {"show": show, "grader": grader, "reason": reason, "q": search}


def result_rows(ledger: Ledger, run: Run, slot_ids: list[int]) -> list[Record]:
    with snapshot_of(ledger, run.id) as view:
        return list(map(Rows(view).result, records.slots_with_ids(view, slot_ids)))


def case_list(visit: Visit, run_id: str) -> Page | Redirect:
    """`after` and `before` are slot ids less the run's part. With `open`, it goes straight to the first case."""
    run = visit.run(run_id)
    wanted, query = _filter(visit, run)
    after, before = (visit.number(name, most=PER_RUN - 1) for name in ("after", "before"))
    backwards, opening = before is not None, bool(visit.text("open"))
    start = before if backwards else after
    found = find(
        visit.ledger,
        run,
        wanted,
        partial(is_mismatch, run),
        after=None if start is None else run.id * PER_RUN + start,
        backwards=backwards,
        limit=1 if opening else PAGE_SLOTS,
        budget_s=SEARCH_BUDGET_S if wanted.search else FILTER_BUDGET_S,
    )
    rows = result_rows(visit.ledger, run, found.slot_ids)
    if opening and rows:
        return Redirect(url(f"/runs/{run.id}/case", id=rows[0]["case_id"], rep=rows[0]["rep"], **query))

    path, keys = f"/runs/{run.id}/cases", sorted(each % PER_RUN for each in found.slot_ids)
    onward = None if found.more_after is None else found.more_after % PER_RUN
    earlier, later = onward, onward
    if backwards:
        later = keys[-1] if keys else max((before or 0) - 1, 0)
    else:
        earlier = None if after is None else keys[0] if keys else min(after + 1, PER_RUN - 1)
    context = {
        "run": run,
        "rows": rows,
        "wanted": wanted,
        "query": query,
        # For the filters' counts, which are not worth a wait.
        "known": visit.summary(run, renew=False).value,
        "previous": None if earlier is None else url(path, **query, before=earlier),
        "next": None if later is None else url(path, **query, after=later),
        "backwards": backwards,
        # The case at which the time ran out.
        "stopped_at": onward // PER_CASE if onward is not None and len(rows) < PAGE_SLOTS else None,
    }
    # Rows that a search or a filter found would move under the reader's eyes, and cost a scan each time.
    return Page("cases.html", context, live=run.state == "running" and wanted == Filter())


def read_slot(visit: Visit, run: Run, case_id: str, rep: int | None) -> dict[str, Any]:
    """One repetition in full, and how the others came out."""
    try:
        with snapshot_of(visit.ledger, run.id) as view:
            case_no = records.case_no(view, case_id)
            reps = browsing.repetitions(view, case_no)
    except UsageError:
        raise NotFound(f"{run.name} has no case {case_id!r}.") from None
    if rep is not None and not 1 <= rep <= len(reps):
        raise NotFound(f"{run.name} has no repetition {rep}.")
    case = read_case(visit.ledger, run.id, case_id, rep or 1)
    return {
        "run": run,
        "case": case,
        "slot": case["slots"][0],
        "key": slot_id(0, case_no, rep or 1),
        "first": (case_no, rep or 1) == (1, 1),
        "last": (case_no - 1) * len(reps) + (rep or 1) == run.slots,
        "reps": [(each, is_mismatch(run, each.evidence)) for each in reps],
    }


def one_case(visit: Visit, run_id: str) -> Page:
    run = visit.run(run_id)
    context = read_slot(visit, run, visit.text("id"), visit.number("rep"))
    live = run.state == "running" and not all(each.filled for each, _ in context["reps"])
    return Page("case.html", context | {"query": _filter(visit, run)[1]}, live=live)
