"""The reconciler: finds gaps that nobody is working on, and hands them back to the planner.

It never touches a result. Any number may run: each write is one statement, and checks what it was based on.
"""

import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from random import Random

from evalfleet_broker import presence
from evalfleet_broker.connection import BrokerUnavailable
from evalfleet_broker.queues import Queues
from evalfleet_ledger import dead_letters, leases, lifecycle, queueing, runs, work
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable
from evalfleet_ledger.leases import DEAD_S
from evalfleet_ledger.outcomes import Reason
from evalfleet_ledger.records import Commit, Step
from evalfleet_ledger.slot_ids import run_of
from evalfleet_workers import artifacts, planner, retry

LEASE_S = 25  # Of a worker that is silent but may be alive: frozen, or cut off.
GRACE_S = 20  # After a Postgres outage, for workers to commit the answers that they hold.
LOST_S = 1  # From a task leaving Redis to its claim.
REPAIR_EVERY_S = 0.5
SEARCH_EVERY = 4  # Repairs, while a run has plenty of tasks. It takes two searches to find one lost.
# Dead letters get this many new rounds: the first after the run's `backoff_max_s`, and each later one further off.
ROUNDS_MAX = 3
ROUND_GROWTH = 8


class Reconciler:
    def __init__(self, ledger: Ledger, queues: Queues, *, search_every: int = SEARCH_EVERY) -> None:
        self._search_every = search_every
        self.repaired: Counter[str] = Counter()
        self._ledger, self._queues = ledger, queues
        self._suspects: dict[int, dict[tuple[int, datetime], float]] = {}
        self._interrupted = False
        self._repair_at = 0.0
        self._repairs = 0
        self._rng = Random()
        self._artifacts = artifacts.Writer(ledger)

    @property
    def has_suspects(self) -> bool:
        """Some tasks look lost. Another pass, `LOST_S` from now, will tell."""
        return any(self._suspects.values())

    def tend(self, only: list[int] | None = None) -> list[runs.Run]:
        """Feed and repair these runs, or all active ones, and return them as they stood before.

        Raises LedgerUnavailable or BrokerUnavailable; just call it again.
        """
        try:
            found = runs.active(self._ledger) if only is None else runs.by_id(self._ledger, only)
            active = [run for run in found if run.status == "active"]
            if time.monotonic() >= self._repair_at:
                self.repaired["artifacts"] += self._artifacts.tend(only)
                self._repair(active)
                self._repair_at = time.monotonic() + REPAIR_EVERY_S
            for run in active:
                if run.open:
                    self.repaired["tasks_published"] += planner.feed(self._ledger, self._queues, run)
                else:
                    lifecycle.settle(self._ledger, run)
        except LedgerUnavailable:
            self._interrupted = True
            raise
        return found

    def revive_dead_letters(self) -> None:
        """Give another round to the dead letters that infrastructure caused, when one is due."""
        for run in runs.with_dead_letters(self._ledger):
            self.repaired["dead_letters_revived"] += dead_letters.new_round(
                self._ledger,
                run,
                rounds_max=ROUNDS_MAX,
                wait_s=run.plan.retry.backoff_max_s,
                growth=ROUND_GROWTH,
            )
        dead_letters.unsettle(self._ledger)

    def repair_artifacts(
        self, only: list[int] | None = None, stop: Callable[[], object] = lambda: False
    ) -> None:
        """Try now to write every artifact that is owed, for finished runs too, and wait for that."""
        self.repaired["artifacts"] += self._artifacts.flush(only, stop)

    def _repair(self, active: list[runs.Run]) -> None:
        queueing.note_tended(self._ledger, [run.id for run in active])
        self._repairs += 1
        self._end_leases()
        self._release_orphans()
        self._suspects = {run.id: self._recover_lost_tasks(run.id) for run in active}

    def _end_leases(self) -> None:
        steady_s = leases.steady_s(self._ledger, interrupted=self._interrupted)
        self._interrupted = False
        # Silence counts only while Postgres could have heard them.
        silent = [beat for beat in leases.heartbeats(self._ledger) if min(beat.silent_s, steady_s) > DEAD_S]
        try:
            absent = presence.absent(self._queues.broker, [beat.id for beat in silent])
        except BrokerUnavailable:
            absent = set()
        lost = [b.id for b in silent if b.id in absent or (b.silent_s > LEASE_S and steady_s > GRACE_S)]
        if lost:
            leases.end(self._ledger, lost, silent_s=DEAD_S)
            self.repaired["workers_lost"] += len(lost)

    def _release_orphans(self) -> None:
        """End the attempts of workers that have no lease."""
        orphans = leases.orphans(self._ledger)
        if not orphans:
            return
        owners = {run.id: run for run in runs.by_id(self._ledger, list({run_of(o.slot_id) for o in orphans}))}
        commits = [self._lose(o, owners[run_of(o.slot_id)]) for o in orphans if run_of(o.slot_id) in owners]
        for start in range(0, len(commits), work.GROUP_MAX):
            self.repaired["slots_of_lost_workers"] += sum(
                work.commit(self._ledger, commits[start : start + work.GROUP_MAX])
            )

    def _lose(self, orphan: leases.Orphan, run: runs.Run) -> Commit:
        # A resume gives a new allowance, which the crash before it must not use up.
        reason = Reason.INTERRUPTED if orphan.before_resume else Reason.WORKER_LOST
        then = retry.after(reason, orphan.tries, run.plan.retry, self._rng)
        step = Step(
            slot_id=orphan.slot_id,
            claim_id=orphan.claim_id,
            attempt_id=orphan.attempt_id,
            state=then.state,
            tries=then.tries,
            delay_s=then.delay_s,
            reason=Reason.WORKER_LOST,
            detail="Its worker died, froze or was cut off.",
            outcome=Reason.WORKER_LOST,
        )
        return Commit(orphan.slot_id, step=step)

    def _recover_lost_tasks(self, run_id: int) -> dict[tuple[int, datetime], float]:
        """Requeue slots that have been queued in the ledger, but not in Redis, for a while. Returns the suspects."""
        depth = sum(self._queues.depths(run_id).values())
        missing = queueing.count_queued(self._ledger, run_id) - depth
        if missing <= 0:
            return {}
        # In a busy run some tasks are always between Redis and their claim, and a lost one is in no hurry.
        if missing < depth and run_id in self._suspects and self._repairs % self._search_every:
            return self._suspects[run_id]
        queued = queueing.queued_since(self._ledger, run_id)
        in_redis = self._queues.slot_ids(run_id)
        now, before = time.monotonic(), self._suspects.get(run_id, {})
        suspects = {slot: before.get(slot, now) for slot in queued if slot[0] not in in_redis}
        if lost := [slot for slot, since in suspects.items() if now - since >= LOST_S]:
            self.repaired["tasks_lost"] += queueing.unqueue(self._ledger, lost)
        return {slot: since for slot, since in suspects.items() if now - since < LOST_S}
