"""Creating, resuming and stopping runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

import msgspec

from evalfleet_ledger.case_sets import CaseSet
from evalfleet_ledger.database import Ledger, Transaction
from evalfleet_ledger.leases import DEAD_S
from evalfleet_ledger.plan import Plan
from evalfleet_ledger.runs import SELECT_RUNS, STAFFED, Run, to_run
from evalfleet_ledger.slot_ids import PER_CASE, run_range
from evalfleet_ledger.text import pack, pack_json


@contextmanager
def planning(ledger: Ledger, eval_name: str) -> Iterator[Transaction]:
    """One command plans an eval at a time, so two at once make one run. An error leaves nothing behind."""
    with ledger.transaction() as tx:
        tx.rows("SELECT pg_advisory_xact_lock(3, hashtext(:name))", name=pack(eval_name))
        tx.rows("SET LOCAL work_mem = '64MB'; SET LOCAL jit = off")
        yield tx


def earlier(tx: Transaction, plan: Plan) -> list[Run]:
    """The runs of this eval and model name, newest first."""
    rows = tx.rows(
        f"{SELECT_RUNS} WHERE r.eval = :eval AND r.label = :label ORDER BY r.number DESC",
        eval=pack(plan.eval),
        label=pack(plan.label),
    )
    return [to_run(row) for row in rows]


class Standing(NamedTuple):
    """How the earlier outputs that a run keeps stand."""

    compatibility: str = "fresh"
    reasons: Sequence[str] = ()
    any_assumed: bool = False


def now(tx: Transaction) -> datetime:
    moment: datetime = tx.value("SELECT clock_timestamp()")
    return moment


def _planned(plan: Plan, standing: Standing) -> dict[str, object]:
    return {
        "plan": pack_json(msgspec.to_builtins(plan)),
        "traces": plan.traces and pack(plan.traces),
        "compatibility": standing.compatibility,
        "reasons": pack_json(standing.reasons),
    }


def create(
    tx: Transaction,
    plan: Plan,
    cases: CaseSet,
    standing: Standing,
    *,
    follows: Run | None = None,
    fresh: bool = False,
) -> int:
    """A run with no slots yet. If it `follows` a run whose outputs it keeps, the model must stay as it was there."""
    run_id: int = tx.value(
        """
        INSERT INTO runs (
            eval, label, number, plan_digest, plan, traces, case_set_id, slots, compatibility,
            compatibility_reasons, snapshot, entry_limit, fresh)
        SELECT :eval, :label, coalesce(max(number), 0) + 1, :digest, :plan, :traces, :cases, :slots,
            :compatibility, :reasons, :snapshot, CAST(:entry_limit AS int), :fresh
        FROM runs WHERE eval = :eval AND label = :label
        RETURNING id""",
        **_planned(plan, standing),
        eval=pack(plan.eval),
        label=pack(plan.label),
        digest=plan.digest(cases.digest),
        cases=cases.id,
        slots=cases.size * plan.repetitions,
        snapshot=follows and follows.snapshot and pack(follows.snapshot),
        entry_limit=follows and follows.entry_limit,
        fresh=fresh,
    )
    return run_id


# Each slot of a run, less its run id, in order.
EVERY_SLOT = f"""
    SELECT (n / :reps + 1) * {PER_CASE} + n % :reps + 1 AS slot
    FROM (SELECT generate_series(0, CAST(:cases AS bigint) * :reps - 1) AS n) AS numbers"""


def add_slots(tx: Transaction, run_id: int, cases: int, repetitions: int) -> None:
    tx.rows(
        f"INSERT INTO slots (id) SELECT :first + slot FROM ({EVERY_SLOT}) AS planned",
        **run_range(run_id),
        cases=cases,
        reps=repetitions,
    )


def has_outputs(tx: Transaction, run: Run) -> bool:
    ungraded = "SELECT EXISTS (SELECT FROM slots WHERE run_id = :run AND state <> 'done' AND answered)"
    return bool(run.results or tx.value(ungraded, run=run.id))


def share_budget(tx: Transaction, run_ids: list[int], budget_usd: float | None) -> None:
    tx.rows(
        "UPDATE runs SET budget_usd = :budget, budget_runs = :ids WHERE id = ANY(:ids)",
        ids=run_ids,
        budget=budget_usd,
    )


_IN_HAND = f"SELECT {STAFFED} OR resumed_at > now() - interval '{DEAD_S} seconds' FROM runs r WHERE id = :run"


def _in_order_of(stored: Plan, plan: Plan) -> Plan:
    """Results list their scores in the order of the graders that the run began with."""
    by_name = {grader.name: grader for grader in plan.graders}
    return msgspec.structs.replace(plan, graders=tuple(by_name[grader.name] for grader in stored.graders))


def resume(tx: Transaction, run: Run, plan: Plan, standing: Standing) -> bool:
    """Make the run active under `plan`'s operational keys.

    If nobody was at work on it, it starts over with one request, and this returns True: purge its queues.
    """
    params = {"run": run.id}
    idle = run.status != "active" or not tx.value(_IN_HAND, **params)
    if idle:
        # Waiting for a worker's group of slots could deadlock. The reconciler recovers any that are skipped.
        tx.rows(
            f"""{UNQUEUE} WHERE id IN (
                SELECT id FROM slots WHERE run_id = :run AND state = 'queued' FOR NO KEY UPDATE SKIP LOCKED)""",
            **params,
        )
    tx.rows(
        """
        UPDATE runs SET status = 'active', pause_reason = NULL, plan = :plan, traces = :traces,
            compatibility = :compatibility, compatibility_reasons = :reasons,
            assumed_at = CASE WHEN :assumed THEN now() ELSE assumed_at END,
            resumed_at = now(), tended_at = now(), probing = probing OR :idle,
            probe_slot_id = CASE WHEN NOT :idle THEN probe_slot_id END
        WHERE id = :run AND status <> 'cancelled'""",
        **params,
        **_planned(_in_order_of(run.plan, plan), standing),
        idle=idle,
        assumed=standing.any_assumed,
    )
    return idle


UNQUEUE = (
    "UPDATE slots SET state = CASE WHEN reason IS NULL THEN 'untried' ELSE 'waiting' END, due_at = now()"
)


def pause(ledger: Ledger, run_id: int, reason: str) -> None:
    ledger.rows("SELECT pause_run(:run, :reason)", run=run_id, reason=pack(reason))


def stop(ledger: Ledger, run_ids: list[int]) -> None:
    """The command that was filling these runs is leaving. Nobody spends on them until it is run again."""
    ledger.rows("UPDATE runs SET status = 'stopped' WHERE id = ANY(:ids) AND status = 'active'", ids=run_ids)


def reactivate(ledger: Ledger, run_id: int) -> None:
    """Another command has left a run that this one is still attached to."""
    ledger.rows(
        "UPDATE runs SET status = 'active' WHERE id = :run AND status IN ('stopped', 'settled')", run=run_id
    )


def settle(ledger: Ledger, run: Run) -> None:
    """Note that nothing is left to try, unless the run was resumed since it was read."""
    ledger.rows(
        "UPDATE runs SET status = 'settled' WHERE id = :run AND status = 'active' AND resumed_at = :resumed_at",
        run=run.id,
        resumed_at=run.resumed_at,
    )


def cancel(ledger: Ledger, run_id: int) -> None:
    ledger.rows("UPDATE runs SET status = 'cancelled', pause_reason = NULL WHERE id = :run", run=run_id)
