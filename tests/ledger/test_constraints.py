import pytest
from psycopg import IntegrityError

from evalfleet_ledger.tables import metadata
from tests.support.ledger import Bench, answer

# Of three slots, the first has a result, the second a stored answer, and the third a request in flight.
DONE, ANSWERED, IN_FLIGHT = 1_00000001_0001, 1_00000002_0001, 1_00000003_0001


def result(slot=ANSWERED, attempt_of=ANSWERED, *, basis="NULL", finish="outcome", scores="{1}"):
    return f"""INSERT INTO results (slot_id, attempt_id, attempt_slot_id, basis, finish, evidence, scores, no_answer)
        SELECT {slot}, id, slot_id, {basis}, {finish}, '[]', '{scores}', '{{f}}'
        FROM attempts WHERE slot_id = {attempt_of}"""


def in_flight(table, change):
    return f"UPDATE {table} SET {change} WHERE {'id' if table == 'slots' else 'slot_id'} = {IN_FLIGHT}"


REFUSED = [
    ("case_set_stored_once", "INSERT INTO case_sets SELECT 9, digest, '', 1, 1 FROM case_sets"),
    ("case_id_unique_in_set", "UPDATE cases SET case_id = 'same'"),
    (
        "run_name_unique",
        "INSERT INTO runs (eval, label, number, plan_digest, plan, case_set_id, slots)"
        " SELECT eval, label, number, '', '', case_set_id, 1 FROM runs",
    ),
    ("run_has_cases", "DELETE FROM case_sets"),
    ("run_status_known", "UPDATE runs SET status = 'odd'"),
    ("pause_has_reason", "UPDATE runs SET status = 'paused'"),
    ("pause_has_reason", "UPDATE runs SET pause_reason = 'why'"),
    ("slot_in_run", "INSERT INTO slots (id) VALUES (9000000010001)"),
    ("rep_counts_from_one", "INSERT INTO slots (id) VALUES (1000000010000)"),
    ("slot_state_known", in_flight("slots", "state = 'odd'")),
    ("dead_letter_has_reason", in_flight("slots", "state = 'dead'")),
    ("running_slot_has_owner", in_flight("slots", "worker_id = NULL")),
    ("attempt_number_unique_in_slot", in_flight("attempts", f"slot_id = {DONE}")),
    ("only_answers_have_output", in_flight("attempts", "outcome = 'answered'")),
    ("only_answers_have_output", in_flight("attempts", "outcome = 'timeout', output = '4'")),
    ("request_in_attempt", in_flight("requests", "attempt_id = gen_random_uuid()")),
    ("request_role_known", in_flight("requests", "role = 'odd'")),
    ("request_role_known", in_flight("requests", "purpose = 'odd'")),
    ("usage_whole_or_unknown", in_flight("requests", "input_tokens = 1")),
    ("usage_whole_or_unknown", in_flight("requests", "input_tokens = 1, output_tokens = -1")),
    ("cost_needs_usage", in_flight("requests", "cost_usd = 0")),
    ("one_grade_per_grader", "INSERT INTO grades TABLE grades"),
    ("grade_of_attempt", "INSERT INTO grades SELECT id, id, id, 1, false FROM ledger"),
    ("grade_from_0_to_1", "INSERT INTO grades SELECT id, id, id, 1.5, false FROM attempts"),
    ("grade_from_0_to_1", "INSERT INTO grades SELECT id, id, id, 'NaN', false FROM attempts"),
    ("one_result_per_slot", result(DONE, basis="'verified'")),
    ("attempt_once_per_run", result(attempt_of=DONE, basis="'verified'")),
    ("result_in_slot", result(1_00000009_0001, basis="'verified'")),
    ("result_from_its_attempt", result(finish="'truncated'")),
    ("result_from_its_attempt", result(IN_FLIGHT, IN_FLIGHT, finish="'answered'")),
    ("result_attempt_in_slot", result(IN_FLIGHT)),
    ("result_is_an_answer", result(finish="'superseded'")),
    ("scores_from_0_to_1", result(scores="{NULL, 1.5}")),
    ("scores_from_0_to_1", result(scores="{-1}")),
    ("reading_of_run", "INSERT INTO readings VALUES (99, 'summary', '', '')"),
    ("artifact_of_slot", "INSERT INTO artifacts (slot_id) VALUES (1)"),
    (
        "request_in_attempt",
        "INSERT INTO requests SELECT id, id, slot_id, role, purpose, name, api, provider, model, fallback, behaviour"
        " FROM requests",
    ),
    ("request_in_attempt", f"DELETE FROM attempts WHERE slot_id = {IN_FLIGHT}"),
    ("grade_of_attempt", "UPDATE grades SET attempt_id = gen_random_uuid() WHERE score IS NULL"),
    ("grade_of_attempt", f"DELETE FROM attempts WHERE slot_id = {DONE}"),
    ("grade_of_attempt", in_flight("attempts", "id = gen_random_uuid()")),
    ("grade_of_attempt", "TRUNCATE attempts"),
    ("result_from_its_attempt", "DELETE FROM grades; DELETE FROM requests; DELETE FROM attempts"),
    ("result_in_slot", f"DELETE FROM slots WHERE id = {DONE}"),
    ("slot_in_run", "DELETE FROM runs"),
    ("result_never_changes", "UPDATE results SET scores = '{0}'"),
    ("result_never_changes", "TRUNCATE results"),
    ("result_stays_with_its_run", "DELETE FROM results"),
    ("attempt_ends_once", f"UPDATE attempts SET output = '5' WHERE slot_id = {DONE}"),
    ("usage_recorded_once", f"UPDATE requests SET input_tokens = 1 WHERE slot_id = {DONE}"),
    ("grade_never_changes", "UPDATE grades SET score = 0"),
    ("plan_is_frozen", "UPDATE runs SET plan_digest = 'other'"),
]


def test_each_constraint_refuses(ledger, subtests):
    bench = Bench(ledger)
    done, answered, third = bench.claim()
    bench.commit(answer(done, bench.open(done)), answer(answered, bench.open(answered), state="running"))
    bench.open(third)
    for name, statement in REFUSED:
        with subtests.test(name):
            with pytest.raises(IntegrityError) as refusal:
                ledger.rows(statement)
            assert refusal.value.diag.constraint_name == name
    assert ledger.column(result() + " RETURNING slot_id") == [ANSWERED]


def test_every_named_constraint_and_trigger_is_seen_to_refuse(ledger):
    constraints = {each.name for table in metadata.tables.values() for each in table.constraints if each.name}
    triggers = set(ledger.column("SELECT tgname FROM pg_trigger WHERE tgfoid = 'refuse_change'::regproc"))
    references = set(ledger.column("SELECT tgname FROM pg_trigger WHERE tgnewtable = 'added'"))
    assert {name for name, _ in REFUSED} == constraints | triggers | references
