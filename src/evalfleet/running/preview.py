"""`plan`: what `run` would do and what it might cost, in a transaction that is rolled back."""

from msgspec import Struct

from evalfleet.connect import ledger_on
from evalfleet.evalfile import Eval
from evalfleet.local import open_servers
from evalfleet.reports.layout import counted
from evalfleet.running import launch, reuse
from evalfleet.running.options import Options
from evalfleet.running.reuse import Decision
from evalfleet_ledger import carrying, case_sets, estimating, lifecycle
from evalfleet_ledger.case_sets import CaseSet
from evalfleet_ledger.database import Transaction
from evalfleet_ledger.outcomes import Usage
from evalfleet_ledger.plan import Case, Message, Plan, text_of
from evalfleet_ledger.text import pack_json, unpack_json
from evalfleet_workers.prices import cost_usd, guess_usage
from evalfleet_workers.providers import adapter_for


class RunPreview(Struct, frozen=True, kw_only=True):
    run: str
    model: str
    action: str
    stop: str | None  # Why `run` would exit 2.
    earlier_run: str | None
    changes: list[str]
    slots: int
    to_call: int
    kept: int
    kept_by_basis: dict[str, int]
    reasons: dict[str, list[str]]
    to_regrade: int
    compatibility: str
    estimated_cost_usd: float | None
    estimate_basis: str


class Preview(Struct, frozen=True):
    cases: int
    first_case: Case
    runs: list[RunPreview]


def preview(evaluation: Eval, options: Options) -> Preview:
    with open_servers(broker=False) as servers, ledger_on(servers) as ledger:  # noqa: SIM117
        with lifecycle.planning(ledger, evaluation.name) as tx:
            cases = launch.store_cases(tx, evaluation)
            runs = [
                _preview_run(tx, evaluation, options.applied_to(plan), cases, options)
                for plan in evaluation.plans
            ]
            tx.rollback()
    first = next(evaluation.cases())[1]
    shown = [{"role": message["role"], "content": _shown(message)} for message in first.messages]
    return Preview(
        cases.size, Case(first.id, shown, first.targets, unpack_json(pack_json(first.fields))), runs
    )


def _shown(message: Message) -> str:
    images = sum(part["type"] == "image" for part in message["content"] if isinstance(part, dict))
    return "[image]\n" * images + text_of(message)


def _preview_run(
    tx: Transaction, evaluation: Eval, plan: Plan, cases: CaseSet, options: Options
) -> RunPreview:
    decision = reuse.decide(tx, plan, cases, options.mode)
    if plan.imported and decision.action == "new":
        decision.to_grade = launch.stage_outputs(tx, evaluation, plan, cases).outputs
    earlier = lifecycle.earlier(tx, plan)
    name = f"{plan.eval}/{plan.label}@{earlier[0].number + 1 if earlier else 1}"
    to_call = launch.to_call(tx, decision, plan, cases.size)
    cost, basis = _estimate(tx, plan, cases, decision, to_call)
    return RunPreview(
        run=decision.earlier.name if decision.earlier and decision.action == "resume" else name,
        model=plan.label,
        action=decision.action,
        stop=decision.stop,
        earlier_run=decision.earlier.name if decision.earlier else None,
        changes=decision.changes,
        slots=cases.size * plan.repetitions,
        to_call=to_call,
        kept=decision.kept.total(),
        kept_by_basis={str(key): count for key, count in decision.kept.items() if count},
        reasons={str(key): reasons for key, reasons in decision.reasons.items() if reasons},
        to_regrade=decision.to_grade,
        compatibility=decision.standing.compatibility,
        estimated_cost_usd=cost,
        estimate_basis=basis,
    )


def _estimate(
    tx: Transaction, plan: Plan, cases: CaseSet, decision: Decision, to_call: int
) -> tuple[float | None, str]:
    earlier = decision.earlier
    judges = [
        (grader.route, to_call + _to_judge(tx, plan, cases, decision, grader.digest))
        for grader in plan.graders
        if grader.route
    ]
    judges = [(route, count) for route, count in judges if count]
    if not (to_call or judges):
        return 0, "nothing is called"
    prompt_bytes = case_sets.prompt_bytes(tx, cases.id) // cases.size
    limit = None if plan.imported else adapter_for(plan.route.api).output_limit(plan.route.params)
    usage = guess_usage(prompt_bytes, limit)
    basis = f"{usage.input_tokens:,} tokens in and {'at most' if limit else 'a guess of'} {usage.output_tokens:,} out"
    total = 0.0
    same_model = earlier and earlier.plan.route.model == plan.route.model
    if earlier and same_model and (seen := estimating.mean_usage(tx, earlier.id)):
        usage = Usage(seen.input_tokens if plan.agent else usage.input_tokens, seen.output_tokens)
        basis = f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out, going by {earlier.name}"
        if plan.agent and to_call:
            if (children := estimating.children_usd(tx, earlier)) is None:
                return None, "a helper has no listed price; set `price`"
            total, basis = children * to_call, basis + (", with its children" if children else "")
    elif plan.agent:
        basis += "; an agent's further requests are not counted"
    costs = [(plan.route, usage, to_call)] if to_call else []
    for route, count in judges:
        judged = guess_usage(
            prompt_bytes + 4 * usage.output_tokens + 1000, adapter_for(route.api).output_limit(route.params)
        )
        costs.append((route, judged, count))
    for route, each, count in costs:
        if (cost := cost_usd(route, each, None)) is None:
            return None, f"{route.model} has no listed price; set `price`"
        total += cost * count
    parts = [f"for each slot, {basis}"] if to_call else []
    parts += [counted(sum(count for _, count in judges), "judge request")] if judges else []
    return round(total, 6), ", and ".join(parts)


def _to_judge(tx: Transaction, plan: Plan, cases: CaseSet, decision: Decision, grader_digest: str) -> int:
    """Of the outputs that need no call."""
    if plan.imported and decision.action == "new":
        return decision.to_grade
    resumed = decision.earlier if decision.action == "resume" else None
    return carrying.count_unjudged(tx, grader_digest, cases, resumed)
