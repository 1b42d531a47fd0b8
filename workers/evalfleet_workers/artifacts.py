"""Writing trace artifacts after the commit, where no failure or hang can touch a slot."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from evalfleet_ledger import artifacts
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable, UsageError
from evalfleet_ledger.reading.snapshot import snapshot_of
from evalfleet_workers.trace import Trace, traces

log = logging.getLogger(__name__)

BATCH = 200
FAILURES_IN_A_ROW_MAX = 10  # Then it is the place that is broken, and not these files.
BACKOFF_MAX_S = 60
STALL_S = 10  # Whoever waits for a write gives up after this long.
# Stores in which an object appears whole or not at all, with fsspec's package for each.
_STORES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs"}


def check_place(place: str | None) -> None:
    """Raises UsageError for a URL that this machine could never write to."""
    if place is None or place.startswith("/"):
        return
    scheme = place.partition("://")[0]
    if scheme not in _STORES:
        known = ", ".join(f"{name}://" for name in _STORES)
        raise UsageError(
            f"Cannot write traces to {scheme}://. Give a folder, or a URL that begins with {known}."
        )
    if not find_spec(_STORES[scheme]):
        package = "'evalfleet[s3]'" if scheme == "s3" else _STORES[scheme]
        raise UsageError(f"Writing traces to {scheme}:// needs a package: pip install {package}")


def _write(place: str, trace: Trace) -> None:
    if place.startswith("/"):
        _write_file(Path(place, trace.name), trace.content)
        return
    check_place(place)
    import fsspec

    store, root = fsspec.url_to_fs(place)
    store.pipe_file(f"{root.rstrip('/')}/{trace.name}", trace.content)


def _write_file(path: Path, content: bytes) -> None:
    """It appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave an empty file that the ledger calls written.
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


class _Pass(threading.Thread):
    """One try at all that a run owes. A daemon, so that a folder that hangs cannot keep the process alive."""

    def __init__(self, ledger: Ledger, turn: threading.Lock, run_id: int, failed_passes: int) -> None:
        super().__init__(name="artifacts", daemon=True)
        self._ledger, self._turn, self._run_id = ledger, turn, run_id
        self.failed_passes = failed_passes
        self._written = self._counted = 0
        self.moved_at = time.monotonic()
        self.retry_at = 0.0

    def run(self) -> None:
        try:
            failure = self._write_all()
        except (LedgerUnavailable, UsageError):  # An outage, or the run was deleted.
            return
        except Exception as error:
            failure = repr(error)
        if failure and not self.failed_passes:
            log.warning("Cannot write a trace artifact; the reconciler will try again. %s", failure)
        self.failed_passes = self.failed_passes + 1 if failure else 0
        self.retry_at = time.monotonic() + min(BACKOFF_MAX_S, 2**self.failed_passes - 1)

    def newly_written(self) -> int:
        """Since this was last asked."""
        before, self._counted = self._counted, self._written
        return self._counted - before

    def _write_all(self) -> str | None:
        """Returns why the last failure happened, if there was one."""
        after, in_a_row, failure = 0, 0, None
        while in_a_row < FAILURES_IN_A_ROW_MAX:
            # No connection is held while writing, and all passes together use one: feeding needs the others.
            with self._turn, snapshot_of(self._ledger, self._run_id) as view:
                place, stored_place = view.run.plan.traces, artifacts.place_of(view)
                batch = list(traces(view, artifacts.owed(view, after=after, limit=BATCH)))
            if not batch or place is None:
                break
            after, written, failed = batch[-1].slot_id, [], None
            for trace in batch:
                self.moved_at = time.monotonic()
                try:
                    _write(place, trace)
                except Exception as error:  # Each store has errors of its own.
                    failed, failure, in_a_row = trace.slot_id, f"{place}: {error}"[:500], in_a_row + 1
                    if in_a_row == FAILURES_IN_A_ROW_MAX:
                        break
                else:
                    written.append(trace.slot_id)
                    in_a_row = 0
            with self._turn:
                self._written += artifacts.note_written(self._ledger, self._run_id, stored_place, written)
                if failed and failure:
                    artifacts.note_failure(self._ledger, failed, failure)
        return failure


class Writer:
    """Each run has a thread of its own, so one broken place holds up no other. Methods return how many were written."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._turn = threading.Lock()
        self._passes: dict[int, _Pass] = {}

    def tend(self, only: list[int] | None = None, *, now: bool = False) -> int:
        """Start the passes that are due, or with `now` all that are needed. It never waits for one."""
        written = 0
        for run_id in artifacts.runs_with_gaps(self._ledger, only):
            last = self._passes.get(run_id)
            if last and (last.is_alive() or (not now and time.monotonic() < last.retry_at)):
                continue
            written += last.newly_written() if last else 0
            self._passes[run_id] = _Pass(self._ledger, self._turn, run_id, last.failed_passes if last else 0)
            self._passes[run_id].start()
        return written + self._count()

    def flush(self, only: list[int] | None = None, stop: Callable[[], object] = lambda: False) -> int:
        """Try every artifact now, and wait for as long as writes keep ending and `stop` is false."""
        self._wait(stop)  # A pass under way may have gone by results that came later.
        written = 0
        with suppress(LedgerUnavailable):
            written = self.tend(only, now=True)
        self._wait(stop)
        return written + self._count()

    def _wait(self, stop: Callable[[], object]) -> None:
        for each in self._passes.values():
            while each.is_alive() and time.monotonic() - each.moved_at < STALL_S and not stop():
                each.join(0.05)

    def _count(self) -> int:
        return sum(each.newly_written() for each in self._passes.values())
