"""Two runs, compared on the cases that they share. docs/reports.md defines each field."""

from msgspec import Struct, structs

from evalfleet.reports.scores import mismatched
from evalfleet.stats import Difference, difference
from evalfleet_ledger import case_sets, runs
from evalfleet_ledger.compatibility import plan_changes
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.reading.pairs import Direction, Flip, Pairing, PairSums, Side, pair
from evalfleet_ledger.reading.snapshot import Snapshot, snapshot_of
from evalfleet_ledger.runs import Run, State

PAGE_FLIPS = 20


class Compared(Struct, frozen=True):
    run: str
    planned_model: str
    state: State
    cases: int
    slots: int
    gaps: int
    compatibility: str


class Paired(Difference, frozen=True):
    """One grader's scores in the second run, less those in the first."""

    bounds: tuple[float, float]  # Over the shared cases, however their unscored slots were filled.
    a: float | None  # Each run's score on the paired cases.
    b: float | None
    cases: int  # Paired: shared, and scored in both runs.
    coverage: float  # Their share of the shared cases.
    unscored_a: int  # Slots of shared cases: gaps, mismatches and excluded results.
    unscored_b: int
    same_grader: bool  # False: only its name is the same.
    better: int
    worse: int
    flips: list[Flip]  # One page.

    def pages(self, direction: Direction | None, page_size: int) -> int:
        """How many it takes to list the flips in this direction."""
        listed = self.better * (direction != "worse") + self.worse * (direction != "better")
        return -(-listed // page_size)


class Comparison(Struct, frozen=True, kw_only=True):
    a: Compared
    b: Compared
    changes: list[str]  # From the first plan to the second.
    pairing: Pairing
    scores: dict[str, Paired]
    direction: Direction | None
    page: int
    page_size: int


def two_runs(ledger: Ledger, first: str, second: str | None = None) -> tuple[Run, Run]:
    """The runs that two names stand for, or those of an eval that has two models."""
    names = [first] if second is None else [first, second]
    found: list[Run] = []
    for name in names:
        its_runs = runs.named(ledger, name)
        if len(its_runs) * len(names) != 2:
            raise UsageError(
                f"{name!r} stands for {', '.join(run.name for run in its_runs)}. "
                "Name two runs, or one eval that has exactly two models."
            )
        found += its_runs
    a, b = found
    if a.id == b.id:
        raise UsageError(f"Both names stand for {a.name}. `evalfleet status` lists the other runs.")
    return a, b


def compare(
    ledger: Ledger,
    a_id: int,
    b_id: int,
    *,
    direction: Direction | None = None,
    page: int = 1,
    page_size: int = PAGE_FLIPS,
) -> Comparison:
    """Both runs are read at one moment. The keywords choose which flips are listed."""
    with snapshot_of(ledger, a_id) as view_a:
        view_b = view_a.of_run(b_id)
        a, b = view_a.run, view_b.run
        ours, theirs = ({grader.name: grader.digest for grader in run.plan.graders} for run in (a, b))
        shared = [name for name in ours if name in theirs]
        changes = _differences(view_a, b)
        pairing, sums, flips = pair(
            Side(view_a, mismatched(view_a)),
            Side(view_b, mismatched(view_b)),
            shared,
            direction=direction,
            offset=(page - 1) * page_size,
            limit=page_size,
        )
    return Comparison(
        a=_compared(a),
        b=_compared(b),
        changes=changes,
        pairing=pairing,
        scores={
            name: _paired(own, its_flips, pairing.shared, a, b, same_grader=ours[name] == theirs[name])
            for name, own, its_flips in zip(shared, sums, flips, strict=True)
        },
        direction=direction,
        page=page,
        page_size=page_size,
    )


def _differences(view: Snapshot, b: Run) -> list[str]:
    tx, a = view.tx, view.run
    found = list(plan_changes(a.plan, b.plan))
    if case_sets.instructions(tx, a.case_set_id) != case_sets.instructions(tx, b.case_set_id):
        found.append("instructions changed")
    return found


def _compared(run: Run) -> Compared:
    return Compared(
        run=run.name,
        planned_model=run.plan.route.model,
        state=run.state,
        cases=run.slots // run.plan.repetitions,
        slots=run.slots,
        gaps=run.slots - run.results,
        compatibility=run.compatibility,
    )


def _paired(sums: PairSums, flips: list[Flip], shared: int, a: Run, b: Run, *, same_grader: bool) -> Paired:
    a_slots, b_slots = shared * a.plan.repetitions, shared * b.plan.repetitions
    unscored_a, unscored_b = a_slots - sums.a_results, b_slots - sums.b_results
    bounds = (-1.0, 1.0)
    if shared:
        known = sums.b_score_sum / b_slots - sums.a_score_sum / a_slots
        bounds = (known - unscored_a / a_slots, known + unscored_b / b_slots)
    return Paired(
        **structs.asdict(difference(cases=sums.cases, total=sums.total, square_total=sums.square_total)),
        bounds=bounds,
        a=sums.a_sum / sums.cases if sums.cases else None,
        b=sums.b_sum / sums.cases if sums.cases else None,
        cases=sums.cases,
        coverage=sums.cases / shared if shared else 0.0,
        unscored_a=unscored_a,
        unscored_b=unscored_b,
        same_grader=same_grader,
        better=sums.better,
        worse=sums.worse,
        flips=flips,
    )
