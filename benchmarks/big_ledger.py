"""Fill a ledger with large finished runs, by SQL: `python -m benchmarks.big_ledger FOLDER [--results N]`.

The runs `big/a@1` and `big/b@1` share their cases, and each has that many results. One slot in 50 failed once
before it was answered, and one in 1,000 is a dead letter. The last few results are the only ones that are
truncated or come from a fallback, and none is refused: those are the worst cases for a filter.
With repetitions, about a third of the cases have both right and wrong answers, and so need a vote.
Commands read the ledger when they are run in FOLDER.
"""

import argparse
import os
import time
from pathlib import Path

from evalfleet.connect import ledger_on
from evalfleet.local import open_servers
from evalfleet_ledger import lifecycle
from evalfleet_ledger.case_sets import CaseSet
from evalfleet_ledger.plan import GraderSpec, Plan, Route
from evalfleet_ledger.slot_ids import PER_CASE, PER_RUN
from evalfleet_ledger.text import digest

GRADERS = [GraderSpec(type=name, name=name) for name in ("number", "math", "contains")]
RARE = 5

CASES = """
    INSERT INTO cases
    SELECT :cases, n, n, 'case-' || n, md5('case' || n)::uuid, md5('input' || n)::uuid, 1,
           format('[{"role":"user","content":"%s"}]', question), format('["%s"]', n % 997),
           format('{"answer":"%s","id":"case-%s","level":%s,"question":"%s","topic":"%s"}',
                  n % 997, n, n % 5 + 1, question, ('{algebra,geometry,money,rates,ratios,time}'::text[])[n % 6 + 1])
    FROM generate_series(1, :size) n, concat(
        'Crate ', n, ' leaves the depot with some melons. At each of its stops the driver sells a few, takes on a ',
        'few more, and writes the difference in a notebook. By the evening the notebook is full. How many melons ',
        'are in the crate when it returns?') question"""

# Slot i is for case n. Ids rise with time, as a worker's do.
SLOTS = f"""
    CREATE TEMPORARY TABLE made ON COMMIT DROP AS
    SELECT n, slot, dead, retried, correct, finish, fallback, served, latency_ms,
           (lpad(to_hex(slot), 16, '0') || left(md5('a' || slot), 16))::uuid AS answer_id,
           (lpad(to_hex(slot), 16, '0') || left(md5('f' || slot), 16))::uuid AS failure_id,
           format('[["%s","%s",%s]]', served, served, fallback::text) AS evidence,
           CASE WHEN correct THEN n % 997 ELSE n % 997 + 1 + abs(hashint4(-i) % 3) END::text AS answer,
           now() - interval '2 hours' + (i + sin(i * 20.0 / :size) * :size / 60) / :size * interval '1 hour' AS at
    FROM generate_series(1, :size) i, CAST((i - 1) / :repetitions + 1 AS int) n, LATERAL (
        SELECT CAST(:run AS bigint) * {PER_RUN} + n::bigint * {PER_CASE} + (i - 1) % :repetitions + 1 AS slot,
               i % 1000 = 500 AND i / 1000 < :gaps AS dead, i % 50 = 0 AS retried,
               abs(hashint4(n) % 100) + abs(hashint4(i + :run * 7) % 50) < 108 + 2 * :run - n % 6 * 4 AS correct,
               CASE WHEN i > :size - {RARE} THEN 'truncated' ELSE 'answered' END AS finish,
               i BETWEEN :size - 2 * {RARE} + 1 AND :size - {RARE} AS fallback,
               (600 * exp(random() + random() + random()))::int AS latency_ms
    ) kind, LATERAL (SELECT CASE WHEN fallback THEN 'spare-1' ELSE :model END AS served) who"""

OUTPUT = """concat(
    'Let us follow crate ', n, ' from stop to stop. The notebook gives the difference at each one, so the melons ',
    'at the end are those at the start plus the sum of the differences. The driver sells ', n % 89, ' and takes on ',
    n % 61, E', which leaves the rest in the crate.\\n\\nChecking against the last page of the notebook gives the ',
    E'same total, so nothing was missed.\\n\\nThe answer is ', answer, '.')"""
DETAIL = "'HTTP 503: The server is overloaded.'"
COST = "(70 * 0.4 + (90 + n % 40) * 1.6) / 1e6"

ROWS = (
    f"""INSERT INTO slots (id, state, due_at, claim_id, attempt_id, attempts, answered, reason, detail)
    SELECT slot, CASE WHEN dead THEN 'dead' ELSE 'done' END, at, id, id, 1 + (retried AND NOT dead)::int, NOT dead,
           CASE WHEN dead THEN 'server_error' END, CASE WHEN dead THEN {DETAIL} END
    FROM made, LATERAL (SELECT CASE WHEN dead THEN failure_id ELSE answer_id END AS id) newest""",
    f"""INSERT INTO attempts (id, slot_id, number, worker_id, started_at, ended_at, outcome, evidence, detail, output)
    SELECT id, slot, number, md5('worker')::uuid, ended - latency_ms * interval '1 ms', ended, outcome, evidence,
           detail, output
    FROM made, LATERAL (VALUES
        (retried, failure_id, 1, at - interval '15 s', 'server_error', {DETAIL}, NULL),
        (NOT dead, answer_id, 1 + retried::int, at, finish, NULL, {OUTPUT})
    ) attempt (happened, id, number, ended, outcome, detail, output) WHERE happened""",
    f"""INSERT INTO requests (
        id, attempt_id, slot_id, role, purpose, api, provider, model, fallback, behaviour, opened_at, outcome, status,
        latency_ms, served_model, input_tokens, output_tokens, cost_usd, detail, reply)
    SELECT id, id, slot, 'main', 'execution', 'openai-chat', 'lab', served, fallback, md5('behaviour')::uuid,
           ended - latency_ms * interval '1 ms', outcome, status, latency_ms, named, input, output, cost, detail,
           convert_to(reply, 'UTF8')
    FROM made, LATERAL (VALUES
        (retried, failure_id, at - interval '15 s', 'server_error', 503, NULL, NULL, NULL, NULL, {DETAIL}, NULL),
        (NOT dead, answer_id, at, finish, 200, served, 70, 90 + n % 40, {COST}, NULL, format(
            '{{"model":"%s","choices":[{{"message":{{"content":%s}},"finish_reason":"stop"}}]}}',
            served, to_json({OUTPUT})))
    ) request (happened, id, ended, outcome, status, named, input, output, cost, detail, reply) WHERE happened""",
    """INSERT INTO grades
    SELECT answer_id, grader, md5('case' || n)::uuid, correct::int, false, answer
    FROM made, LATERAL (SELECT unnest(CAST(:digests AS uuid[])) AS grader WHERE NOT dead OFFSET 0) each_grader""",
    """INSERT INTO results (
        slot_id, attempt_id, attempt_slot_id, finish, evidence, began_at, scores, no_answer, committed_at)
    SELECT slot, answer_id, slot, finish, evidence, at,
           array_fill(correct::int, ARRAY[:graders]), array_fill(false, ARRAY[:graders]), at
    FROM made WHERE NOT dead""",
    f"INSERT INTO tallies SELECT :run, 0, count(*), sum({COST}), sum({COST}) FROM made WHERE NOT dead",
    "UPDATE runs SET status = 'settled', probing = false, created_at = now() - interval '2 hours' WHERE id = :run",
)


def fill(ledger, results=1_000_000, labels="ab", repetitions=1, graders=1):
    """The ids of the new runs. The ledger's role must be a superuser, as a local one's is."""
    gaps = results // 1000
    size = (results + gaps) // repetitions
    with ledger.transaction() as tx:
        new = "INSERT INTO case_sets VALUES (DEFAULT, :digest, :digest, :size, :size * 240) RETURNING id"
        cases = tx.value(new, digest=digest(size), size=size)
        tx.rows(CASES, cases=cases, size=size)
    run_ids = []
    for label in labels:
        route = Route(
            api="openai-chat", model=f"model-{label}", provider="lab", base_url="http://127.0.0.1:9/v1"
        )
        plan = Plan(
            eval="big", label=label, route=route, graders=tuple(GRADERS[:graders]), repetitions=repetitions
        )
        with ledger.transaction() as tx:
            # Checking each foreign key would take most of the time. `evalfleet audit big` checks the rows.
            tx.rows("SET LOCAL session_replication_role = replica")
            run = lifecycle.create(
                tx, plan, CaseSet(cases, digest(size), digest(size), size), lifecycle.Standing()
            )
            params = {"run": run, "size": size * repetitions, "repetitions": repetitions, "gaps": gaps}
            params |= {"graders": graders, "digests": [grader.digest for grader in plan.graders]}
            for statement in (SLOTS, *ROWS):
                tx.rows(statement, **params, model=route.model)
        run_ids.append(run)
    ledger.rows("VACUUM ANALYZE")  # As autovacuum would have, in the hour that such a run takes.
    return run_ids


def use_folder(folder):
    """Point this process and its children at the folder's own servers."""
    for name in ("EVALFLEET_DATABASE_URL", "EVALFLEET_BROKER_URL"):
        os.environ.pop(name, None)  # Never a real ledger.
    os.environ["EVALFLEET_HOME"] = str(Path(folder, ".evalfleet").resolve())


def fill_folder(folder, results, labels="ab", repetitions=1, graders=1):
    Path(folder).mkdir(parents=True, exist_ok=True)
    use_folder(folder)
    with open_servers(broker=False) as servers, ledger_on(servers) as ledger:
        if ledger.value("SELECT count(*) FROM runs"):
            raise SystemExit(f"{folder} has runs already. Name a new folder.")
        return fill(ledger, results, labels, repetitions, graders)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--results", type=int, default=1_000_000, help="of each run")
    parser.add_argument("--labels", default="ab", help="a letter for each run")
    parser.add_argument("--repetitions", type=int, default=1)
    parser.add_argument("--graders", type=int, default=1, choices=range(1, len(GRADERS) + 1))
    options = parser.parse_args()
    began = time.perf_counter()
    fill_folder(options.folder, options.results, options.labels, options.repetitions, options.graders)
    print(f"Filled in {time.perf_counter() - began:.0f} s.")
