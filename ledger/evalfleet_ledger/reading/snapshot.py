"""One run at one moment."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from evalfleet_ledger.database import Ledger, Transaction
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.runs import SELECT_RUNS, to_run
from evalfleet_ledger.slot_ids import run_range

_BATCH_ROWS = 200

# Of `slots s`: it has an output and some of its grades.
GRADED_GAP = "s.run_id = {run} AND s.state <> 'done' AND s.answered AND s.scores IS NOT NULL"


class Snapshot:
    """Statements may use `:run` and `:case_set`, and `:first` and `:last` for the run's slot ids."""

    def __init__(self, connection: Transaction, run_id: int) -> None:
        found = connection.rows(f"{SELECT_RUNS} WHERE r.id = :run", run=run_id)
        if not found:
            raise UsageError("That run has been deleted. `evalfleet status` lists the runs.")
        self.run = to_run(found[0])
        self.connection = connection
        self._params = {"run": run_id, "case_set": self.run.case_set_id, **run_range(run_id)}

    def rows(self, sql: str, /, **params: Any) -> Sequence[Any]:
        return self.connection.rows(sql, **self._params | params)

    @cached_property
    def has_graded_gaps(self) -> bool:
        return bool(
            self.rows(f"SELECT EXISTS (SELECT FROM slots s WHERE {GRADED_GAP.format(run=self.run.id)})")[0][0]
        )

    def avoid_loops(self) -> None:
        """Call before joining whole runs. Expecting one row, Postgres would scan one side for each of the other."""
        self.connection.rows("SET LOCAL enable_nestloop = off")

    def stream(self, sql: str, /, **params: Any) -> Iterator[Any]:
        """Through a server-side cursor, so memory stays level. Postgres makes a batch while the last is used."""
        batches = self.connection.batches(sql, _BATCH_ROWS, **self._params | params)
        with ThreadPoolExecutor(1) as ahead:
            batch = next(batches, None)
            while batch:
                following = ahead.submit(next, batches, None) if len(batch) == _BATCH_ROWS else None
                time.sleep(0)  # Lets that thread send its request.
                yield from batch
                batch = following.result() if following else None


@contextmanager
def snapshot_of(ledger: Ledger, run_id: int) -> Iterator[Snapshot]:
    with ledger.snapshot() as connection:
        # Statistics know nothing of a new run, so Postgres expects one row and would gladly sort a million.
        connection.rows("SET LOCAL enable_sort = off")
        yield Snapshot(connection, run_id)
