"""When a run's attempts ended."""

from typing import NamedTuple

from evalfleet_ledger.outcomes import Finish
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.slot_ids import OURS

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STEPS_S = [
    *(1, 2, 5, 10, 15, 30),
    *(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * _HOUR for n in (1, 2, 6, 12)),
    *(n * _DAY for n in (1, 7, 28)),
]
_STEPS_MAX = 72


class Interval(NamedTuple):
    start_s: int  # Since the epoch.
    length_s: int
    answered: int
    failed: int


def steps(view: Snapshot) -> list[Interval]:
    """Equal spans of a round length, in order. Those in which nothing ended are left out."""
    rows = view.rows(
        f"""
        WITH by_second AS MATERIALIZED (
            SELECT floor(date_part('epoch', ended_at))::bigint AS second, count(*) AS ended,
                   count(*) FILTER (WHERE outcome = ANY (CAST(:finishes AS text[]))) AS answered
            FROM attempts WHERE {OURS} AND outcome IS NOT NULL GROUP BY 1
        ), step AS MATERIALIZED (
            SELECT coalesce(min(length), {_STEPS_S[-1]}) AS length FROM unnest(CAST(:lengths AS int[])) AS length
            WHERE length * {_STEPS_MAX} > (SELECT max(second) - min(second) FROM by_second))
        SELECT second / length * length, length, sum(answered)::bigint, sum(ended - answered)::bigint
        FROM by_second, step WHERE second IS NOT NULL GROUP BY 1, 2""",
        finishes=[finish.value for finish in Finish],
        lengths=_STEPS_S,
    )
    return sorted(map(Interval._make, rows))
