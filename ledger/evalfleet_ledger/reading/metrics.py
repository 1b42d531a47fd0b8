"""What monitoring reads. `headings` is cheap; the other two grow with the run."""

from typing import NamedTuple

from evalfleet_ledger.database import Ledger
from evalfleet_ledger.reading.totals import PRICED, TOKEN_KINDS
from evalfleet_ledger.slot_ids import OURS, run_range
from evalfleet_ledger.text import unpack


class Heading(NamedTuple):
    id: int
    name: str
    status: str
    cost_usd: float
    oldest_running_s: float | None
    version: str  # Changes if a run at rest has been worked on.

    @property
    def at_rest(self) -> bool:
        return self.status != "active" and self.oldest_running_s is None


def headings(ledger: Ledger) -> list[Heading]:
    rows = ledger.rows("""
        SELECT r.id, concat(r.eval, '/', r.label, '@', r.number), r.status, coalesce(t.cost_usd, 0),
               CASE WHEN r.status <> 'settled' THEN (
                   SELECT extract(epoch FROM now() - min(due_at))::float8 FROM slots_in(r.id, 'running')) END,
               concat_ws(' ', r.status, r.resumed_at, r.tended_at, t.results, t.cost_usd)
        FROM runs r, LATERAL (
            SELECT sum(results) AS results, sum(cost_usd) AS cost_usd FROM tallies WHERE run_id = r.id
        ) t ORDER BY r.id""")
    return [Heading(run_id, unpack(name), *rest) for run_id, name, *rest in rows]


class SlotCounts(NamedTuple):
    by_state: dict[str, int]
    dead_letters: dict[str, int]  # By reason.


def slot_counts(ledger: Ledger, run_id: int) -> SlotCounts:
    # Untried and done slots may be millions, so the one is what remains and the other comes from the tally.
    rows = ledger.rows(
        """SELECT 'all', NULL, slots FROM runs WHERE id = :run
        UNION ALL SELECT 'done', NULL, coalesce(sum(results), 0)::bigint FROM tallies WHERE run_id = :run
        UNION ALL SELECT state, NULL, count_slots(:run, ARRAY[state])
            FROM unnest('{queued, running, waiting}'::text[]) AS state
        UNION ALL SELECT 'dead', reason, count(*) FROM slots
            WHERE run_id = :run AND state = 'dead' GROUP BY reason""",
        run=run_id,
    )
    dead = {reason: count for state, reason, count in rows if state == "dead"}
    by_state = {state: count for state, _, count in rows} | {"dead": sum(dead.values())}
    total = by_state.pop("all", 0)
    return SlotCounts({"untried": total - sum(by_state.values())} | by_state, dead)


class RunUsage(NamedTuple):
    """Of the requests that have ended. Tokens cover the known part."""

    requests: int
    usage_unknown: int
    cost_unknown: int
    priced: bool
    tokens: list[int]  # In the order of `TOKEN_KINDS`.


def usage(ledger: Ledger, run_id: int) -> RunUsage:
    tokens = ", ".join(f"coalesce(sum({kind}_tokens), 0)" for kind in TOKEN_KINDS)
    [row] = ledger.rows(
        f"""SELECT count(*), count(*) - count(input_tokens), count(*) - count(cost_usd),
                   coalesce(bool_or({PRICED}), false), ARRAY[{tokens}]
            FROM requests WHERE {OURS} AND outcome IS NOT NULL""",
        **run_range(run_id),
    )
    return RunUsage._make(row)
