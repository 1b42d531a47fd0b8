"""Figures that take seconds for a large run. A page gets the last ones at once, and a thread renews them."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct, structs

import evalfleet
import evalfleet_ledger
from evalfleet_ledger import artifacts, readings
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable, UsageError
from evalfleet_ledger.runs import Run
from evalfleet_ledger.text import digest

log = logging.getLogger(__name__)
T = TypeVar("T")

SMALL_SLOTS = 5_000  # Runs up to this size are read while the page waits.
_PAGE_WAIT_S = 0.2
_KEPT_MAX = 2_000
# A reading of a moving run stands for so many times as long as it took: the fleet needs Postgres more.
_REST = 4


class Reading(Struct, Generic[T], frozen=True):
    value: T | None = None  # None: it is not ready yet, or there is a `problem`.
    problem: str | None = None
    read_at_s: float = 0
    took_s: float = 0
    stale: bool = False  # A newer one is on its way.


class Renewal(Struct, frozen=True):
    key: tuple[int, str]
    stamp: str
    work: Callable[[], Any]


@cache
def _code_version() -> str:
    """Of the sources, since the package's version stays the same while they are edited."""
    ours, ledger = Path(evalfleet.__file__).parent, Path(evalfleet_ledger.__file__).parent
    files = [*ours.glob("reports/*.py"), ours / "stats.py", ours / "viewer/figures.py"]
    files += [*ledger.glob("reading/*.py"), ledger / "identity.py"]
    return sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()[:16]


class Readings:
    """Kept in memory, and for a large run in the ledger too, if the viewer may write there."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._kept = OrderedDict[tuple[int, str], tuple[str, Reading[Any]]]()
        self._queue: dict[tuple[int, str], Renewal] = {}
        self._changed = threading.Condition()
        self._working_on: tuple[int, str] | None = None
        self._closed = False
        threading.Thread(target=self._work, name="readings", daemon=True).start()

    def get(
        self,
        name: str,
        runs: Sequence[Run],
        type_: Any,
        work: Callable[[], T],
        began_s: float,
        *,
        renew: bool,
    ) -> Reading[T]:
        """What `work` gives for these runs. `began_s` is when the page was begun, by `time.monotonic`.

        Without `renew`, it is an up-to-date reading or an empty one, and the thread is not troubled.
        """
        renewal = Renewal(
            (runs[0].id, name), f"{_code_version()}:{digest([self._state(run) for run in runs])}", work
        )
        stamp, reading = self._last(renewal, type_)
        if stamp == renewal.stamp:
            return reading
        if max(run.slots for run in runs) <= SMALL_SLOTS and time.monotonic() - began_s < _PAGE_WAIT_S:
            return self._read(renewal)
        if not renew:
            return Reading()
        moving = any(run.state == "running" for run in runs)
        with self._changed:
            resting = moving and time.time() < reading.read_at_s + reading.took_s * _REST
            if not resting and renewal.key != self._working_on:
                self._queue[renewal.key] = renewal
                self._changed.notify()
        return structs.replace(reading, stale=True)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _state(self, run: Run) -> list[object]:
        """All that a run's figures depend on."""
        row = msgspec.to_builtins(structs.replace(run, cost_usd=round(run.cost_usd, 8), tended=False))
        owed = run.plan.traces and artifacts.first_owed(self._ledger, run.id)
        # While it runs, a retry can fail again and leave every count as it was.
        return [row, owed, run.state == "running" and int(time.time() / 2)]

    def _last(self, renewal: Renewal, type_: Any) -> tuple[str, Reading[Any]]:
        with self._changed:
            stamp, reading = self._kept.get(renewal.key, ("", Reading[Any]()))
        # Another viewer may have got further.
        stored = stamp != renewal.stamp and readings.load(self._ledger, *renewal.key)
        if (
            stored
            and stored.stamp.startswith(_code_version())
            and stored.document["read_at_s"] > reading.read_at_s
        ):
            stamp, reading = stored.stamp, msgspec.convert(stored.document, Reading[type_])
            self._keep(renewal.key, stamp, reading)
        return stamp, reading

    def _keep(self, key: tuple[int, str], stamp: str, reading: Reading[Any]) -> None:
        with self._changed:
            self._kept[key] = stamp, reading
            self._kept.move_to_end(key)
            if len(self._kept) > _KEPT_MAX:
                self._kept.popitem(last=False)

    def _read(self, renewal: Renewal) -> Reading[Any]:
        began_s, value, problem = time.time(), None, None
        try:
            value = renewal.work()
        except UsageError as error:
            problem = str(error)
        reading = Reading(value, problem, began_s, time.time() - began_s)
        self._keep(renewal.key, renewal.stamp, reading)
        return reading

    def _work(self) -> None:
        while True:
            with self._changed:
                self._working_on = None
                self._changed.wait_for(lambda: self._queue or self._closed)
                if self._closed:
                    return
                self._working_on = next(iter(self._queue))
                renewal = self._queue.pop(self._working_on)
            try:
                if not (reading := self._read(renewal)).problem:
                    readings.store(
                        self._ledger,
                        *renewal.key,
                        readings.Stored(renewal.stamp, msgspec.to_builtins(reading)),
                    )
            except LedgerUnavailable:
                pass  # The page says so, and asks again.
            except Exception:
                log.exception("Cannot work out %s", renewal.key[1])
                self._keep(
                    renewal.key,
                    renewal.stamp,
                    Reading(problem="This could not be read. The viewer's log says why."),
                )
