-- Foreign keys between the tables that have a row for each slot. Postgres checks its own with a query and a row
-- lock for each row, which was a fifth of its work. These are checked once for each statement, and refuse the
-- same things: a row without its parent, deleting a parent that is in use, and changing either key.
--
-- They lock no row. Instead, deleting a run excludes the writes to it: see `lock_slots`.
DO $make$
DECLARE
    key record;
BEGIN
    FOR key IN SELECT * FROM (VALUES
        ('slot_in_run',             'slots',     'run_id',                              'runs',     'id'),
        ('request_in_attempt',      'requests',  'attempt_id',                          'attempts', 'id'),
        ('grade_of_attempt',        'grades',    'attempt_id',                          'attempts', 'id'),
        ('result_in_slot',          'results',   'slot_id',                             'slots',    'id'),
        ('result_from_its_attempt', 'results',   'attempt_id, attempt_slot_id, finish', 'attempts', 'id, slot_id, outcome'),
        ('artifact_of_slot',        'artifacts', 'slot_id',                             'slots',    'id')
    ) AS keys (name, child, child_columns, parent, parent_columns) LOOP
        -- OFFSET 0 makes each a look-up by key, whatever the tables' sizes when the plan was made.
        EXECUTE format($sql$
            CREATE OR REPLACE FUNCTION %1$s() RETURNS trigger LANGUAGE plpgsql
            SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $check$
            BEGIN
                IF TG_OP = 'INSERT' THEN
                    PERFORM FROM (SELECT DISTINCT %3$s FROM added) AS children
                    WHERE NOT EXISTS (SELECT FROM %4$s WHERE (%5$s) = (%3$s) OFFSET 0) LIMIT 1;
                ELSIF TG_OP = 'DELETE' THEN
                    PERFORM FROM (SELECT %5$s FROM removed) AS parents (%6$s)
                    WHERE EXISTS (SELECT FROM %2$s WHERE (%3$s) = (%6$s) OFFSET 0) LIMIT 1;
                END IF;
                IF FOUND OR TG_OP IN ('UPDATE', 'TRUNCATE') THEN
                    RAISE foreign_key_violation
                    USING MESSAGE = TG_OP || ' on ' || TG_TABLE_NAME || ' violates "%1$s"', CONSTRAINT = '%1$s';
                END IF;
                RETURN NULL;
            END $check$;

            CREATE OR REPLACE TRIGGER %1$s AFTER INSERT ON %2$s REFERENCING NEW TABLE AS added EXECUTE FUNCTION %1$s();
            CREATE OR REPLACE TRIGGER %1$s_stays AFTER UPDATE OF %3$s ON %2$s EXECUTE FUNCTION %1$s();
            CREATE OR REPLACE TRIGGER %1$s AFTER DELETE ON %4$s REFERENCING OLD TABLE AS removed EXECUTE FUNCTION %1$s();
            -- The rest of an attempt's key is fixed by `attempt_ends_once`.
            CREATE OR REPLACE TRIGGER %1$s_stays AFTER UPDATE OF id OR TRUNCATE ON %4$s EXECUTE FUNCTION %1$s();
        $sql$, key.name, key.child, key.child_columns, key.parent, key.parent_columns,
            regexp_replace(key.parent_columns, '\w+', 'old_\&', 'g'));
    END LOOP;
END $make$;
