"""Every run's progress, and the workers that are alive."""

from contextlib import nullcontext
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from evalfleet.connect import broker_on
from evalfleet.local import Servers, open_servers
from evalfleet.reports import layout
from evalfleet_ledger import leases, runs
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.reading import overview


class RunStatus(Struct, frozen=True, kw_only=True):
    run: str
    model: str
    state: runs.State
    pause_reason: str | None
    slots: int
    results: int
    gaps: int
    queue_depth: int | None  # Tasks in Redis. None: Redis could not be asked.
    why_not_moving: str | None
    cost_usd: float | None  # The known part. None: no part is known.
    created_at: datetime


class WorkerStatus(Struct, frozen=True, kw_only=True):
    name: str
    capacity: int
    in_flight: int
    draining: bool
    runs: list[str]  # Those that it is able to fill.
    notes: dict[str, str]  # By run: why it is not filling it, or is slow.
    started_at: datetime
    seen_at: datetime


class Status(Struct, frozen=True):
    runs: list[RunStatus]
    workers: list[WorkerStatus]
    reconciler: bool | None  # Whether `evalfleet reconcile` is running. None: Redis was not asked.


class BrokerView(NamedTuple):
    depths: dict[int, int]
    reconciler: bool | None = None
    problem: str | None = None


def _ask_broker(ledger: Ledger, run_ids: list[int], known: Servers | None) -> BrokerView:
    """Status must work when Redis is what is wrong."""
    from evalfleet_broker import presence
    from evalfleet_broker.connection import BrokerUnavailable
    from evalfleet_broker.queues import Queues

    try:
        opening = nullcontext(known) if known and known.broker_url else open_servers(create=False)
        with opening as servers, broker_on(servers, ledger) as broker:
            depths = {run_id: sum(Queues(broker).depths(run_id).values()) for run_id in run_ids}
            return BrokerView(depths, presence.is_running(broker, "reconciler"))
    except (UsageError, BrokerUnavailable) as error:
        return BrokerView({}, problem=str(error).partition("\n")[0])


def _why_not_moving(
    ledger: Ledger, run: runs.Run, workers: list[leases.Lease], broker: BrokerView
) -> str | None:
    if run.state in ("complete", "cancelled", "paused"):
        return run.pause_reason
    if not run.open:
        return f"Only dead letters are left. Try them again with: {layout.command('requeue', run.name)}"
    if run.status != "active":
        return "Its command was interrupted. Run its file again."
    if broker.problem:
        return broker.problem
    if not run.tended:
        return "Nothing is feeding it. Run its file again, or start `evalfleet reconcile`."
    notes = sorted({worker.notes[str(run.id)] for worker in workers if str(run.id) in worker.notes})
    able = [worker for worker in workers if run.id in worker.run_ids and not worker.draining]
    if not able:
        return "; ".join(["No able worker is alive. Start `evalfleet worker`", *notes]) + "."
    if troubles := [worker.notes[str(run.id)] for worker in able if str(run.id) in worker.notes]:
        return f"{troubles[0]}."
    if wait_s := overview.backoff_left_s(ledger, run.id):
        return f"Its gaps are in backoff; the next is due in {wait_s:.0f} s."
    return None


def read_status(ledger: Ledger, servers: Servers | None = None) -> Status:
    every = runs.every(ledger)
    workers = leases.live_workers(ledger)
    active = [run.id for run in every if run.status == "active" and run.open]
    broker = _ask_broker(ledger, active, servers) if active or workers else BrokerView({})
    names = {run.id: run.name for run in every}
    unpriced = overview.unpriced(ledger, [run.id for run in every if not run.cost_usd])
    return Status(
        [
            RunStatus(
                run=run.name,
                model=run.plan.label,
                state=run.state,
                pause_reason=run.pause_reason,
                slots=run.slots,
                results=run.results,
                gaps=run.slots - run.results,
                queue_depth=broker.depths.get(run.id) if run.id in active else 0,
                why_not_moving=_why_not_moving(ledger, run, workers, broker),
                cost_usd=None if run.id in unpriced else round(run.cost_usd, 10),
                created_at=run.created_at,
            )
            for run in every
        ],
        [
            WorkerStatus(
                name=worker.name,
                capacity=worker.capacity,
                in_flight=worker.in_flight,
                draining=worker.draining,
                runs=[names[run_id] for run_id in worker.run_ids if run_id in names],
                notes={names[int(key)]: note for key, note in worker.notes.items() if int(key) in names},
                started_at=worker.started_at,
                seen_at=worker.seen_at,
            )
            for worker in workers
        ],
        broker.reconciler,
    )
