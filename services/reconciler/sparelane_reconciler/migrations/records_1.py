"""Watches, cases, timelines and the settlement report."""

from sparelane.runtime.migrate import run_sql

revision = "records_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE watches (
        payment_id text PRIMARY KEY,
        kind text NOT NULL,
        reason text NOT NULL,
        provider text NOT NULL,
        amount_cents bigint NOT NULL,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        traceparent text NOT NULL,
        checks bigint NOT NULL,
        check_at timestamptz NOT NULL,
        told bytea NOT NULL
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
        provider text NOT NULL,
        cause text NOT NULL,
        owner text NOT NULL,
        detail text NOT NULL,
        amount_cents bigint NOT NULL,
        opened_at timestamptz NOT NULL,
        state text NOT NULL,
        assignee text NOT NULL,
        incident_id text NOT NULL,
        announced boolean NOT NULL,
        escalated_at timestamptz,
        resolved_at timestamptz,
        check_at timestamptz,
        due_at timestamptz,
        CHECK (owner != 'security' OR merchant_id = '')
    );
    CREATE UNIQUE INDEX one_open_case ON cases (about_id, kind) WHERE state = 'OPEN';
    CREATE INDEX ON cases (merchant_id, id);
    CREATE INDEX ON cases (subject_id);
    CREATE INDEX ON cases (about_id);
    CREATE INDEX ON cases (state, id);
    CREATE INDEX ON cases (merchant_id, state, id);
    CREATE INDEX ON cases (owner, state, id);
    CREATE INDEX ON cases (kind, state, id);
    CREATE INDEX ON cases (assignee, state, id);
    CREATE INDEX ON cases (state, id) WHERE escalated_at IS NOT NULL;
    CREATE INDEX ON cases (incident_id, id);
    CREATE INDEX ON cases (incident_id, merchant_id, opened_at) WHERE announced;
    CREATE INDEX ON cases (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX ON cases (merchant_id, due_at) WHERE due_at IS NOT NULL;

    CREATE TABLE case_notes (
        id text PRIMARY KEY,
        case_id text NOT NULL,
        about_id text NOT NULL,
        kind text NOT NULL,
        person text NOT NULL,
        operator boolean NOT NULL,
        agent boolean NOT NULL,
        created_at timestamptz NOT NULL,
        text text NOT NULL,
        reference text NOT NULL,
        digest text NOT NULL,
        outcome text NOT NULL
    );
    CREATE INDEX ON case_notes (case_id, id);
    CREATE TRIGGER notes_are_kept BEFORE DELETE OR TRUNCATE ON case_notes
        EXECUTE FUNCTION refuse_change();
    -- Its words may name a payer, and can be erased. Nothing else of a note ever changes.
    CREATE TRIGGER notes_are_only_erased BEFORE UPDATE ON case_notes FOR EACH ROW
        WHEN (to_jsonb(NEW) != to_jsonb(OLD) || '{"text": "[erased]", "reference": ""}')
        EXECUTE FUNCTION refuse_change();

    CREATE TABLE incidents (
        id text PRIMARY KEY,
        provider text NOT NULL,
        cause text NOT NULL,
        opened_at timestamptz NOT NULL,
        last_case_at timestamptz NOT NULL,
        state text NOT NULL,
        gathering boolean NOT NULL,
        cases bigint NOT NULL,
        open_cases bigint NOT NULL CHECK (open_cases >= 0),
        open_cents bigint NOT NULL,
        escalated_at timestamptz,
        cleared_at timestamptz
    );
    CREATE INDEX ON incidents (state, id);
    CREATE UNIQUE INDEX one_gathering_incident ON incidents (provider, cause) WHERE gathering;

    CREATE TABLE timeline (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        subject_ids jsonb COMPRESSION lz4 NOT NULL,
        service text NOT NULL,
        sequence bigint NOT NULL,
        events bytea COMPRESSION lz4 NOT NULL
    );
    ALTER TABLE timeline ALTER events SET STORAGE MAIN;
    -- Every read goes through the pending list, so it is kept short.
    CREATE INDEX ON timeline USING gin (subject_ids) WITH (gin_pending_list_limit = 512);
    CALL append_only('timeline');

    CREATE TABLE report_readers (
        provider text PRIMARY KEY,
        cursor text NOT NULL,
        read_at timestamptz NOT NULL,
        failures bigint NOT NULL,
        lines bigint NOT NULL,
        gross_cents bigint NOT NULL,
        fee_cents bigint NOT NULL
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

    CREATE TABLE stray_lines (
        id text PRIMARY KEY,
        reference text NOT NULL,
        amount_cents bigint NOT NULL,
        observation bytea NOT NULL,
        verdict text NOT NULL,
        account text NOT NULL,
        postings bigint NOT NULL,
        retry_at timestamptz
    );
    CREATE INDEX ON stray_lines (reference);
    CREATE INDEX ON stray_lines (retry_at) WHERE retry_at IS NOT NULL;

    CREATE TABLE awaited (
        id text PRIMARY KEY,
        kind text NOT NULL,
        provider text NOT NULL,
        amount_cents bigint NOT NULL,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        traceparent text NOT NULL,
        due_at timestamptz
    );
    CREATE INDEX ON awaited (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX ON awaited (merchant_id, due_at) WHERE due_at IS NOT NULL;
    """)
