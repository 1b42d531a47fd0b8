"""The checks that hold one table against another."""

import math

from evalfleet_ledger.audit.findings import EXAMPLES_MAX, Findings
from evalfleet_ledger.audit.scope import ATTEMPTS, REACHED, RESULTS, SLOTS
from evalfleet_ledger.identity import Observation, unpack_evidence
from evalfleet_ledger.outcomes import ANSWERS, Finish, Reason, listed
from evalfleet_ledger.plan import Plan
from evalfleet_ledger.reading.snapshot import Snapshot
from evalfleet_ledger.slot_ids import OURS, PER_CASE, PER_RUN, case_no_sql
from evalfleet_ledger.text import unpack


def check_rows(view: Snapshot, findings: Findings) -> None:
    for check in (_plan, _slots, _attempts, _requests, _results, _carried, _evidence, _tallies):
        check(view, findings)


def _scan(view: Snapshot, findings: Findings, table: str, key: str, source: str, **holds: str) -> None:
    """One pass over `source`. A row breaks each check whose condition is not true of it, NULL included."""
    columns = ", ".join(
        f"count(*) FILTER (WHERE NOT {check}), (array_agg(key) FILTER (WHERE NOT {check}))[1:{EXAMPLES_MAX}]"
        for check in holds
    )
    tests = ", ".join(f"({condition}) IS TRUE AS {check}" for check, condition in holds.items())
    [row] = view.rows(
        f"SELECT {columns} FROM (SELECT {key} AS key, {tests} FROM {source} OFFSET 0) AS tested"
    )
    for check, count, keys in zip(holds, row[::2], row[1::2], strict=True):
        findings.add(check, (f"{table} {each}" for each in keys or ()), count)


def _plan(view: Snapshot, findings: Findings) -> None:
    run, plan = view.run, view.run.plan
    [row] = view.rows("""
        SELECT eval, label, (SELECT digest FROM case_sets WHERE id = :case_set) AS digest,
               (SELECT size FROM case_sets WHERE id = :case_set) AS size
        FROM runs WHERE id = :run""")
    size = row.size or 0
    stored = (unpack(row.eval), unpack(row.label), run.plan_digest, run.slots)
    if stored != (plan.eval, plan.label, plan.digest(row.digest), size * plan.repetitions):
        findings.add("plan", [f"runs {run.id}"])
    source = f"""(SELECT case_no, count(*) AS n FROM cases WHERE case_set_id = :case_set GROUP BY 1) k
        FULL JOIN generate_series(1, {size}) AS planned ON planned = case_no"""
    _scan(view, findings, "cases", "coalesce(planned, case_no)", source, case_set="planned > 0 AND n = 1")


def _slots(view: Snapshot, findings: Findings) -> None:
    reps = max(view.run.plan.repetitions, 1)
    source = f"""(SELECT id, count(*) AS copies FROM {SLOTS} s GROUP BY 1) s FULL JOIN (
        SELECT CAST(:first AS bigint) + (n / {reps} + 1) * {PER_CASE} + n % {reps} + 1 AS planned
        FROM generate_series(0::bigint, {view.run.slots} - 1) AS n) p ON planned = id"""
    _scan(view, findings, "slots", "coalesce(planned, id)", source, slot_set="planned > 0 AND copies = 1")
    _scan(
        view,
        findings,
        "slots",
        "coalesce(s.id, r.slot_id, a.slot_id)",
        f"""{SLOTS} s
        FULL JOIN (SELECT slot_id, count(*) AS n FROM results WHERE {OURS} GROUP BY 1) r ON r.slot_id = s.id
        FULL JOIN (
            SELECT slot_id, count(*) AS n, min(number) AS first, max(number) AS last,
                   min(number) FILTER (WHERE outcome IN {ANSWERS}) AS answer
            FROM attempts WHERE {OURS} GROUP BY 1) a ON a.slot_id = s.id""",
        slot_state="""s.id IS NULL OR CASE s.state
            WHEN 'running' THEN num_nulls(s.claim_id, s.worker_id, s.attempt_id) = 0
            WHEN 'dead' THEN s.reason IS NOT NULL
            ELSE s.state IN ('untried', 'queued', 'waiting', 'done') END""",
        one_result="coalesce(r.n, 0) <= 1",
        done_iff_result="(s.state IS NOT DISTINCT FROM 'done') = (r.n IS NOT NULL)",
        slot_attempts="""a.n IS NULL AND coalesce(s.attempts, 0) = 0
            OR a.first = 1 AND a.last = a.n AND a.n = s.attempts""",
        slot_answer="s.id IS NULL OR s.basis IS NOT NULL OR s.answered = (a.answer IS NOT NULL)",
        attempt_after_answer="a.answer IS NULL OR a.answer = a.last",
    )


_RUNNING = f"(SELECT id, attempt_id FROM {SLOTS} s WHERE state = 'running')"


def _attempts(view: Snapshot, findings: Findings) -> None:
    _scan(
        view,
        findings,
        "attempts",
        "a.id",
        f"attempts a LEFT JOIN {_RUNNING} s ON s.id = a.slot_id WHERE {OURS}",
        attempt_outcome=f"""(a.outcome IS NULL) = (a.ended_at IS NULL) AND CASE WHEN a.output IS NULL
            THEN a.outcome IS NULL OR a.outcome IN {listed(Reason)}
            ELSE a.outcome IN {listed([*Finish, "superseded"])} END""",
        attempt_left_open="a.outcome IS NOT NULL OR s.attempt_id = a.id",
    )


def _requests(view: Snapshot, findings: Findings) -> None:
    parts = "q.cached_tokens, q.cache_write_tokens, q.reasoning_tokens"
    _scan(
        view,
        findings,
        "requests",
        "q.id",
        f"""requests q LEFT JOIN {_RUNNING} s ON s.id = q.slot_id
        LEFT JOIN (SELECT id, slot_id AS home FROM attempts WHERE {OURS}) a ON a.id = q.attempt_id
        LEFT JOIN (SELECT id FROM requests WHERE {OURS} GROUP BY 1 HAVING count(*) > 1) twin ON twin.id = q.id
        WHERE {OURS}""",
        request_attempt=f"""twin.id IS NULL
            AND q.role IN ('main', 'child', 'judge') AND q.purpose IN ('entry', 'execution')
            AND (q.outcome IS NULL OR q.outcome IN {listed([*Finish, *Reason])})
            AND (a.home = q.slot_id OR q.role = 'judge' AND q.attempt_id = (
                SELECT attempt_id FROM slots WHERE id = q.slot_id LIMIT 1))""",
        request_left_open="q.outcome IS NOT NULL OR s.attempt_id = q.attempt_id",
        # Postgres sorts NaN above infinity, so the upper bound refuses both.
        usage=f"""CASE WHEN q.input_tokens IS NULL THEN num_nonnulls(q.output_tokens, q.cost_usd, {parts}) = 0
            ELSE q.output_tokens >= 0 AND least(q.input_tokens, {parts}) >= 0 AND q.outcome <> 'worker_lost'
                AND coalesce(q.cached_tokens, 0)::bigint + coalesce(q.cache_write_tokens, 0) <= q.input_tokens
                AND (q.cost_usd IS NULL OR q.cost_usd >= 0 AND q.cost_usd < 'infinity') END""",
        behaviour="q.behaviour IN (SELECT digest FROM behaviours)",
    )


def _scores_follow(plan: Plan) -> str:
    """SQL: the scores of result `r`, for case `k`, are those that the plan gives."""
    count = len(plan.graders)
    graded = ["true"]
    for i, grader in enumerate(plan.graders, 1):
        failed = (
            f"r.scores[{i}] = 0 AND NOT r.no_answer[{i}]" if plan.outcomes.ungraded == "fail" else "false"
        )
        graded.append(f"""(
            SELECT bool_and(CASE WHEN g.score IS NULL THEN {failed} ELSE g.score BETWEEN 0 AND 1
                AND g.score = r.scores[{i}] AND g.no_answer = r.no_answer[{i}] END)
            FROM grades g WHERE g.attempt_id = r.attempt_id AND g.grader_digest = '{grader.digest}'
                AND g.case_digest = k.digest)""")
    by_policy = {
        "grade": " AND ".join(graded),
        "fail": "0 = ALL (r.scores)",
        "exclude": "cardinality(array_remove(r.scores, NULL)) = 0",
    }
    return f"""cardinality(r.scores) = {count} AND cardinality(r.no_answer) = {count} AND CASE r.finish
        WHEN 'truncated' THEN {by_policy[plan.outcomes.truncated]}
        WHEN 'refused' THEN {by_policy[plan.outcomes.refused]}
        WHEN 'limited' THEN {by_policy[plan.outcomes.limited]}
        ELSE {by_policy["grade"]} END"""


def _results(view: Snapshot, findings: Findings) -> None:
    _scan(
        view,
        findings,
        "results",
        "r.slot_id",
        f"""{RESULTS} r LEFT JOIN {ATTEMPTS} a ON a.id = r.attempt_id LEFT JOIN {SLOTS} s ON s.id = r.slot_id
        LEFT JOIN cases k ON k.case_set_id = :case_set AND k.case_no = {case_no_sql("r.slot_id")}
        LEFT JOIN (SELECT attempt_id FROM {RESULTS} r GROUP BY 1 HAVING count(*) > 1) twin
            ON twin.attempt_id = r.attempt_id""",
        attempt_used_once="twin.attempt_id IS NULL",
        result_attempt=f"""(a.slot_id, a.outcome, a.evidence) = (r.attempt_slot_id, r.finish, r.evidence)
            AND r.began_at = a.started_at AND r.finish IN {ANSWERS} AND a.output IS NOT NULL AND s.attempt_id = a.id
            AND (a.slot_id = r.slot_id) = (r.basis IS NULL) AND s.basis IS NOT DISTINCT FROM r.basis""",
        result_superseded="a.outcome IS DISTINCT FROM 'superseded'",
        result_scores=_scores_follow(view.run.plan),
    )


def _carried(view: Snapshot, findings: Findings) -> None:
    def input_of(slot_id: str) -> str:
        return f"""(SELECT input_digest::text || occurrence FROM cases WHERE case_no = {case_no_sql(slot_id)}
            AND case_set_id = (SELECT case_set_id FROM runs WHERE id = ({slot_id} / {PER_RUN})::int) LIMIT 1)"""

    _scan(
        view,
        findings,
        "results",
        "slot_id",
        f"results WHERE {OURS} AND basis IS NOT NULL",
        carried_over=f"""attempt_slot_id NOT BETWEEN :first AND :last
            AND attempt_slot_id % {PER_CASE} = slot_id % {PER_CASE}
            AND (attempt_slot_id / {PER_RUN} NOT IN (SELECT id FROM runs)
                 OR {input_of("slot_id")} = {input_of("attempt_slot_id")})""",
    )


def _evidence(view: Snapshot, findings: Findings) -> None:
    """Results are alike in these columns but for a few, so Python sees only a few groups."""
    groups = view.stream(f"""
        SELECT r.evidence, r.finish, q.seen, count(*) AS n, (array_agg(r.slot_id))[1:{EXAMPLES_MAX}] AS slot_ids
        FROM {RESULTS} r LEFT JOIN (
            SELECT attempt_id, array_agg(ARRAY[model, served_model, fallback::text, outcome]) AS seen
            FROM requests WHERE {REACHED} AND role = 'main'
                AND (fallback AND outcome <> 'interrupted' OR outcome IN {ANSWERS})
            GROUP BY 1
        ) q ON q.attempt_id = r.attempt_id GROUP BY 1, 2, 3""")
    for evidence, finish, seen, count, slot_ids in groups:
        made = {
            Observation(unpack(asked), served and unpack(served), fallback == "true")
            for asked, served, fallback, _ in seen or ()
        }
        try:
            agrees = {Observation(*each[:3]) for each in unpack_evidence(evidence)} == made
        except (ValueError, TypeError):
            agrees = False
        # An agent may reach a limit, or answer without a reply of its own model.
        plan = view.run.plan
        possible = Finish if plan.imported else (Finish.LIMITED, Finish.ANSWERED) if plan.agent else ()
        if not agrees or finish not in (*possible, *(request[3] for request in seen or ())):
            findings.add("result_requests", (f"results {each}" for each in slot_ids), count)


def _tallies(view: Snapshot, findings: Findings) -> None:
    [(results, cost_usd, charged_usd)] = view.rows(f"""
        SELECT (SELECT count(*) FROM results WHERE {OURS}),
               (SELECT coalesce(sum(cost_usd), 0) FROM requests WHERE {OURS}),
               (SELECT coalesce(sum(charged_usd), 0) FROM tallies WHERE run_id = :run)""")
    run, slack_usd = view.run, 1e-9 * (1 + cost_usd)  # Sums of floats depend on their order.
    same_cost = math.isclose(run.cost_usd, cost_usd, abs_tol=abs(slack_usd))
    if run.results != results or not same_cost or charged_usd < cost_usd - slack_usd:
        said = f"{run.results} results, ${run.cost_usd:.9g} (${charged_usd:.9g} against a budget)"
        findings.add("tallies", [f"tallies {run.id}: {said}; the rows have {results} and ${cost_usd:.9g}"])
