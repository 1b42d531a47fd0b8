"""How each case's repetitions came out: how many passed, and what their majority scores."""

from typing import NamedTuple

from evalfleet_ledger.outcomes import Finish
from evalfleet_ledger.reading.graded import CASE_NO, ScoreSums, cases_in, graded_slots, plus
from evalfleet_ledger.reading.snapshot import Snapshot

# 1,000 and 1000.0 are one answer, as are B and b. The first test spares most answers the slower second.
_ANSWER = r"""CASE
    WHEN (g.extracted LIKE '%,%' OR g.extracted LIKE '%.%')
         AND g.extracted ~ '^-?([0-9]{1,30}|[1-9][0-9]{0,2}(,[0-9]{3}){1,9})([.][0-9]{1,30})?$'
    THEN trim_scale(replace(g.extracted, ',', '')::numeric)::text
    ELSE lower(btrim(g.extracted)) END"""


class Tally(NamedTuple):
    """Sums over some cases."""

    cases: int = 0
    mean_sum: float = 0
    mean_square_sum: float = 0
    score_sum: float = 0
    vote_sum: float = 0  # Of the scores of their majorities.
    vote_square_sum: float = 0
    ties: int = 0


# Cases by how many scored results they have, and how many of those have full marks.
Tallies = dict[tuple[int, int], Tally]


def tallies(view: Snapshot, grader_no: int, others: list[str]) -> Tallies:
    """`grader_no` counts from 0. `others` is the evidence of outputs to leave out."""
    plan = view.run.plan
    rows = view.by_window(
        lambda cases: _tallies(view, cases, grader_no + 1),
        others=others,
        grader=plan.graders[grader_no].digest,
        graded=[finish.value for finish in Finish if plan.outcomes.of(finish) == "grade"],
    )
    found: Tallies = {}
    for results, passes, *sums in rows:
        found[results, passes] = plus(found.get((results, passes), Tally()), Tally(*sums))
    return dict(sorted(found.items()))


def score_sums(found: Tallies) -> ScoreSums:
    sums = ScoreSums()
    for (results, _), own in found.items():
        sums = plus(
            sums, ScoreSums(own.cases, own.mean_sum, own.mean_square_sum, results * own.cases, own.score_sum)
        )
    return sums


def _tallies(view: Snapshot, cases: range, position: int) -> str:
    # Where every repetition has the same score, so has the winner, and no grade need be read.
    # The others' grades are read in order of case, which is near the order in which they are stored.
    # Each tied answer has as many votes, so the mean over them is what breaking the tie at random would score.
    return f"""
        WITH tallied AS MATERIALIZED (
            SELECT case_no, count(*) AS n, count(*) FILTER (WHERE score = 1) AS passes,
                   sum(score) AS total, min(score) AS low, max(score) AS high,
                   array_agg(attempt_id) FILTER (WHERE votes) AS voters
            FROM (
                SELECT {CASE_NO} AS case_no, scores[{position}] AS score, attempt_id,
                       NOT filled OR finish = ANY (CAST(:graded AS text[])) AS votes
                FROM {graded_slots(view, cases, "others")} OFFSET 0
            ) AS unpacked WHERE score IS NOT NULL GROUP BY 1
        ), answers AS (
            SELECT case_no, n, passes, g.score, count(*) AS votes FROM (
                SELECT case_no, n, passes, digest, voters
                FROM tallied JOIN (SELECT case_no, digest FROM {cases_in(cases)}) AS ours USING (case_no)
                WHERE low < high ORDER BY case_no
            ) split, LATERAL (
                SELECT score, extracted FROM grades
                WHERE attempt_id = ANY (voters) AND grader_digest = CAST(:grader AS uuid) AND case_digest = digest
                  AND NOT no_answer AND score IS NOT NULL OFFSET 0
            ) g GROUP BY 1, 2, 3, 4, {_ANSWER}
        ), majorities AS (
            SELECT min(n) AS n, min(passes) AS passes, avg(score) AS vote, min(score) < max(score) AS tied
            FROM (SELECT *, max(votes) OVER (PARTITION BY case_no) AS most FROM answers) AS ranked
            WHERE votes = most GROUP BY case_no)
        SELECT n, passes, count(*), sum(total / n), sum(total / n * total / n), sum(total),
               coalesce(sum(low) FILTER (WHERE low = high), 0), coalesce(sum(low * low) FILTER (WHERE low = high), 0), 0
        FROM tallied GROUP BY 1, 2
        UNION ALL
        SELECT n, passes, 0, 0, 0, 0, sum(vote), sum(vote * vote), count(*) FILTER (WHERE tied)
        FROM majorities GROUP BY 1, 2"""
