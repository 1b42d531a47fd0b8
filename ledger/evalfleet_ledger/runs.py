"""Runs: finding them by name, and where each stands."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from evalfleet_ledger.database import Ledger, Statements
from evalfleet_ledger.errors import UsageError, suggest
from evalfleet_ledger.leases import DEAD_S
from evalfleet_ledger.plan import Plan, Route
from evalfleet_ledger.text import pack, unpack, unpack_json

Status = Literal["active", "settled", "stopped", "paused", "cancelled"]
State = Literal["running", "paused", "incomplete", "complete", "cancelled"]


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """A run as it was when it was read."""

    id: int
    number: int
    plan: Plan
    plan_digest: str
    case_set_id: int
    slots: int
    status: Status
    pause_reason: str | None
    snapshot: str | None
    entry_limit: int | None
    fresh: bool
    compatibility: str
    compatibility_reasons: list[str]
    created_at: datetime
    resumed_at: datetime
    results: int
    failed: int  # Dead letters, and slots waiting to be tried again.
    cost_usd: float  # The known part.
    open: bool  # Some slot is still being tried.
    untried: bool  # Some slot has not failed yet.
    tended: bool  # A planner has looked at it in the last few seconds.

    @property
    def name(self) -> str:
        return f"{self.plan.eval}/{self.plan.label}@{self.number}"

    @property
    def state(self) -> State:
        if self.status == "cancelled" or self.status == "paused":
            return self.status
        if self.results == self.slots:
            return "complete"
        return "running" if self.status == "active" and self.open and self.tended else "incomplete"


TENDED = "r.tended_at > now() - interval '10 seconds'"
STAFFED = f"EXISTS (SELECT FROM workers WHERE r.id = ANY(run_ids) AND seen_at > now() - interval '{DEAD_S} seconds')"
SELECT_RUNS = f"""
    SELECT r.id, r.number, r.plan, r.plan_digest, r.case_set_id, r.slots, r.status, r.pause_reason, r.snapshot,
           r.entry_limit, r.fresh, r.compatibility, r.compatibility_reasons, r.created_at, r.resumed_at,
           coalesce(t.results, 0)::bigint AS results, coalesce(t.cost_usd, 0) AS cost_usd,
           count_slots(r.id, '{{waiting, dead}}') AS failed,
           any_slot(r.id, '{{untried, queued, running, waiting}}') AS open,
           any_slot(r.id, '{{untried, queued}}', 0) AS untried,
           {TENDED} AS tended
    FROM runs r, LATERAL (
        SELECT sum(results) AS results, sum(cost_usd) AS cost_usd FROM tallies WHERE run_id = r.id
    ) t
"""


def to_run(row: Any) -> Run:
    fields = {key: unpack(value) if isinstance(value, str) else value for key, value in row._asdict().items()}
    documents = {key: unpack_json(getattr(row, key)) for key in ("plan", "compatibility_reasons")}
    return msgspec.convert(fields | documents, Run)


def _select(ledger: Ledger, condition: str, /, **params: Any) -> list[Run]:
    return [to_run(row) for row in ledger.rows(f"{SELECT_RUNS} WHERE {condition} ORDER BY r.id", **params)]


def every(ledger: Ledger) -> list[Run]:
    return _select(ledger, "true")


def by_id(ledger: Ledger, run_ids: list[int]) -> list[Run]:
    """Those that still exist, in the order given."""
    found = _select(ledger, "r.id = ANY(:ids)", ids=run_ids)
    return sorted(found, key=lambda run: run_ids.index(run.id))


def active(ledger: Ledger, only: list[int] | None = None) -> list[Run]:
    return _select(
        ledger, "r.status = 'active' AND coalesce(r.id = ANY(CAST(:only AS int[])), true)", only=only
    )


def routes_in_use(ledger: Statements) -> list[Route]:
    """Of the runs that some worker is filling. A run whose command was killed stays active, but soon has no tasks."""
    plans = ledger.column(
        f"""SELECT plan FROM runs r
        WHERE status = 'active' AND {STAFFED} AND ({TENDED} OR any_slot(id, '{{queued, running}}'))"""
    )
    return [route for plan in plans for route in msgspec.convert(unpack_json(plan), Plan).routes]


def with_dead_letters(ledger: Ledger) -> list[Run]:
    """Those that nobody has paused, stopped or cancelled."""
    return _select(ledger, "r.status IN ('active', 'settled') AND any_slot(r.id, '{dead}')")


def named(ledger: Ledger, name: str) -> list[Run]:
    """The run `eval/model@n`, or the latest run of `eval/model`, or of each model of `eval`."""
    found = _select(
        ledger,
        """r.id IN (
            SELECT max(id) FROM runs
            WHERE :name IN (eval, concat(eval, '/', label), concat(eval, '/', label, '@', number))
            GROUP BY eval, label)""",
        name=pack(name),
    )
    if not found:
        names = ledger.column("SELECT unnest(ARRAY[eval, concat(eval, '/', label, '@', number)]) FROM runs")
        raise UsageError(
            f"No run is named {name!r}.{suggest(name, names)} Write EVAL or EVAL/MODEL, as `evalfleet status` does."
        )
    return found
