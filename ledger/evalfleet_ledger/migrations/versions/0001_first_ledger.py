"""The first ledger."""
# ruff: noqa: E501

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "artifacts",
        sa.Column("slot_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("slot_id"),
    )
    op.create_table(
        "attempts",
        sa.Column("id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("slot_id", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("worker_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("evidence", sa.Text(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("output", sa.Text(), nullable=True),
        sa.Column("reasoning", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "(output IS NULL) = (coalesce(outcome, '') NOT IN ('answered','truncated','refused','limited','superseded'))",
            name="only_answers_have_output",
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("slot_id", "number", name="attempt_number_unique_in_slot"),
    )
    op.create_table(
        "behaviours",
        sa.Column("digest", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("parts", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "case_sets",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("inputs_digest", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("prompt_bytes", sa.BigInteger(), nullable=False),
        sa.Column("sources", sa.ARRAY(sa.Text()), server_default=sa.text("'{}'"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest", name="case_set_stored_once"),
    )
    op.create_table(
        "cases",
        sa.Column("case_set_id", sa.Integer(), nullable=False),
        sa.Column("case_no", sa.Integer(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.Column("case_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("input_digest", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("occurrence", sa.Integer(), nullable=False),
        sa.Column("messages", sa.Text(), nullable=False),
        sa.Column("targets", sa.Text(), nullable=False),
        sa.Column("fields", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("case_set_id", "case_no"),
        sa.UniqueConstraint(
            "case_id", "case_set_id", deferrable=True, initially="DEFERRED", name="case_id_unique_in_set"
        ),
    )
    op.create_table(
        "grades",
        sa.Column("attempt_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("grader_digest", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("case_digest", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("no_answer", sa.Boolean(), nullable=False),
        sa.Column("extracted", sa.Text(), nullable=True),
        sa.Column("why", sa.Text(), nullable=True),
        sa.CheckConstraint("score BETWEEN 0 AND 1", name="grade_from_0_to_1"),
        sa.PrimaryKeyConstraint("attempt_id", "grader_digest", "case_digest", name="one_grade_per_grader"),
    )
    op.create_table(
        "ledger", sa.Column("id", sa.Uuid(as_uuid=False), nullable=False), sa.PrimaryKeyConstraint("id")
    )
    op.create_table(
        "requests",
        sa.Column("id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("attempt_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("slot_id", sa.BigInteger(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("api", sa.Text(), nullable=False),
        sa.Column("provider", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("fallback", sa.Boolean(), nullable=False),
        sa.Column("behaviour", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("opened_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("estimate_usd", sa.Double(), nullable=True),
        sa.Column("lost", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("status", sa.Integer(), nullable=True),
        sa.Column("latency_ms", sa.Integer(), nullable=True),
        sa.Column("served_model", sa.Text(), nullable=True),
        sa.Column("input_tokens", sa.Integer(), nullable=True),
        sa.Column("output_tokens", sa.Integer(), nullable=True),
        sa.Column("cached_tokens", sa.Integer(), nullable=True),
        sa.Column("cache_write_tokens", sa.Integer(), nullable=True),
        sa.Column("reasoning_tokens", sa.Integer(), nullable=True),
        sa.Column("cost_usd", sa.Double(), nullable=True),
        sa.Column("provider_request_id", sa.Text(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("messages", sa.Text(), nullable=True),
        sa.Column("reply", sa.LargeBinary(), nullable=True),
        sa.CheckConstraint(
            "role IN ('main', 'child', 'judge') AND purpose IN ('entry', 'execution')",
            name="request_role_known",
        ),
        sa.CheckConstraint(
            "(input_tokens IS NULL) = (output_tokens IS NULL) AND least(input_tokens, output_tokens, 0) = 0",
            name="usage_whole_or_unknown",
        ),
        sa.CheckConstraint("cost_usd IS NULL OR input_tokens IS NOT NULL", name="cost_needs_usage"),
        sa.PrimaryKeyConstraint("attempt_id", "id"),
    )
    op.create_index("requests_of_slot", "requests", ["slot_id"], unique=False)
    op.create_table(
        "results",
        sa.Column("slot_id", sa.BigInteger(), nullable=False),
        sa.Column(
            "run_id", sa.Integer(), sa.Computed("slot_id / 1000000000000", persisted=True), nullable=False
        ),
        sa.Column("attempt_id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("attempt_slot_id", sa.BigInteger(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=True),
        sa.Column("finish", sa.Text(), nullable=False),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("began_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("scores", sa.ARRAY(sa.Double()), nullable=False),
        sa.Column("no_answer", sa.ARRAY(sa.Boolean()), nullable=False),
        sa.Column(
            "committed_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.CheckConstraint(
            "finish IN ('answered', 'truncated', 'refused', 'limited')", name="result_is_an_answer"
        ),
        sa.CheckConstraint("(attempt_slot_id = slot_id) = (basis IS NULL)", name="result_attempt_in_slot"),
        sa.CheckConstraint("0 <= ALL (scores) AND 1 >= ALL (scores)", name="scores_from_0_to_1"),
        sa.PrimaryKeyConstraint("slot_id", name="one_result_per_slot"),
        sa.UniqueConstraint("attempt_id", "run_id", name="attempt_once_per_run"),
    )
    op.create_table(
        "slots",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("run_id", sa.Integer(), sa.Computed("id / 1000000000000", persisted=True), nullable=False),
        sa.Column("state", sa.Text(collation="C"), server_default=sa.text("'untried'"), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("claim_id", sa.Uuid(as_uuid=False), nullable=True),
        sa.Column("worker_id", sa.Uuid(as_uuid=False), nullable=True),
        sa.Column("attempt_id", sa.Uuid(as_uuid=False), nullable=True),
        sa.Column("attempts", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("tries", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("rounds", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("answered", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("basis", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("scores", sa.ARRAY(sa.Double()), nullable=True),
        sa.CheckConstraint("state <> 'dead' OR reason IS NOT NULL", name="dead_letter_has_reason"),
        sa.CheckConstraint(
            "state <> 'running' OR num_nulls(claim_id, worker_id, attempt_id) = 0",
            name="running_slot_has_owner",
        ),
        sa.CheckConstraint(
            "state IN ('untried', 'queued', 'running', 'waiting', 'dead', 'done')", name="slot_state_known"
        ),
        sa.CheckConstraint("id % 10000 > 0", name="rep_counts_from_one"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "gaps", "slots", ["run_id", "state"], unique=False, postgresql_where=sa.text("state <> 'done'")
    )
    op.create_table(
        "tallies",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.Column("results", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("charged_usd", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "shard"),
    )
    op.create_table(
        "uptime",
        sa.Column("id", sa.Boolean(), nullable=False),
        sa.Column("since", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        prefixes=["UNLOGGED"],
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Uuid(as_uuid=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("capacity", sa.Integer(), nullable=False),
        sa.Column("in_flight", sa.Integer(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False),
        sa.Column("run_ids", sa.ARRAY(sa.Integer()), nullable=False),
        sa.Column("notes", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("eval", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("plan_digest", sa.Text(), nullable=False),
        sa.Column("plan", sa.Text(), nullable=False),
        sa.Column("traces", sa.Text(), nullable=True),
        sa.Column("case_set_id", sa.Integer(), nullable=False),
        sa.Column("slots", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), server_default=sa.text("'active'"), nullable=False),
        sa.Column("pause_reason", sa.Text(), nullable=True),
        sa.Column("budget_usd", sa.Double(), nullable=True),
        sa.Column("budget_runs", sa.ARRAY(sa.Integer()), server_default=sa.text("'{}'"), nullable=False),
        sa.Column("snapshot", sa.Text(), nullable=True),
        sa.Column("entry_limit", sa.Integer(), nullable=True),
        sa.Column("fresh", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("compatibility", sa.Text(), server_default=sa.text("'fresh'"), nullable=False),
        sa.Column("compatibility_reasons", sa.Text(), server_default=sa.text("'[]'"), nullable=False),
        sa.Column("assumed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("probing", sa.Boolean(), server_default=sa.text("true"), nullable=False),
        sa.Column("probe_slot_id", sa.BigInteger(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("resumed_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("tended_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("(status = 'paused') = (pause_reason IS NOT NULL)", name="pause_has_reason"),
        sa.CheckConstraint(
            "status IN ('active', 'settled', 'stopped', 'paused', 'cancelled')", name="run_status_known"
        ),
        sa.ForeignKeyConstraint(["case_set_id"], ["case_sets.id"], name="run_has_cases"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("eval", "label", "number", name="run_name_unique"),
    )
    op.create_table(
        "readings",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("stamp", sa.Text(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="reading_of_run", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "name"),
    )
