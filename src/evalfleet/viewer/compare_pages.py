"""Two runs side by side, and one case in both."""

from functools import partial
from typing import Any

from evalfleet.reports.comparison import Comparison, compare
from evalfleet.viewer.case_pages import read_slot
from evalfleet.viewer.visit import Page, Visit
from evalfleet_ledger import runs
from evalfleet_ledger.reading import browsing
from evalfleet_ledger.reading.snapshot import snapshot_of

PAGE_FLIPS = 50
_READING_PAGES = 40  # Any page of flips costs the whole comparison, so one reading holds many.


def two_runs(visit: Visit) -> Page:
    every = runs.every(visit.ledger)[::-1]
    a, b = (None if (given := visit.number(name)) is None else visit.run(given) for name in "ab")
    if a and not b:
        b = next((run for run in every if run.plan.eval == a.plan.eval and run.id != a.id), None)
    context: dict[str, Any] = {"every": every, "a": a, "b": b, "comparison": None}
    if not a or not b or a.id == b.id:
        return Page("compare.html", context)

    only, page = visit.choice("only", ("better", "worse")), visit.number("page", most=10**7) or 1
    block, within = divmod(page - 1, _READING_PAGES)
    work = partial(
        compare,
        visit.ledger,
        a.id,
        b.id,
        direction=only,
        page=block + 1,
        page_size=_READING_PAGES * PAGE_FLIPS,
    )
    reading = visit.reading(f"compare:{b.id}:{only}:{block}", [a, b], Comparison, work)
    context |= {"comparison": reading, "only": only, "page": page, "grader": None}
    if reading.value and reading.value.scores:
        scores = reading.value.scores
        grader = visit.choice("grader", scores) or next(iter(scores))
        paired = scores[grader]
        flips = paired.flips[within * PAGE_FLIPS :][:PAGE_FLIPS]
        with snapshot_of(visit.ledger, a.id) as view:
            prompts = browsing.prompts(view, [flip.case_id for flip in flips])
        context |= {
            "grader": grader,
            "flips": flips,
            "prompts": prompts,
            "pages": paired.pages(only, PAGE_FLIPS),
        }
    return Page("compare.html", context, live="running" in (a.state, b.state))


def case_in_both(visit: Visit) -> Page:
    case_id = visit.text("id")
    sides = [
        read_slot(visit, visit.run(visit.number(name)), its_id, visit.number(f"rep_{name}"))
        for name, its_id in (("a", case_id), ("b", visit.text("id_b") or case_id))
    ]
    return Page("pair.html", {"sides": sides})
