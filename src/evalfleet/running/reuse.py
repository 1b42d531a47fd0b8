"""What to do with a file that was run before: resume, regrade, carry over, or stop. docs/reuse.md has the table."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from evalfleet.running import moves
from evalfleet.running.options import Mode
from evalfleet_ledger import carrying, case_sets, compatibility, lifecycle
from evalfleet_ledger.carrying import Amount, Kind
from evalfleet_ledger.case_sets import CaseSet
from evalfleet_ledger.compatibility import Basis
from evalfleet_ledger.database import Transaction
from evalfleet_ledger.identity import Finding, Verdict, attribution, unpack_evidence
from evalfleet_ledger.plan import Plan
from evalfleet_ledger.runs import Run


class Decision(Struct, kw_only=True):
    action: Literal["new", "resume", "regrade", "redo-mismatched", "carry-over", "stop"]
    earlier: Run | None = None  # The run that is resumed, or that the new one follows.
    changes: list[str] = []
    kept: Counter[Basis] = field(default_factory=Counter)
    reasons: dict[Basis, list[str]] = {}  # Why outputs are not verified.
    to_grade: int = 0  # Of those kept.
    left_gaps: int = 0
    oldest: datetime | None = None  # Of a resumed run's outputs.
    stop: str | None = None

    def note(self, basis: Basis, finding: Finding, count: int) -> None:
        self.kept[basis] += count
        self.reasons[basis] = list(dict.fromkeys([*self.reasons.get(basis, []), *finding.reasons]))

    @property
    def standing(self) -> lifecycle.Standing:
        worst = compatibility.worst(+self.kept)
        return lifecycle.Standing(
            compatibility.overall(+self.kept),
            self.reasons[worst] if worst else [],
            bool(self.kept["assumed"]),
        )


class Scales:
    """Weighs earlier outputs against one plan, at one moment on the ledger's clock."""

    def __init__(self, tx: Transaction, plan: Plan) -> None:
        self._tx, self._plan = tx, plan
        now: datetime = lifecycle.now(tx)
        self.window = compatibility.window(now, plan.assume_unchanged_within_s)

    def weigh(self, run: Run, snapshot: str | None) -> Iterator[tuple[Kind, Basis, Finding, Amount]]:
        for kind, amount in carrying.kinds(self._tx, run, self.window).items():
            finding = compatibility.compatibility(
                run.plan, self._plan, snapshot, unpack_evidence(kind.evidence), was_assumed=kind.was_assumed
            )
            yield kind, compatibility.basis(finding.verdict, in_window=kind.in_window), finding, amount


def resuming(tx: Transaction, run: Run, plan: Plan) -> Decision:
    decision = Decision(action="resume", earlier=run)
    for _, basis, finding, amount in Scales(tx, plan).weigh(run, run.snapshot):
        decision.note(basis, finding, amount.outputs)
        decision.oldest = min(filter(None, (decision.oldest, amount.oldest)), default=None)
    return decision


def decide(tx: Transaction, plan: Plan, cases: CaseSet, mode: Mode) -> Decision:
    """Leaves the outputs to carry over as `carrying`'s offers."""
    carrying.begin(tx)
    earlier = lifecycle.earlier(tx, plan)
    if mode == "fresh" or not earlier:
        return Decision(action="new")
    standing = [run for run in earlier if run.status != "cancelled"]
    same = next((run for run in standing if run.plan_digest == plan.digest(cases.digest)), None)
    if same and mode != "redo-mismatched":
        return resuming(tx, same, plan)

    # A fresh run's user had no faith in what came before it.
    fresh = (run for run in earlier if run.fresh and _comparable(run, plan))
    since = next((run.number for run in fresh), 0)
    earlier, standing = ([run for run in runs if run.number >= since] for runs in (earlier, standing))
    if plan.imported:  # Its outputs are matched by id, so only the very same cases may keep them.
        standing = [run for run in standing if run.case_set_id == cases.id]
    same_inputs = [
        run for run in standing if case_sets.by_id(tx, run.case_set_id).inputs_digest == cases.inputs_digest
    ]
    answered = [run for run in same_inputs if lifecycle.has_outputs(tx, run)]
    source = same or next((run for run in answered if run.plan.generation == plan.generation), None)
    for run in [source] if source else answered:
        if stop := moves.only_moved(tx, run, plan):
            return Decision(action="stop", earlier=run, stop=stop)
    if source:
        return _regrade(tx, source, plan, cases, redo=mode == "redo-mismatched")
    return Decision(action="new") if plan.imported else _carry_over(tx, earlier, plan, cases)


def _comparable(run: Run, plan: Plan) -> bool:
    return compatibility.compare_plans(run.plan, plan).verdict is not Verdict.MISMATCH


def _regrade(tx: Transaction, source: Run, plan: Plan, cases: CaseSet, *, redo: bool) -> Decision:
    """Every output is kept whatever its verdict, and no gap is called. `redo` calls the mismatched ones."""
    decision = Decision(action="redo-mismatched" if redo else "regrade", earlier=source)
    decision.changes = list(_changes(tx, source, plan, cases))
    scales = Scales(tx, plan)
    weighed = [
        found
        for found in scales.weigh(source, source.snapshot)
        if not (
            redo
            and attribution(plan.route, source.snapshot, unpack_evidence(found[0].evidence)).verdict
            is Verdict.MISMATCH
        )
    ]
    carrying.offer(tx, source, plan, cases, scales.window, {kind: basis for kind, basis, _, _ in weighed})
    for _, basis, finding, amount in weighed:
        decision.note(basis, finding, amount.outputs)
    decision.left_gaps = carrying.keep_gaps(tx, source, plan, cases)
    decision.to_grade = carrying.count_ungraded(tx)
    return decision


def _carry_over(tx: Transaction, earlier: list[Run], plan: Plan, cases: CaseSet) -> Decision:
    decision = Decision(
        action="carry-over", earlier=earlier[0], changes=list(_changes(tx, earlier[0], plan, cases))
    )
    scales = Scales(tx, plan)
    sources = [run for run in earlier if _comparable(run, plan)]
    for run in sources:
        # A cancelled run gives what qualifies, but is no reason to stop.
        wanted = ("verified", "assumed") if run.status == "cancelled" else ("verified", "assumed", "unknown")
        weighed = {
            kind: (basis, finding)
            for kind, basis, finding, _ in scales.weigh(run, sources[0].snapshot or run.snapshot)
            if basis in wanted
        }
        offered = carrying.offer(
            tx, run, plan, cases, scales.window, {k: basis for k, (basis, _) in weighed.items()}
        )
        if offered and not decision.kept:
            decision.earlier = run
        for kind, count in offered.items():
            decision.note(*weighed[kind], count)
    decision.to_grade = carrying.count_ungraded(tx)
    if unknown := decision.kept["unknown"]:
        longer = "a longer window" if plan.assume_unchanged_within_s else "48h"
        decision.action = "stop"
        decision.stop = (
            f"{unknown:,} paid answers from earlier runs may still be good, but {decision.reasons['unknown'][0]}. "
            f"To keep them on trust, pass --assume-unchanged with {longer}. To call everything anew, pass --fresh. "
            "If this name always means the same weights, set `pinned: true`."
        )
    return decision


def _changes(tx: Transaction, source: Run, plan: Plan, cases: CaseSet) -> Iterator[str]:
    then = source.plan
    yield from compatibility.plan_changes(then, plan)
    if source.case_set_id == cases.id:
        return
    shared, differing = carrying.shared_inputs(tx, source, cases)
    before = source.slots // then.repetitions
    if not shared and case_sets.instructions(tx, source.case_set_id) != case_sets.instructions(tx, cases.id):
        yield "instructions changed"
        return
    for count, what in (
        (cases.size - shared, "with a new or edited prompt"),
        (before - shared, "of the earlier run no longer asked"),
        (differing, "with another target, id or column"),
    ):
        if count:
            yield f"{count:,} {'case' if count == 1 else 'cases'} {what}"
