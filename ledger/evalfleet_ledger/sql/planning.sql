-- The planner's statements. They skip locked rows, so a planner never waits for a worker.

-- Mark up to so many due retries and untried slots as queued, and return them for publishing.
-- After a start or a resume one slot goes alone, until it ends or has run for `probe_s`.
CREATE OR REPLACE FUNCTION queue_slots(run int, due_max int, untried_max int, probe_s float8)
RETURNS TABLE (slot_id bigint, answered bool, retry bool) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    probe_state text;
    ids bigint[];
BEGIN
    -- One planner at a time, or each would send a probe of its own.
    IF NOT pg_try_advisory_xact_lock(1, run) THEN
        RETURN;
    END IF;
    -- One snapshot for both: a probe that pauses the run ends in the same commit.
    SELECT CASE
        WHEN NOT r.probing THEN 'over'
        WHEN s.id IS NULL OR s.state = 'untried' THEN 'to send'
        WHEN s.state = 'queued' OR s.state = 'running' AND s.due_at > now() - probe_s * interval '1 second' THEN 'out'
        ELSE 'back' END
    INTO probe_state
    FROM runs r LEFT JOIN slots s ON s.id = r.probe_slot_id WHERE r.id = run AND r.status = 'active';

    IF probe_state IS NULL OR probe_state = 'out' THEN
        RETURN;
    ELSIF probe_state = 'back' THEN
        UPDATE runs SET probing = false WHERE id = run;
    ELSIF probe_state = 'to send' THEN
        due_max := 1;
        untried_max := 1;
    END IF;

    ids := ARRAY(
        SELECT id FROM slots WHERE run_id = run AND state = 'waiting' AND due_at <= now()
        LIMIT due_max FOR NO KEY UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT id FROM slots WHERE run_id = run AND state = 'untried'
        LIMIT untried_max FOR NO KEY UPDATE SKIP LOCKED
    );
    IF probe_state = 'to send' AND ids <> '{}' THEN
        ids := ids[cardinality(ids):];  -- An untried one if possible: a retry may be a bad case.
        UPDATE runs SET probe_slot_id = ids[1] WHERE id = run;
    END IF;

    RETURN QUERY
    UPDATE slots SET state = 'queued', due_at = now() WHERE id = ANY (ids)
    RETURNING id, answered, tries > 0;
END $$;


-- These three are routines so that they run as plain index scans. Those mark dead entries as they
-- go, which keeps polling cheap after a million slots have passed through. Each state is looked up
-- alone: with stale statistics, `state = ANY (states)` walks every gap.
CREATE OR REPLACE FUNCTION any_slot(run int, states text[], tries_max int DEFAULT 2147483647)
RETURNS bool LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unnest(states) AS wanted, LATERAL (
        SELECT FROM slots WHERE run_id = run AND state <> 'done' AND state = wanted AND tries <= tries_max LIMIT 1) AS found);
END $$;


CREATE OR REPLACE FUNCTION count_slots(run int, states text[]) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT sum((SELECT count(*) FROM slots WHERE run_id = run AND state <> 'done' AND state = wanted))
        FROM unnest(states) AS wanted);
END $$;


CREATE OR REPLACE FUNCTION slots_in(run int, wanted text) RETURNS SETOF slots LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT * FROM slots WHERE run_id = run AND state <> 'done' AND state = wanted;
END $$;
