"""A run of a million slots beside one of 100,000, each on a new ledger, with varied replies of 500 bytes."""

import json
import sys
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import psutil
import psycopg
import redis

from benchmarks.harness import ROOT, bench, check_report, expect, provider, scaled, timed
from benchmarks.tables import table, targets
from benchmarks.watching import first_request_s, metered

GAPS = 100
MEMORY_MAX_MB = 300
REPORT_MAX_S = 3


class Spent(NamedTuple):
    postgres_cpu_s: float
    redis_cpu_s: float
    wal_bytes: int
    disk_bytes: int


class Servers:
    def __init__(self, variables):
        self._url = variables["EVALFLEET_DATABASE_URL"]
        socket = variables["EVALFLEET_BROKER_URL"].removeprefix("redis+socket://")
        with redis.Redis(unix_socket_path=socket) as client:
            self.redis = psutil.Process(client.info()["process_id"])

    def spent(self):
        with psycopg.connect(self._url) as connection:
            wal, disk, pid = connection.execute(
                "SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database()), pg_backend_pid()"
            ).fetchone()
            postmaster = psutil.Process(pid).parent()
        cpu_s = sum(postmaster.cpu_times()[:4])  # With that of the backends that have ended.
        for child in postmaster.children():
            with suppress(psutil.NoSuchProcess):
                cpu_s += sum(child.cpu_times()[:2])
        return Spent(cpu_s, sum(self.redis.cpu_times()[:2]), int(wal), disk)


def check_gaps(out, slots, gaps):
    """The cases that fail have odd numbers, so each of them would have scored 0."""
    [run] = json.loads(out)["runs"]
    expect("results", run["results"], slots - gaps)
    expect("dead letters", sum(run["dead_letters"].values()), gaps)
    expect("score", run["scores"]["number"]["mean"], slots / 2 / (slots - gaps))


def fill(place, server, servers, file, slots, gaps):
    before = servers.spent()
    with server.expecting(slots):
        found = metered(place, "run", file, "--json", others=[servers.redis.pid], code=3)
    seconds, out, command, worker, [broker] = found
    check_gaps(out, slots, gaps)
    spent = Spent(*(now - then for now, then in zip(servers.spent(), before, strict=True)))
    return {
        "Seconds": seconds,
        "Slots/s": slots / seconds,
        "Command, peak MB": command.peak_mb,
        "Worker, peak MB": worker.peak_mb,
        "Redis, peak MB": broker.peak_mb,
        "Command (loader and planner), CPU µs per slot": command.cpu_s / slots * 1e6,
        "Workers, CPU µs per slot": worker.cpu_s / slots * 1e6,
        "Postgres, CPU µs per slot": spent.postgres_cpu_s / slots * 1e6,
        "Redis, CPU µs per slot": spent.redis_cpu_s / slots * 1e6,
        "Provider, CPU µs per slot": server.stats()["cpu_s"] / slots * 1e6,
        "WAL, bytes per slot": spent.wal_bytes / slots,
        "Database, bytes per slot": spent.disk_bytes / slots,
    }


def afterwards(place, server, file, slots, gaps, thorough):
    """Seconds, with the servers stopped before each command. The gaps fail again under `run`, and so remain."""
    times = {}
    with server.expecting(gaps):
        *resuming, out = first_request_s(server, place, "run", file, "--json", code=3)
    times["`run`, first request"], times["`run`, whole"] = resuming
    check_gaps(out, slots, gaps)
    with server.expecting(gaps):
        *requeueing, out = first_request_s(server, place, "requeue", "big", "--json")
    times["`requeue`, first request"], times["`requeue`, whole"] = requeueing
    check_report(out, slots)
    times["`report`"], out = place.timed("report", "big", "--json")
    check_report(out, slots)
    if thorough:
        times["`export`"], _ = place.timed("export", "big", "-o", "results.jsonl")
        with (place.folder / "results.jsonl").open() as lines:
            expect("rows exported", sum(1 for _ in lines), slots)
        times["`audit`"], out = place.timed("audit", "big", "--json")
        expect("slots audited", json.loads(out)["runs"][0]["slots"], slots)
    return times


@contextmanager
def filled(slots, gaps):
    """A ledger with one run that has these gaps, and what that run cost."""
    with bench() as place, provider("--fail-every", slots // gaps, module="benchmarks.model") as server:
        file = place.write("big", slots, server.base_url, retry={"max_attempts": 1})
        with place.up() as variables:
            figures = fill(place, server, Servers(variables), file, slots, gaps)
        yield figures, partial(afterwards, place, server, file, slots, gaps)


def report_with_repetitions(results, repetitions, graders):
    """Seconds, from stopped servers, on a ledger that `big_ledger` fills: its repetitions disagree, and need a vote."""
    with bench() as place:
        options = [
            f"--results={results}",
            f"--repetitions={repetitions}",
            f"--graders={graders}",
            "--labels=a",
        ]
        timed([sys.executable, "-m", "benchmarks.big_ledger", place.folder, *options], ROOT, place.env)
        seconds, out = place.timed("report", "big", "--json", code=3)
    [run] = json.loads(out)["runs"]
    expect("results", run["results"], run["slots"] - results // 1000)
    expect("cases voted on", run["repeated"]["number"]["majority"]["cases"], run["scores"]["number"]["cases"])
    return seconds


def section(options):
    fewer = 2 * GAPS * scaled(500, options.scale)  # An even number of slots to each gap.
    slots, gaps = 10 * fewer, GAPS
    with filled(fewer, gaps) as (small, _):
        pass
    with filled(slots, gaps) as (large, go_on):
        lines = [[name, f"{small[name]:,.1f}", f"{large[name]:,.1f}"] for name in small]
        title = f"Whole commands on running servers; {gaps} cases fail in each:"
        table(title, ["Slots", f"{fewer:,}", f"{slots:,}"], lines)
        times = go_on(options.export_and_audit)
    for repetitions, graders in ((4, 1), (10, 1), (4, 2)):
        name = f"`report`, {repetitions} repetitions" + (f", {graders} graders" if graders > 1 else "")
        times[name] = report_with_repetitions(slots, repetitions, graders)
    lines = [(name, f"{seconds:.2f}") for name, seconds in times.items()]
    table(f"Then, on {slots:,} slots with {gaps} gaps, from stopped servers:", ["Command", "Seconds"], lines)
    share = large["Slots/s"] / small["Slots/s"]
    peak_mb = max(figure for name, figure in large.items() if name.endswith("MB"))
    limits_s = {"`run`, first request": 15, "`requeue`, first request": 3}
    limits_s |= {name: REPORT_MAX_S for name in times if name.startswith("`report`")}
    targets(
        ("At least 90% of the smaller run's rate", f"{share:.1%}", share >= 0.9),
        (f"Each process under {MEMORY_MAX_MB} MB", f"{peak_mb:.0f} MB at most", peak_mb < MEMORY_MAX_MB),
        *((f"{name}: under {s} s", f"{times[name]:.2f} s", times[name] < s) for name, s in limits_s.items()),
    )
