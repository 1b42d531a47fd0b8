"""A run's numbers. docs/reports.md defines each field."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct

from evalfleet.reports.repeated import Repeated, repeated
from evalfleet.reports.scores import Group, Score, groups, score
from evalfleet.reports.spend import UNNAMED, RunSpend, run_spend
from evalfleet.reports.verdicts import Credit, Gate, credit, excluded, gate_state
from evalfleet_ledger import artifacts
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.identity import Verdict
from evalfleet_ledger.outcomes import Finish, Reason
from evalfleet_ledger.reading import totals
from evalfleet_ledger.reading.graded import ScoreSums, added
from evalfleet_ledger.reading.repetitions import Tallies, score_sums, tallies
from evalfleet_ledger.reading.snapshot import Snapshot, snapshot_of
from evalfleet_ledger.reading.totals import Graded
from evalfleet_ledger.runs import State


class Attempts(Struct, frozen=True):
    total: int
    failed: dict[str, int]


class Attribution(Struct, frozen=True):
    match: int
    mismatch: int
    unknown: int


class Served(Struct, frozen=True):
    results: int
    mismatch: int
    mismatch_reasons: list[str]
    scores: dict[str, Score]  # Of its mismatches, which the run's own scores leave out.


class Summary(Struct, frozen=True, kw_only=True):
    run: str
    eval: str
    model: str  # Its name in the eval file.
    planned_model: str
    plan_digest: str
    state: State
    pause_reason: str | None
    repetitions: int
    slots: int
    results: int
    coverage: float
    gaps: int
    dead_letters: dict[str, int]
    ungraded: int
    excluded: int
    truncated: int
    refused: int
    limited: int
    reused: int
    artifact_gaps: int
    artifact_error: str | None
    scores: dict[str, Score]
    repeated: dict[str, Repeated]  # By grader. Empty with one repetition, unless a k was given.
    by_column: dict[str, list[Group]]
    attempts: Attempts
    usage: RunSpend
    attribution: Attribution
    by_served_model: dict[str, Served]
    compatibility: str
    compatibility_reasons: list[str]
    gate: Gate | None
    gate_thresholds: dict[str, float]
    created_at: datetime
    first_result_at: datetime | None
    last_result_at: datetime | None


def summarize(ledger: Ledger, run_id: int, *, k: int | None = None, by: Sequence[str] = ()) -> Summary:
    """Every number is of the same moment, even while the run is being filled.

    `k` is that of pass@k and pass^k, by default the repetitions. `by` names columns to split the scores by.
    """
    with snapshot_of(ledger, run_id) as view:
        run, plan = view.run, view.run.plan
        graded = totals.graded(view)
        credits = {group.evidence: credit(run, group.evidence) for group in graded}
        others = {
            evidence: found.model or UNNAMED
            for evidence, found in credits.items()
            if found.verdict is Verdict.MISMATCH
        }
        tallied = {
            grader.name: tallies(view, i, list(others))
            for i, grader in enumerate(plan.graders)
            if k or plan.repetitions > 1
        }
        scores = _scores(view, graded, others, tallied)
        gaps = totals.gap_counts(view)
        attempts = totals.attempt_counts(view)
        bills = totals.bills(view)
        artifact_gaps, artifact_error = artifacts.gaps(view)
        by_column = {column: groups(view, column, list(others)) for column in by}

    filled = [group for group in graded if group.filled]
    results = sum(group.slots for group in filled)
    finishes = _count((group.finish, group.slots) for group in filled)
    verdicts = _count((credits[group.evidence].verdict, group.slots) for group in filled)
    return Summary(
        run=run.name,
        eval=plan.eval,
        model=plan.label,
        planned_model=plan.route.model,
        plan_digest=run.plan_digest,
        state=run.state,
        pause_reason=run.pause_reason,
        repetitions=plan.repetitions,
        slots=run.slots,
        results=results,
        coverage=results / run.slots,
        gaps=run.slots - results,
        dead_letters=_count((gap.reason, gap.slots) for gap in gaps if gap.state == "dead"),
        ungraded=sum(gap.slots for gap in gaps if gap.answered and gap.reason == Reason.UNGRADED),
        excluded=sum(
            group.slots for group in filled if excluded(run, credits[group.evidence].verdict, group.finish)
        ),
        truncated=finishes.get(Finish.TRUNCATED, 0),
        refused=finishes.get(Finish.REFUSED, 0),
        limited=finishes.get(Finish.LIMITED, 0),
        reused=sum(group.slots for group in filled if group.reused),
        artifact_gaps=artifact_gaps,
        artifact_error=artifact_error,
        scores=scores[None],
        repeated={
            name: repeated(own, k or plan.repetitions, cases=len(view.cases), reps=plan.repetitions)
            for name, own in tallied.items()
        },
        by_column=by_column,
        attempts=Attempts(
            total=sum(attempts.values()),
            failed=_count(item for item in attempts.items() if item[0] not in tuple(Finish)),
        ),
        usage=run_spend(bills),
        attribution=Attribution(**{verdict.value: verdicts.get(verdict, 0) for verdict in Verdict}),
        by_served_model=_served(graded, credits, scores),
        compatibility=run.compatibility,
        compatibility_reasons=run.compatibility_reasons,
        gate=gate_state(
            plan.gate,
            {name: own.mean for name, own in scores[None].items()},
            gaps=run.slots - results,
            unmatched=results - verdicts.get(Verdict.MATCH, 0),
            compatibility=run.compatibility,
        ),
        gate_thresholds=plan.gate,
        created_at=run.created_at,
        first_result_at=min((group.first_at for group in filled if group.first_at), default=None),
        last_result_at=max((group.last_at for group in filled if group.last_at), default=None),
    )


def _count(items: Iterable[tuple[str | None, int]]) -> dict[str, int]:
    """Totals by key, the largest first. None is no key."""
    counts = Counter[str]()
    for key, count in items:
        if key is not None:
            counts[str(key)] += count
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _scores(
    view: Snapshot, graded: list[Graded], others: dict[str, str], tallied: dict[str, Tallies]
) -> dict[str | None, dict[str, Score]]:
    """By the model that they count for, then by grader. None is the planned model; `others` is by evidence."""
    run, graders = view.run, view.run.plan.graders
    sums: dict[str | None, list[ScoreSums]] = {
        model: [ScoreSums()] * len(graders) for model in (None, *others.values())
    }
    no_answer = Counter[tuple[str | None, int]]()
    for group in graded:
        model = others.get(group.evidence)
        sums[model] = added(sums[model], group.sums)
        no_answer.update({(model, i): count for i, count in enumerate(group.no_answer)})
    if run.plan.repetitions > 1:  # Then a slot is not a case.
        sums[None] = [score_sums(own) for own in tallied.values()]
        if others:
            sums.update(totals.sums_by_case(view, others).items())

    return {
        model: {
            grader.name: score(own[i], slots=run.slots, no_answer=no_answer[model, i])
            for i, grader in enumerate(graders)
        }
        for model, own in sums.items()
    }


def _served(
    graded: list[Graded], credits: dict[str, Credit], scores: dict[str | None, dict[str, Score]]
) -> dict[str, Served]:
    results, mismatches = Counter[str](), Counter[str]()
    reasons = defaultdict[str, set[str]](set)
    for group in graded:
        found = credits[group.evidence]
        model = found.model or UNNAMED
        results[model] += group.slots * group.filled
        if found.verdict is Verdict.MISMATCH:
            mismatches[model] += group.slots * group.filled
            reasons[model].update(found.reasons)
    return {
        model: Served(count, mismatches[model], sorted(reasons[model]), scores.get(model, {}))
        for model, count in _count(results.items()).items()
    }
