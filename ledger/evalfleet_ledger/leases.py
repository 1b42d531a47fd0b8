"""Workers' heartbeats. A worker's row is the lease on all the slots that it is running."""

import socket
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.text import pack, pack_json, unpack, unpack_json

DEAD_S = 3  # Of a worker that is silent, and whose connection to Redis has closed.
_SHOWN_S = 30


class Heartbeat(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    capacity: int
    in_flight: int
    draining: bool
    run_ids: list[int]
    notes: dict[str, str]  # By run id.


class Lease(Heartbeat, frozen=True, kw_only=True):
    """A worker's last heartbeat, as it is read."""

    started_at: datetime
    seen_at: datetime
    silent_s: float


class Orphan(NamedTuple):
    """A running slot whose worker has no lease."""

    slot_id: int
    claim_id: str
    attempt_id: str
    tries: int
    answered: bool
    before_resume: bool


def worker_name(pid: int) -> str:
    """Of a process on this machine."""
    return f"evalfleet-{pid}@{socket.gethostname()}"


def renew(ledger: Ledger, beat: Heartbeat) -> None:
    ledger.rows(
        """INSERT INTO workers (id, name, capacity, in_flight, draining, run_ids, notes)
        VALUES (CAST(:id AS uuid), :name, :capacity, :in_flight, :draining, :run_ids, :notes)
        ON CONFLICT (id) DO UPDATE SET in_flight = excluded.in_flight, draining = excluded.draining,
            run_ids = excluded.run_ids, notes = excluded.notes, seen_at = now()""",
        id=beat.id,
        name=pack(beat.name),
        capacity=beat.capacity,
        in_flight=beat.in_flight,
        draining=beat.draining,
        run_ids=beat.run_ids,
        notes=pack_json(beat.notes),
    )


def heartbeats(ledger: Ledger) -> list[Lease]:
    rows = ledger.rows(
        """SELECT id::text, name, capacity, in_flight, draining, run_ids, notes, started_at, seen_at,
                  extract(epoch FROM now() - seen_at)::float8 AS silent_s
        FROM workers ORDER BY started_at"""
    )
    return [
        Lease(**row._asdict() | {"name": unpack(row.name), "notes": unpack_json(row.notes)}) for row in rows
    ]


def live_workers(ledger: Ledger) -> list[Lease]:
    """Those that status and health checks count. With no reconciler, a dead worker's row stays."""
    return [beat for beat in heartbeats(ledger) if beat.silent_s < _SHOWN_S]


def at_work(ledger: Ledger) -> list[Heartbeat]:
    """The workers that may take a task."""
    return [beat for beat in heartbeats(ledger) if beat.silent_s < DEAD_S and not beat.draining]


def end(ledger: Ledger, worker_ids: list[str], *, silent_s: float = 0) -> None:
    """End the leases of these workers, except any heard from in the last `silent_s`."""
    ledger.rows(
        """DELETE FROM workers
        WHERE id = ANY(CAST(:ids AS uuid[])) AND seen_at <= clock_timestamp() - :silent_s * interval '1 second'""",
        ids=worker_ids,
        silent_s=silent_s,
    )


def steady_s(ledger: Ledger, *, interrupted: bool) -> float:
    """For how long Postgres has been up. `interrupted`: the caller has just been unable to reach it."""
    if interrupted:
        ledger.rows("DELETE FROM uptime")
    ledger.rows("INSERT INTO uptime (id) SELECT true WHERE NOT EXISTS (TABLE uptime) ON CONFLICT DO NOTHING")
    since = "greatest(since, pg_postmaster_start_time())"
    return float(ledger.value(f"SELECT extract(epoch FROM now() - {since}) FROM uptime") or 0)


def orphans(ledger: Ledger) -> list[Orphan]:
    rows = ledger.rows(
        """SELECT s.id, s.claim_id::text, s.attempt_id::text, s.tries, s.answered, s.due_at < r.resumed_at
        FROM runs r, slots_in(r.id, 'running') s
        WHERE r.status <> 'settled' AND NOT EXISTS (SELECT FROM workers WHERE id = s.worker_id)
        ORDER BY s.id"""
    )
    return [Orphan(*row) for row in rows]
