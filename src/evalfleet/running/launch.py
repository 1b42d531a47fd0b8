"""From an eval to active runs in the ledger."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from typing import NamedTuple

from msgspec import structs

from evalfleet.connect import Fleet
from evalfleet.evalfile import Eval
from evalfleet.running import reuse
from evalfleet.running.options import Options
from evalfleet.running.reuse import Decision
from evalfleet_ledger import carrying, case_sets, dead_letters, importing, lifecycle, runs
from evalfleet_ledger.case_sets import CaseSet
from evalfleet_ledger.database import Transaction
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import RETRYABLE
from evalfleet_ledger.plan import Plan
from evalfleet_ledger.text import digest

# What a run needs next. They are imported while Postgres makes its slots.
_NEEDED_NEXT = ("evalfleet.running.attach", "evalfleet.reports")


class Launched(NamedTuple):
    run_ids: list[int]
    notes: list[str]  # What was decided, for the user.


def launch(fleet: Fleet, evaluation: Eval, options: Options, down: Mapping[str, str]) -> Launched:
    """Resume or create a run for each model. If this raises, the ledger is as it was.

    `down` says, by label, why a model cannot be called. That is an error only if it has to be.
    """
    launched = Launched([], [])
    with lifecycle.planning(fleet.ledger, evaluation.name) as tx:
        cases = store_cases(tx, evaluation)
        for index, plan in enumerate(options.applied_to(plan) for plan in evaluation.plans):
            decision = reuse.decide(tx, plan, cases, options.mode)
            if decision.stop:
                raise UsageError(f"{evaluation.path}: {plan.label}: {changes(decision)}{decision.stop}")
            if plan.label in down and to_call(tx, decision, plan, cases.size):
                raise UsageError(f"{evaluation.path}: models[{index}].base_url: {down[plan.label]}")
            if decision.action == "resume":
                run_id, note = resume(fleet, tx, decision, plan, RETRYABLE)
            elif plan.imported and decision.action == "new":
                run_id, note = _import(tx, evaluation, plan, cases)
            else:
                run_id, note = _create(tx, decision, plan, cases, fresh=options.mode == "fresh")
                _start_clean(fleet, tx, plan, was_paused=False)
            launched.run_ids.append(run_id)
            launched.notes.extend([note] if note else [])
        lifecycle.share_budget(tx, launched.run_ids, evaluation.plans[0].budget_usd)
    return launched


def store_cases(tx: Transaction, evaluation: Eval) -> CaseSet:
    source, unread = evaluation.source_digest(), evaluation.unread_columns
    if unread is not None:
        source = digest([source, unread])
    return case_sets.known(tx, source) or case_sets.store(
        tx,
        evaluation.cases(),
        source_digest=source,
        label=evaluation.dataset_label,
        has_ids=evaluation.has_ids,
        fields_but=unread,
    )


def to_call(
    tx: Transaction, decision: Decision, plan: Plan, cases: int, reasons: Collection[str] = RETRYABLE
) -> int:
    """How many slots the model would be called for."""
    if plan.imported:
        return 0
    unanswered = cases * plan.repetitions - decision.kept.total()
    if decision.action == "resume" and decision.earlier:
        return unanswered - dead_letters.staying_dead(tx, decision.earlier.id, reasons)
    return unanswered - decision.left_gaps


def changes(decision: Decision) -> str:
    if not (decision.earlier and decision.changes):
        return ""
    return f"Since {decision.earlier.name}: {'; '.join(decision.changes)}.\n"


def _create(
    tx: Transaction, decision: Decision, plan: Plan, cases: CaseSet, *, fresh: bool
) -> tuple[int, str]:
    kept = decision.kept.total()
    run_id = lifecycle.create(
        tx, plan, cases, decision.standing, follows=decision.earlier if kept else None, fresh=fresh
    )
    add_slots = carrying.accept if kept or decision.left_gaps else lifecycle.add_slots
    with ThreadPoolExecutor(1) as meanwhile:
        meanwhile.map(import_module, _NEEDED_NEXT)
        add_slots(tx, run_id, cases.size, plan.repetitions)
    if not decision.earlier:
        return run_id, ""
    how = ", ".join(f"{count:,} {basis}" for basis, count in decision.kept.items() if count)
    note = (
        f"The new run keeps {kept:,} earlier answers ({how})"
        if kept
        else "The new run keeps no earlier answer"
    )
    note += f", grades {decision.to_grade:,} of them again" if decision.to_grade else ""
    note += f", and calls {to_call(tx, decision, plan, cases.size):,} slots."
    if decision.left_gaps:
        note += f" It leaves the earlier run's {decision.left_gaps:,} gaps; run the file again to fill them."
    return run_id, changes(decision) + note


def stage_outputs(tx: Transaction, evaluation: Eval, plan: Plan, cases: CaseSet) -> importing.Matched:
    outputs = evaluation.outputs[plan.label]
    return importing.stage(tx, outputs.read(evaluation.cases), cases, plan.repetitions, outputs.label)


def _import(tx: Transaction, evaluation: Eval, plan: Plan, cases: CaseSet) -> tuple[int, str]:
    matched = stage_outputs(tx, evaluation, plan, cases)
    run_id = lifecycle.create(tx, plan, cases, lifecycle.Standing())
    importing.accept(tx, run_id, cases.size, plan.repetitions)
    left = f" {matched.strangers:,} others have ids that the eval does not use." if matched.strangers else ""
    return run_id, f"Imported {matched.outputs:,} outputs for {plan.label}.{left}"


def _start_clean(fleet: Fleet, tx: Transaction, plan: Plan, *, was_paused: bool) -> None:
    """Let the run's first request find out how its routes are now. Trouble that a run is still meeting stands."""
    from evalfleet_broker.connection import BrokerUnavailable
    from evalfleet_broker.limits import forget_trouble

    in_use = set() if was_paused else {route.key for route in runs.routes_in_use(tx)}
    with suppress(BrokerUnavailable):  # It will come back with nothing to forget.
        for key in {route.key for route in plan.routes} - in_use:
            forget_trouble(fleet.broker, key)


def resume(
    fleet: Fleet,
    tx: Transaction,
    decision: Decision,
    plan: Plan,
    reasons: Collection[str],
    since: datetime | None = None,
) -> tuple[int, str]:
    """Make a run active again, with a new allowance for its dead letters of these reasons."""
    from evalfleet_broker.queues import Queues

    run = decision.earlier
    assert run
    revived = dead_letters.revive(tx, run.id, reasons, since)
    if decision.kept:
        # Its answers were made by that version of the adapter, so a worker with another must notice.
        plan = structs.replace(
            plan, route=structs.replace(plan.route, adapter_version=run.plan.route.adapter_version)
        )
    _start_clean(fleet, tx, plan, was_paused=run.status == "paused")
    if lifecycle.resume(tx, run, plan, decision.standing):
        Queues(fleet.broker).purge(run.id)
    if run.open or revived:
        return run.id, f"Resuming {run.name}: {run.results:,} of {run.slots:,} slots have results."
    dated = (
        f" Its results date from {decision.oldest.astimezone():%Y-%m-%d %H:%M}." if decision.oldest else ""
    )
    return run.id, f"Nothing is left to call for {run.name}.{dated} --fresh starts over."
