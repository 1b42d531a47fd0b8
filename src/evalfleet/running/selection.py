"""Which dead letters a requeue takes."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from msgspec import Struct

from evalfleet_ledger.errors import UsageError, suggest
from evalfleet_ledger.outcomes import CASE_FATAL, RETRYABLE

_REASONS = sorted(map(str, RETRYABLE | CASE_FATAL))


class RequeueCount(Struct, frozen=True):
    run: str
    would_requeue: int
    by_reason: dict[str, int]
    other_gaps: int  # Not dead letters: any resume goes on with these.


class Selection(NamedTuple):
    reasons: Collection[str] = _REASONS
    since: datetime | None = None

    @classmethod
    def parse(cls, reasons: Iterable[str], since: str | datetime | None) -> Self:
        wanted = [reason.strip() for given in reasons for reason in given.split(",")]
        for reason in wanted:
            if reason not in _REASONS:
                raise UsageError(
                    f"--reason: {reason!r} is not a reason.{suggest(reason, _REASONS)} Use: {', '.join(_REASONS)}."
                )
        return cls(
            wanted or _REASONS, _moment(since) if isinstance(since, str) else since and since.astimezone()
        )

    def preview(self, name: str) -> list[RequeueCount]:
        from evalfleet.connect import open_ledger
        from evalfleet_ledger import dead_letters, runs

        previews = []
        with open_ledger() as ledger, ledger.snapshot() as tx:
            for run in runs.named(ledger, name):
                taken = dead_letters.revivable(tx, run.id, self.reasons, self.since)
                dead = sum(dead_letters.revivable(tx, run.id, _REASONS, None).values())
                previews.append(
                    RequeueCount(run.name, sum(taken.values()), taken, run.slots - run.results - dead)
                )
        return previews


def _moment(text: str) -> datetime:
    from evalfleet.evalfile.schema import parse_duration

    try:
        if text.strip()[-1:].lower() in "smhdw":
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        return datetime.fromisoformat(text.strip()).astimezone()  # With no zone, it is local time.
    except (UsageError, ValueError, OverflowError):
        raise UsageError(
            f"--since: {text!r} is neither a duration, such as 90m or 2d, nor a time, such as 2027-01-02T15:00."
        ) from None
