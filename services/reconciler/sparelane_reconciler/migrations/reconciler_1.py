"""Watches, cases, timelines and the settlement report."""

from sparelane.runtime.migrate import run_sql

revision = "reconciler_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE watches (
        payment_id text PRIMARY KEY,
        kind text NOT NULL,
        reason text NOT NULL,
        amount_cents bigint NOT NULL,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        traceparent text NOT NULL,
        checks bigint NOT NULL,
        check_at timestamptz NOT NULL
    );
    CREATE INDEX ON watches (check_at);
    CREATE INDEX ON watches (merchant_id, check_at);

    CREATE TABLE cases (
        id text PRIMARY KEY,
        kind text NOT NULL,
        about_id text NOT NULL,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        traceparent text NOT NULL,
        owner text NOT NULL,
        detail text NOT NULL,
        amount_cents bigint NOT NULL,
        opened_at timestamptz NOT NULL,
        state text NOT NULL,
        resolved_at timestamptz
    );
    CREATE UNIQUE INDEX one_open_case ON cases (about_id, kind) WHERE state = 'OPEN';
    CREATE INDEX ON cases (merchant_id, id);
    CREATE INDEX ON cases (subject_id);

    CREATE TABLE timeline (
        id bigint GENERATED ALWAYS AS IDENTITY,
        subject_id text NOT NULL,
        service text NOT NULL,
        events bytea NOT NULL,
        PRIMARY KEY (subject_id, id)
    );
    ALTER TABLE timeline ALTER events SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);
    CALL append_only('timeline');

    CREATE TABLE report_readers (
        provider text PRIMARY KEY,
        cursor text NOT NULL,
        read_at timestamptz NOT NULL,
        failures bigint NOT NULL
    );

    CREATE TABLE report_lines (
        id text PRIMARY KEY,
        kind text NOT NULL,
        state text NOT NULL,
        payment_id text NOT NULL,
        reference text NOT NULL,
        amount_cents bigint NOT NULL,
        fee_cents bigint NOT NULL,
        currency text NOT NULL,
        verdict text NOT NULL,
        read_at timestamptz NOT NULL
    );
    CALL append_only('report_lines');
    """)
