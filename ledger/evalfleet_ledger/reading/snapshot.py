"""One run at one moment."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from evalfleet_ledger.database import Ledger, Transaction
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.runs import SELECT_RUNS, to_run
from evalfleet_ledger.slot_ids import run_range

_BATCH_ROWS = 200
_WINDOW_SLOTS = 50_000

# For adding up and joining many rows. Misjudging their number, Postgres would scan a whole table again and again.
# Reading in parallel would change the last digits of a sum of fractions from one report to the next.
IN_ORDER = {"enable_nestloop": "off", "enable_seqscan": "off", "max_parallel_workers_per_gather": "0"}


class Snapshot:
    """Statements may use `:run` and `:case_set`, and `:first` and `:last` for the run's slot ids."""

    def __init__(self, ledger: Ledger, tx: Transaction, run_id: int) -> None:
        found = tx.rows(f"{SELECT_RUNS} WHERE r.id = :run", run=run_id)
        if not found:
            raise UsageError("That run has been deleted. `evalfleet status` lists the runs.")
        self.run = to_run(found[0])
        self.cases = range(1, self.run.slots // self.run.plan.repetitions + 1)  # Their numbers.
        self.tx = tx
        self._ledger = ledger
        self._params = {"run": run_id, "case_set": self.run.case_set_id, **run_range(run_id)}

    def of_run(self, run_id: int) -> "Snapshot":
        """Another run at the same moment."""
        return Snapshot(self._ledger, self.tx, run_id)

    def rows(self, sql: str, /, **params: Any) -> Sequence[Any]:
        return self.tx.rows(sql, **self._params | params)

    @cached_property
    def has_graded_gaps(self) -> bool:
        """Whether some gap has an output and some of its grades."""
        [[found]] = self.rows("""
            SELECT EXISTS (
                SELECT FROM slots WHERE run_id = :run AND state <> 'done' AND answered AND scores IS NOT NULL)""")
        return bool(found)

    def tune(self, **settings: str) -> None:
        """Change Postgres's settings for the rest of the snapshot."""
        for name, value in settings.items():
            self.rows(f"SET LOCAL {name} = {value}")

    def by_window(self, sql: Callable[[range], str], /, **params: Any) -> Generator[Any, None, None]:
        """The rows of a statement for each range of case numbers, in order. Two are read at once.

        Postgres would group and join a whole run on one core, in tables too large for its memory.
        """
        cases, size = self.cases, -(-_WINDOW_SLOTS // self.run.plan.repetitions)
        statements = [sql(cases[start : start + size]) for start in range(0, len(cases), size)]
        self.tune(**IN_ORDER)
        if len(statements) > 1:
            [[moment]] = self.rows("SELECT pg_export_snapshot()")
            with snapshot_of(self._ledger, self.run.id, moment) as twin, ThreadPoolExecutor(1) as beside:
                twin.tune(**IN_ORDER)
                for ours, theirs in zip(statements[::2], statements[1::2], strict=False):
                    following = beside.submit(twin.rows, theirs, **params)
                    yield from self.rows(ours, **params)
                    yield from following.result()
        if len(statements) % 2:
            yield from self.rows(statements[-1], **params)
        self.tune(**dict.fromkeys(IN_ORDER, "DEFAULT"))

    def stream(self, sql: str, /, **params: Any) -> Iterator[Any]:
        """Through a server-side cursor, so memory stays level. Postgres makes a batch while the last is used."""
        batches = self.tx.batches(sql, _BATCH_ROWS, **self._params | params)
        with ThreadPoolExecutor(1) as ahead:
            batch = next(batches, None)
            while batch:
                following = ahead.submit(next, batches, None) if len(batch) == _BATCH_ROWS else None
                time.sleep(0)  # Lets that thread send its request.
                yield from batch
                batch = following.result() if following else None


@contextmanager
def snapshot_of(ledger: Ledger, run_id: int, moment: str | None = None) -> Iterator[Snapshot]:
    """`moment` is one that an open snapshot has exported. Postgres takes it only before the first query."""
    with ledger.snapshot() as tx:
        if moment:
            tx.rows(f"SET TRANSACTION SNAPSHOT '{moment}'")
        # Statistics know nothing of a new run, so Postgres expects one row and would gladly sort a million.
        tx.rows("SET LOCAL enable_sort = off")
        yield Snapshot(ledger, tx, run_id)
