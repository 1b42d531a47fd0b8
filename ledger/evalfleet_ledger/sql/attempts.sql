-- A worker's three writes: claim, open a request, commit. Each takes a group of slots, is one transaction
-- and one round trip, and can be replayed. A frozen worker therefore never holds a lock.
--
-- Joins read `key = ANY (ARRAY[x])`, which can only be done by looking x up. With `key = x`, a plan made while
-- a table was small may walk its whole index, for as long as the connection lasts.

-- The records of `records.py`, as `batches.py` sends them. The routines that take them go too.
DROP TYPE IF EXISTS ticket, opening, closing, step, grade CASCADE;
CREATE TYPE ticket AS (slot_id bigint, claim_id uuid);
CREATE TYPE opening AS (
    id uuid, claim_id uuid, slot_id bigint, role text, purpose text, name text, api text, provider text, model text,
    fallback bool, behaviour uuid, estimate_usd float8, messages text, under_way bool
);
CREATE TYPE closing AS (
    id uuid, attempt_id uuid, outcome text, status int, latency_ms int, served_model text, input_tokens int,
    output_tokens int, cached_tokens int, cache_write_tokens int, reasoning_tokens int, cost_usd float8,
    charge_usd float8, provider_request_id text, detail text, reply bytea
);
CREATE TYPE step AS (
    slot_id bigint, claim_id uuid, attempt_id uuid, state text, tries int, delay_s float8, reason text, detail text,
    outcome text, evidence text, output text, reasoning text, scores float8[], no_answer bool[], snapshot text,
    pause text
);
CREATE TYPE grade AS (
    slot_id bigint, claim_id uuid, grader_digest uuid, case_digest uuid, score float8, no_answer bool,
    extracted text, why text
);


-- Callers run this as a statement of its own: a check in the same statement would read a snapshot from
-- before the wait. Sorted, so that two groups cannot deadlock. Returns their runs, which cannot be deleted meanwhile.
CREATE OR REPLACE FUNCTION lock_slots(slot_ids bigint[]) RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    run_ids int[] := ARRAY(SELECT DISTINCT (unnest(slot_ids) / 1000000000000)::int ORDER BY 1);
BEGIN
    PERFORM pg_advisory_xact_lock_shared(4, unnest(run_ids));
    PERFORM pg_advisory_xact_lock(id) FROM (SELECT unnest(slot_ids) AS id ORDER BY 1) AS sorted;
    RETURN run_ids;
END $$;


-- Take each queued slot. A slot without an output gets a new attempt, whose id is the claim's; one with an
-- output keeps its attempt and is only graded. `place` counts the tickets from 0.
CREATE FUNCTION claim_slots(worker uuid, tickets ticket[])
RETURNS TABLE (
    place bigint, tries int, case_id text, case_digest text, case_parts text,
    attempt_id text, finish text, output text, reasoning text, grades json
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    run_ids int[] := lock_slots(ARRAY(SELECT (unnest(tickets)).slot_id));
BEGIN
    RETURN QUERY
    WITH claimed AS (
        UPDATE slots s
        SET state = 'running', claim_id = c.claim_id, worker_id = worker,
            due_at = CASE WHEN s.state = 'queued' THEN now() ELSE s.due_at END,
            attempt_id = CASE WHEN s.answered THEN s.attempt_id ELSE c.claim_id END,
            attempts = s.attempts + (s.state = 'queued' AND NOT s.answered)::int
        FROM unnest(tickets) WITH ORDINALITY AS c
        WHERE s.id = ANY (ARRAY[c.slot_id]) AND CASE
            WHEN s.claim_id = c.claim_id THEN s.state = 'running'  -- A replay, which changes nothing.
            ELSE s.state = 'queued'
                AND EXISTS (SELECT FROM workers WHERE id = worker)  -- No lease, no claim.
                -- A replay that newer claims have overtaken must not open its attempt again.
                AND (s.attempts = 0 OR (SELECT id FROM attempts WHERE id = c.claim_id) IS NULL) END
        RETURNING c.ordinality, s.id, s.run_id, s.attempt_id, s.attempts, s.answered, s.tries, s.due_at <> now() AS replay
    ), begun AS (
        INSERT INTO attempts (id, slot_id, number, worker_id)
        SELECT attempt_id, id, attempts, worker FROM claimed WHERE NOT (answered OR replay)
    )
    SELECT s.ordinality - 1, s.tries, k.case_id, k.digest::text,
           '[' || k.messages || ',' || k.targets || ',' || k.fields || ']',
           a.id::text, a.outcome, a.output, a.reasoning,
           CASE WHEN s.answered THEN (
               SELECT json_object_agg(replace(g.grader_digest::text, '-', ''), json_build_array(g.score, g.no_answer))
               FROM grades g
               WHERE g.attempt_id = s.attempt_id AND g.case_digest = k.digest AND g.score IS NOT NULL
           ) END
    FROM (SELECT id, case_set_id FROM runs WHERE id = ANY (run_ids) OFFSET 0) r
    CROSS JOIN LATERAL (SELECT * FROM claimed WHERE run_id = r.id OFFSET 0) s
    CROSS JOIN LATERAL (
        SELECT * FROM cases WHERE case_set_id = r.case_set_id AND case_no = (s.id / 10000 % 100000000)::int LIMIT 1
    ) k
    LEFT JOIN LATERAL (SELECT * FROM attempts WHERE s.answered AND id = s.attempt_id LIMIT 1) a ON true;
END $$;


CREATE OR REPLACE FUNCTION pause_run(run int, reason text) RETURNS void LANGUAGE sql AS $$
    UPDATE runs SET status = 'paused', pause_reason = reason WHERE id = run AND status IN ('active', 'settled', 'stopped')
$$;


-- Record requests before they are sent, and return the ids of those that may not go. One may go if its claim
-- still holds, the run is active and its budget is not spent.
CREATE FUNCTION open_requests(openings opening[], new_behaviours json) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    run_ids int[] := lock_slots(ARRAY(SELECT (unnest(openings)).slot_id));
    refused text[];
BEGIN
    PERFORM pause_run(r.id, format('budget: the budget of $%s is spent. Raise budget_usd and run again.', r.budget_usd))
    FROM runs r
    WHERE r.id = ANY (run_ids)
      AND r.budget_usd <= (SELECT coalesce(sum(t.charged_usd), 0) FROM tallies t WHERE t.run_id = ANY (r.budget_runs))
    ORDER BY r.id;

    INSERT INTO behaviours SELECT key::uuid, value FROM json_each_text(new_behaviours) ORDER BY 1
    ON CONFLICT DO NOTHING;

    WITH asked AS (
        SELECT o.*, (
            SELECT s.attempt_id FROM slots s
            WHERE s.id = o.slot_id AND s.claim_id = o.claim_id AND s.state || '' = 'running' AND (
                s.run_id = ANY (ARRAY(SELECT id FROM runs WHERE id = ANY (run_ids) AND status = 'active'))
                OR o.under_way AND (SELECT status = 'stopped' FROM runs WHERE id = s.run_id)
                -- A replay gets its first answer, or a pause in between would leave the row in flight for ever.
                OR (SELECT outcome IS NULL FROM requests WHERE attempt_id = s.attempt_id AND id = o.id))
        ) AS attempt_id
        FROM unnest(openings) o
    ), opened AS (
        INSERT INTO requests (
            id, attempt_id, slot_id, role, purpose, name, api, provider, model, fallback, behaviour,
            estimate_usd, messages)
        SELECT id, attempt_id, slot_id, role, purpose, name, api, provider, model, fallback, behaviour,
               estimate_usd, messages
        FROM asked WHERE attempt_id IS NOT NULL
        ON CONFLICT DO NOTHING
    )
    SELECT ARRAY(SELECT id::text FROM asked WHERE attempt_id IS NULL) INTO refused;
    RETURN refused;
END $$;


-- Bill requests, end attempts, and move each slot whose newest claim is the writer's. Returns the other claims.
CREATE FUNCTION commit_steps(slot_ids bigint[], closings closing[], moves step[], new_grades grade[])
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    bills tallies[];
    late uuid[];
BEGIN
    PERFORM lock_slots(slot_ids);

    -- Only a claim changes `claim_id`, and it needs the lock.
    late := ARRAY(
        SELECT claim_id FROM unnest(moves) m
        WHERE claim_id IS DISTINCT FROM (SELECT claim_id FROM slots WHERE id = m.slot_id));

    -- Whoever holds the slot now, the provider has billed these.
    WITH closed AS (
        UPDATE requests r
        SET outcome = c.outcome, status = c.status, latency_ms = c.latency_ms, served_model = c.served_model,
            input_tokens = c.input_tokens, output_tokens = c.output_tokens, cached_tokens = c.cached_tokens,
            cache_write_tokens = c.cache_write_tokens, reasoning_tokens = c.reasoning_tokens,
            cost_usd = c.cost_usd, provider_request_id = c.provider_request_id, detail = c.detail, reply = c.reply
        FROM unnest(closings) c
        WHERE r.attempt_id = ANY (ARRAY[c.attempt_id]) AND r.id = c.id
          AND coalesce(r.outcome, 'worker_lost') = 'worker_lost'
        RETURNING r.slot_id, c.cost_usd, c.charge_usd - coalesce(r.estimate_usd * r.lost::int, 0) AS charge_usd
    )
    SELECT array_agg(ROW(run_id, 0, 0, cost_usd, charge_usd)::tallies) INTO bills FROM (
        SELECT slot_id / 1000000000000 AS run_id, sum(cost_usd) AS cost_usd, sum(charge_usd) AS charge_usd
        FROM closed GROUP BY 1
    ) AS sums;

    IF EXISTS (SELECT FROM unnest(moves) WHERE reason = 'worker_lost') THEN
        WITH abandoned AS (
            UPDATE requests r SET outcome = 'worker_lost', lost = true
            FROM unnest(moves) m
            WHERE m.reason = 'worker_lost' AND m.claim_id <> ALL (late)
              AND r.slot_id = ANY (ARRAY[m.slot_id]) AND r.outcome IS NULL
            RETURNING r.slot_id, r.estimate_usd
        )
        SELECT bills || array_agg(ROW(slot_id / 1000000000000, 0, 0, 0, estimate_usd)::tallies) INTO bills FROM abandoned;
    END IF;

    UPDATE attempts a
    SET ended_at = now(), evidence = m.evidence, detail = m.detail, output = m.output, reasoning = m.reasoning,
        outcome = CASE WHEN m.output IS NULL OR m.claim_id <> ALL (late) THEN m.outcome ELSE 'superseded' END
    FROM unnest(moves) m
    WHERE a.id = ANY (ARRAY[m.attempt_id]) AND m.outcome IS NOT NULL AND coalesce(a.outcome, 'worker_lost') = 'worker_lost';

    -- A late answer stands until a newer claim. A late failure has been dealt with already.
    WITH moved AS (
        UPDATE slots s
        SET state = m.state, tries = m.tries, reason = m.reason, detail = m.detail,
            due_at = now() + m.delay_s * interval '1 second', answered = s.answered OR m.output IS NOT NULL,
            scores = CASE WHEN m.state <> 'done' THEN coalesce(m.scores, s.scores) END
        FROM unnest(moves) m
        WHERE s.id = ANY (ARRAY[m.slot_id]) AND s.claim_id = m.claim_id
          AND CASE WHEN m.state IN ('running', 'done') THEN s.state <> 'done' ELSE s.state = 'running' END
        RETURNING m.slot_id, m.state, m.scores, m.no_answer, s.run_id, s.attempt_id, s.basis
    ), filled AS (
        INSERT INTO results (slot_id, attempt_id, attempt_slot_id, basis, finish, evidence, began_at, scores, no_answer)
        SELECT m.slot_id, a.id, a.slot_id, m.basis, a.outcome, a.evidence, a.started_at, m.scores, m.no_answer
        FROM moved m LEFT JOIN attempts a ON a.id = ANY (ARRAY[m.attempt_id])
        WHERE m.state = 'done'
        RETURNING run_id
    )
    SELECT bills || array_agg(ROW(run_id, 0, n, 0, 0)::tallies) INTO bills
    FROM (SELECT run_id, count(*) AS n FROM filled GROUP BY 1) AS counts;

    INSERT INTO grades AS old (attempt_id, grader_digest, case_digest, score, no_answer, extracted, why)
    SELECT DISTINCT ON (1, 2, 3) s.attempt_id, g.grader_digest, g.case_digest, g.score, g.no_answer, g.extracted, g.why
    FROM unnest(new_grades) g JOIN slots s ON s.id = ANY (ARRAY[g.slot_id]) AND s.claim_id = g.claim_id
    ORDER BY 1, 2, 3
    ON CONFLICT ON CONSTRAINT one_grade_per_grader DO UPDATE
    SET score = excluded.score, no_answer = excluded.no_answer, extracted = excluded.extracted, why = excluded.why
    WHERE old.score IS NULL;

    -- Shared rows come last and in order, so they are locked briefly and without deadlock.
    PERFORM note_run(run_id, snapshot, NULL, pause) FROM (
        SELECT (slot_id / 1000000000000)::int AS run_id, min(snapshot) AS snapshot, min(pause) AS pause
        FROM unnest(moves) WHERE num_nonnulls(snapshot, pause) > 0 GROUP BY 1 ORDER BY 1
    ) AS news;

    INSERT INTO tallies AS t
    SELECT run_id, pg_backend_pid() % 16, sum(results), coalesce(sum(cost_usd), 0), coalesce(sum(charged_usd), 0)
    FROM unnest(bills) GROUP BY 1 ORDER BY 1
    ON CONFLICT (run_id, shard) DO UPDATE
    SET results = t.results + excluded.results, cost_usd = t.cost_usd + excluded.cost_usd,
        charged_usd = t.charged_usd + excluded.charged_usd;

    RETURN late;
END $$;


CREATE OR REPLACE FUNCTION note_run(run int, served text, entry int, pause text) RETURNS int LANGUAGE sql AS $$
    UPDATE runs SET snapshot = served WHERE id = run AND snapshot IS NULL AND served IS NOT NULL;
    UPDATE runs SET entry_limit = entry WHERE id = run AND entry_limit IS NULL AND entry IS NOT NULL;
    SELECT pause_run(run, pause) WHERE pause IS NOT NULL;
    SELECT entry_limit FROM runs WHERE id = run;
$$;


-- In a run with `traces`, a result owes an artifact from the commit that makes it.
CREATE OR REPLACE FUNCTION owe_artifacts() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_TABLE_NAME = 'results' THEN
        INSERT INTO artifacts (slot_id) SELECT slot_id FROM filled WHERE run_id = ANY (ARRAY(
            SELECT id FROM runs WHERE traces IS NOT NULL AND id = ANY (ARRAY(SELECT DISTINCT run_id FROM filled))));
    ELSE  -- A resume has added, moved or removed the place.
        DELETE FROM artifacts WHERE slot_id BETWEEN NEW.id * 1000000000000 AND (NEW.id + 1) * 1000000000000 - 1;
        INSERT INTO artifacts (slot_id) SELECT slot_id FROM results
        WHERE NEW.traces IS NOT NULL AND slot_id BETWEEN NEW.id * 1000000000000 AND (NEW.id + 1) * 1000000000000 - 1
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER owe_new_artifacts
AFTER INSERT ON results REFERENCING NEW TABLE AS filled FOR EACH STATEMENT EXECUTE FUNCTION owe_artifacts();

CREATE OR REPLACE TRIGGER owe_all_artifacts
AFTER UPDATE OF plan ON runs FOR EACH ROW WHEN (OLD.traces IS DISTINCT FROM NEW.traces) EXECUTE FUNCTION owe_artifacts();
