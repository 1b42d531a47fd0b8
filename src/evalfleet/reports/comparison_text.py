"""A comparison for people to read."""

from collections.abc import Iterator

from evalfleet.reports import layout
from evalfleet.reports.comparison import Comparison, Paired
from evalfleet.reports.layout import Cell, command, counted, line, percent, styled, tally
from evalfleet.reports.tables import Grid
from evalfleet.terminal import harmless


def print_comparison(found: Comparison) -> None:
    for letter, run in (("A", found.a), ("B", found.b)):
        earlier = f"; earlier results {run.compatibility}" if run.compatibility != "fresh" else ""
        filled = f"{run.slots - run.gaps:,} of {counted(run.slots, 'slot')} filled"
        layout.heading(f"{letter}  {run.run}", run.state, filled + earlier)
    line()
    if not found.pairing.shared:
        line("  ", styled("No case is in both runs: none has the same row, or the same prompt.", "yellow"))
    elif not found.scores:
        line("  ", styled("The runs have no grader of the same name.", "yellow"))
    else:
        grid = of_scores(found)
        layout.table(grid.rows, headers=grid.headers, right=grid.right)
    line()
    layout.facts(facts(found))
    for names, paired in by_flips(found):
        _print_flips(found, names, paired)
    if flip := next((flip for paired in found.scores.values() for flip in paired.flips), None):
        line()
        line("To read one:")
        line("  ", styled(command("show", found.a.run, flip.case_id), "bold"))
        line("  ", styled(command("show", found.b.run, flip.case_id_b), "bold"))


def points(share: float) -> str:
    """Small differences keep their digits, so that an interval's side of zero shows."""
    moved = round(share * 100, 6)
    return f"{moved:+.{1 if abs(moved) >= 0.095 else 4}f}" if moved else "0.0"


def _span(ends: tuple[float, float]) -> str:
    return f"{points(ends[0])} to {points(ends[1])}"


def of_scores(found: Comparison) -> Grid:
    shared = found.pairing.shared
    rows: list[list[Cell]] = [
        [
            styled(name),
            *(styled("" if mean is None else percent(mean)) for mean in (paired.a, paired.b)),
            styled("No score", "yellow") if paired.mean is None else styled(points(paired.mean), "bold"),
            styled(_span(paired.ci95) if paired.ci95 else ""),
            styled(f"{paired.cases:,} of {shared:,}", "yellow" if paired.cases < shared else ""),
        ]
        for name, paired in found.scores.items()
    ]
    headers = ["Grader", "A", "B", "B - A, points", "95% interval", "Cases paired"]
    return Grid(headers, rows, right=[1, 2, 3, 5])


def facts(found: Comparison) -> Iterator[tuple[str, Cell]]:
    for name, paired in found.scores.items():
        if paired.ci95:
            low, high = paired.ci95
            said = "B is higher" if low > 0 else "B is lower" if high < 0 else "no clear difference"
            if unscored := tally({"of A": paired.unscored_a, "of B": paired.unscored_b}):
                said += (
                    f" on the paired cases; unscored slots ({unscored}) bound it to {_span(paired.bounds)}"
                )
            yield name, said + ("" if paired.same_grader else "; the grader itself differs")
    pairing = found.pairing
    apart = tally({"only in A": pairing.only_a, "only in B": pairing.only_b})
    yield "Cases", f"{pairing.shared:,} in both" + (f", {apart}" if apart else "")
    if pairing.id_conflicts:
        yield (
            "Not paired",
            styled(f"{counted(pairing.id_conflicts, 'id')} of different cases in A and B", "yellow"),
        )
    of_cases = {"prompt": pairing.other_prompt, "target": pairing.other_target}
    changes = found.changes + [
        f"the {key} of {counted(n, 'case')} changed" for key, n in of_cases.items() if n
    ]
    yield "From A to B", "\n".join(changes) or "the plans are the same"


def by_flips(found: Comparison) -> Iterator[tuple[str, Paired]]:
    """Graders that would list the same cases, with the same scores, share one list."""
    listed = {name: (each.better, each.worse, each.flips) for name, each in found.scores.items()}
    for name, paired in found.scores.items():
        alike = [other for other in listed if listed[other] == listed[name]]
        if name == alike[0]:
            yield ", ".join(alike), paired


def _print_flips(found: Comparison, names: str, paired: Paired) -> None:
    if not paired.better + paired.worse:
        return
    line()
    line(
        "  ",
        styled(names, "bold"),
        f"  in B, {counted(paired.better, 'case')} better and {paired.worse:,} worse",
    )
    rows: list[list[Cell]] = [
        [
            harmless(" / ".join(dict.fromkeys([flip.case_id, flip.case_id_b])), line_chars=1100),
            percent(flip.a),
            styled(percent(flip.b), "green" if flip.b > flip.a else "red"),
        ]
        for flip in paired.flips
    ]
    if rows:
        layout.table(rows, headers=["Case", "A", "B"], right=[1, 2])
    pages = paired.pages(found.direction, found.page_size)
    if found.page < pages:
        line(f"  Page {found.page:,} of {pages:,}. For the next, add --page {found.page + 1}.")
    elif pages and not rows:
        line(f"  The last page is {pages:,}.")
