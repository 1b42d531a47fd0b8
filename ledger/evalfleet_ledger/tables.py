"""The ledger's tables. Triggers, most foreign keys, and the claim and commit routines are in `sql/`.

Text from users and models is stored through `text.pack`, and documents through `text.pack_json`.
"""

from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Computed,
    DateTime,
    Double,
    ForeignKeyConstraint,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    func,
    text,
)

metadata = MetaData()
Id = Uuid(as_uuid=False)
Time = DateTime(timezone=True)


def required(name: str, type_: Any, default: str | None = None) -> Column[Any]:
    return Column(name, type_, nullable=False, server_default=text(default) if default else None)


def stamped(name: str) -> Column[Any]:
    return Column(name, Time, nullable=False, server_default=func.now())


# One row. The id keeps two ledgers that share a Redis out of each other's queues.
ledger = Table("ledger", metadata, Column("id", Id, primary_key=True))

# One row, which a crash of Postgres erases: since when workers have been able to renew their leases.
uptime = Table(
    "uptime", metadata, Column("id", Boolean, primary_key=True), stamped("since"), prefixes=["UNLOGGED"]
)

case_sets = Table(
    "case_sets",
    metadata,
    Column("id", Integer, Identity(), primary_key=True),
    required("digest", Text),  # Of the cases, whatever their order.
    required("inputs_digest", Text),  # Of what the model sees alone.
    required("size", Integer),
    required("prompt_bytes", BigInteger),
    required("sources", ARRAY(Text), "'{}'"),  # Digests of files and templates known to give these cases.
    UniqueConstraint("digest", name="case_set_stored_once"),
)

cases = Table(
    "cases",
    metadata,
    required("case_set_id", Integer),
    required("case_no", Integer),  # From 1, in the dataset's order.
    required("line", Integer),
    required("case_id", Text),
    required("digest", Id),  # Of all that a grader may see.
    required("input_digest", Id),
    required("occurrence", Integer),  # From 1, among the cases with this input.
    required("messages", Text),
    required("targets", Text),
    required("fields", Text),
    PrimaryKeyConstraint("case_set_id", "case_no"),
    # The id comes first, or a look-up by number in a set that statistics have not seen may walk this index.
    UniqueConstraint(
        "case_id", "case_set_id", name="case_id_unique_in_set", deferrable=True, initially="DEFERRED"
    ),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, Identity(), primary_key=True),
    required("eval", Text),
    required("label", Text),
    required("number", Integer),
    required("plan_digest", Text),
    required("plan", Text),  # A resume replaces its operational keys.
    Column("traces", Text),  # From the plan.
    required("case_set_id", Integer),
    required("slots", BigInteger),
    # active: being filled. settled: only results and dead letters are left. stopped: its command left.
    required("status", Text, "'active'"),
    Column("pause_reason", Text),
    Column("budget_usd", Double),
    required("budget_runs", ARRAY(Integer), "'{}'"),  # The runs that share the budget, this one too.
    Column("snapshot", Text),  # The dated name under which the planned alias first answered.
    Column("entry_limit", Integer),  # The output limit of its agent's first entry request. 0: it had none.
    required("fresh", Boolean, "false"),  # Made by --fresh: nothing older carries over past it.
    # How the earlier outputs that it keeps stood when it was last planned, and a JSON list of why.
    required("compatibility", Text, "'fresh'"),
    required("compatibility_reasons", Text, "'[]'"),
    Column("assumed_at", Time),  # Outputs from before this were once only assumed, so they are never a match.
    required("probing", Boolean, "true"),  # The first request is still to come back.
    Column("probe_slot_id", BigInteger),
    stamped("created_at"),
    stamped("resumed_at"),
    stamped("tended_at"),  # By a planner.
    UniqueConstraint("eval", "label", "number", name="run_name_unique"),
    ForeignKeyConstraint(["case_set_id"], ["case_sets.id"], name="run_has_cases"),
    CheckConstraint(
        "status IN ('active', 'settled', 'stopped', 'paused', 'cancelled')", name="run_status_known"
    ),
    CheckConstraint("(status = 'paused') = (pause_reason IS NOT NULL)", name="pause_has_reason"),
)

slots = Table(
    "slots",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),  # See `slot_ids`.
    Column("run_id", Integer, Computed("id / 1000000000000", persisted=True), nullable=False),
    # untried -> queued -> running -> done, or -> waiting -> queued again, or -> dead.
    required("state", Text(collation="C"), "'untried'"),
    Column("due_at", Time),  # waiting: when to try again. Otherwise, when it entered its state.
    Column("claim_id", Id),  # The newest claim. Only its writes move the slot.
    Column("worker_id", Id),
    Column("attempt_id", Id),
    required("attempts", Integer, "0"),
    required("tries", Integer, "0"),  # Failures counted against the present allowance.
    required("rounds", Integer, "0"),  # Allowances given by `reconcile --dead-letters`.
    required("answered", Boolean, "false"),  # `attempt_id` has an output, so only grading is left.
    Column("basis", Text),  # Why another run's output stands here: a `compatibility.Basis`.
    Column("reason", Text),
    Column("detail", Text),
    Column("scores", ARRAY(Double)),  # Of an answered gap: the grades that it has so far.
    CheckConstraint("id % 10000 > 0", name="rep_counts_from_one"),
    CheckConstraint(
        "state IN ('untried', 'queued', 'running', 'waiting', 'dead', 'done')", name="slot_state_known"
    ),
    CheckConstraint("state <> 'dead' OR reason IS NOT NULL", name="dead_letter_has_reason"),
    CheckConstraint(
        "state <> 'running' OR num_nulls(claim_id, worker_id, attempt_id) = 0", name="running_slot_has_owner"
    ),
    # With so few distinct keys the index stays small, however many slots have passed through it.
    Index("gaps", "run_id", "state", postgresql_where=text("state <> 'done'")),
)

# No key to `slots`: an attempt outlives its run while another run uses its output.
attempts = Table(
    "attempts",
    metadata,
    Column("id", Id, primary_key=True),
    required("slot_id", BigInteger),
    required("number", Integer),
    required("worker_id", Id),
    stamped("started_at"),
    Column("ended_at", Time),
    Column("outcome", Text),  # A `Finish`, a `Reason` or superseded. Null while it runs.
    Column("evidence", Text),  # See `identity.Observation`.
    Column("detail", Text),
    Column("output", Text),
    Column("reasoning", Text),
    UniqueConstraint("slot_id", "number", name="attempt_number_unique_in_slot"),
    CheckConstraint(
        "(output IS NULL) = (coalesce(outcome, '') NOT IN ('answered','truncated','refused','limited','superseded'))",
        name="only_answers_have_output",
    ),
)

behaviours = Table("behaviours", metadata, Column("digest", Id, primary_key=True), required("parts", Text))

requests = Table(
    "requests",
    metadata,
    required("id", Id),  # Sent as X-Client-Request-Id.
    required("attempt_id", Id),
    required("slot_id", BigInteger),  # Whose bill it is on: a judge may grade another run's attempt.
    required("role", Text),
    required("purpose", Text),
    Column("name", Text),  # Of the child or the grader.
    required("api", Text),
    required("provider", Text),
    required("model", Text),
    required("fallback", Boolean),
    required("behaviour", Id),
    stamped("opened_at"),
    Column("estimate_usd", Double),  # What a budget counts when the cost is unknown.
    required("lost", Boolean, "false"),  # Its worker was given up on; it may still report.
    Column("outcome", Text),  # A `Finish` or a `Reason`. Null while it is in flight.
    Column("status", Integer),
    Column("latency_ms", Integer),
    Column("served_model", Text),
    Column("input_tokens", Integer),
    Column("output_tokens", Integer),
    Column("cached_tokens", Integer),
    Column("cache_write_tokens", Integer),
    Column("reasoning_tokens", Integer),
    Column("cost_usd", Double),
    Column("provider_request_id", Text),
    Column("detail", Text),
    Column("messages", Text),  # Null when they are the case's own.
    Column("reply", LargeBinary),
    PrimaryKeyConstraint("attempt_id", "id"),
    CheckConstraint(
        "role IN ('main', 'child', 'judge') AND purpose IN ('entry', 'execution')", name="request_role_known"
    ),
    CheckConstraint(
        "(input_tokens IS NULL) = (output_tokens IS NULL) AND least(input_tokens, output_tokens, 0) = 0",
        name="usage_whole_or_unknown",
    ),
    CheckConstraint("cost_usd IS NULL OR input_tokens IS NOT NULL", name="cost_needs_usage"),
    Index("requests_of_slot", "slot_id"),
)

grades = Table(
    "grades",
    metadata,
    required("attempt_id", Id),
    required("grader_digest", Id),
    required("case_digest", Id),  # A corrected target is graded anew.
    Column("score", Double),  # Null: the grader failed, and `why` says how.
    required("no_answer", Boolean),
    Column("extracted", Text),
    Column("why", Text),
    PrimaryKeyConstraint("attempt_id", "grader_digest", "case_digest", name="one_grade_per_grader"),
    CheckConstraint("score BETWEEN 0 AND 1", name="grade_from_0_to_1"),
)

results = Table(
    "results",
    metadata,
    required("slot_id", BigInteger),
    Column("run_id", Integer, Computed("slot_id / 1000000000000", persisted=True), nullable=False),
    required("attempt_id", Id),
    required("attempt_slot_id", BigInteger),
    Column("basis", Text),  # Null unless the output was carried over.
    required("finish", Text),
    required("evidence", Text),
    Column("began_at", Time),  # Its attempt's start, which no carrying over refreshes.
    # In the order of `Plan.graders`. A score is null where the outcome policy excludes the result.
    required("scores", ARRAY(Double)),
    required("no_answer", ARRAY(Boolean)),
    stamped("committed_at"),
    PrimaryKeyConstraint("slot_id", name="one_result_per_slot"),
    UniqueConstraint("attempt_id", "run_id", name="attempt_once_per_run"),
    CheckConstraint("(attempt_slot_id = slot_id) = (basis IS NULL)", name="result_attempt_in_slot"),
    CheckConstraint("finish IN ('answered', 'truncated', 'refused', 'limited')", name="result_is_an_answer"),
    CheckConstraint("0 <= ALL (scores) AND 1 >= ALL (scores)", name="scores_from_0_to_1"),
)

# Results whose trace artifact is still to be written. A row goes once it has been, or with its slot.
artifacts = Table(
    "artifacts",
    metadata,
    Column("slot_id", BigInteger, primary_key=True, autoincrement=False),
    Column("detail", Text),  # Why the last try failed.
)

# Running totals, so that progress and budgets read a few rows. Sharded to keep commits from queueing.
tallies = Table(
    "tallies",
    metadata,
    required("run_id", Integer),
    required("shard", Integer),
    required("results", BigInteger),
    required("cost_usd", Double),
    required("charged_usd", Double),  # The cost, plus estimates where it is unknown.
    PrimaryKeyConstraint("run_id", "shard"),
)

# What the viewer would take seconds to work out again. Any row may be deleted; no report reads one.
readings = Table(
    "readings",
    metadata,
    required("run_id", Integer),
    required("name", Text),
    required("stamp", Text),  # Of all that it was worked out from.
    required("document", Text),
    PrimaryKeyConstraint("run_id", "name"),
    ForeignKeyConstraint(["run_id"], ["runs.id"], name="reading_of_run", ondelete="CASCADE"),
)

# A worker's heartbeat is the lease on all its slots.
workers = Table(
    "workers",
    metadata,
    Column("id", Id, primary_key=True),
    required("name", Text),
    required("capacity", Integer),
    required("in_flight", Integer),
    required("draining", Boolean),
    required("run_ids", ARRAY(Integer)),  # The runs that it is able to fill.
    required("notes", Text),  # JSON: run id to why this worker is not filling it, or its route is slow.
    stamped("started_at"),
    stamped("seen_at"),
)
