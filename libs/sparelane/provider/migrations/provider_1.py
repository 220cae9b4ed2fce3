"""Calls, evidence, corrections and the breaker."""

from sparelane.runtime.migrate import run_sql

revision = "provider_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    -- Holds no rows. An owner's table begins LIKE this one.
    CREATE TABLE payment_shape (
        id text PRIMARY KEY,
        kind text NOT NULL,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        external_id text NOT NULL,
        payer_id text NOT NULL,
        provider text NOT NULL,
        settles_to text NOT NULL,
        rail text NOT NULL,
        destination text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0 OR submitted_at IS NULL),
        currency text NOT NULL,
        traceparent text NOT NULL,
        created_at timestamptz NOT NULL,
        charge_reference text NOT NULL,
        payer_present boolean NOT NULL,
        by_file boolean NOT NULL,
        status text NOT NULL,
        provider_reference text NOT NULL,
        code text NOT NULL,
        decline text NOT NULL,
        network text NOT NULL,
        network_code text NOT NULL,
        advice_code text NOT NULL,
        return_code text NOT NULL,
        authenticate_url text NOT NULL,
        doubt text NOT NULL,
        written_off_at timestamptz,
        recalled boolean NOT NULL,
        submitted_at timestamptz,
        settled_at timestamptz,
        fee_cents bigint NOT NULL,
        eligible_at timestamptz,
        anchor bytea NOT NULL,
        marks jsonb NOT NULL
    );
    CREATE INDEX ON payment_shape (subject_id);
    CREATE INDEX ON payment_shape (merchant_id, id);
    CREATE INDEX ON payment_shape (created_at) WHERE status = 'UNKNOWN';
    CREATE UNIQUE INDEX ON payment_shape (provider_reference, provider)
        WHERE provider_reference != '';

    CREATE TABLE calls (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        payment_id text NOT NULL,
        subject_id text NOT NULL,
        merchant_id text NOT NULL,
        action text NOT NULL,
        lane text NOT NULL,
        due_at timestamptz,
        claimed_by bigint,
        CHECK (due_at IS NULL OR claimed_by IS NULL)
    );
    CREATE INDEX held_by_a_pause ON calls (payment_id) WHERE due_at IS NULL AND claimed_by IS NULL;
    CREATE INDEX ON calls (lane, due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX ON calls (lane, merchant_id, due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX ON calls (claimed_by) WHERE claimed_by IS NOT NULL;

    CREATE TABLE evidence (
        payment_id text NOT NULL,
        id bigint NOT NULL,
        state text NOT NULL,
        source text NOT NULL,
        event_id text NOT NULL,
        digest text NOT NULL,
        reference text NOT NULL,
        code text NOT NULL,
        amount_cents bigint,
        effective_at timestamptz,
        observed_at timestamptz NOT NULL,
        submitted_at timestamptz,
        verdict text NOT NULL,
        status_before text NOT NULL,
        status_after text NOT NULL,
        note text NOT NULL,
        more text NOT NULL,
        hash bytea NOT NULL,
        PRIMARY KEY (payment_id, id)
    );
    CALL append_only('evidence');

    CREATE TABLE corrections (
        id text PRIMARY KEY,
        payment_id text NOT NULL,
        kind text NOT NULL,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        traceparent text NOT NULL,
        provider text NOT NULL,
        amount_cents bigint NOT NULL,
        previous_state text NOT NULL,
        new_state text NOT NULL,
        reason text NOT NULL,
        evidence text NOT NULL,
        proposal_id text NOT NULL,
        operator text NOT NULL,
        hands jsonb NOT NULL,
        approval_above_cents bigint NOT NULL,
        created_at timestamptz NOT NULL,
        changed_at timestamptz NOT NULL,
        state text NOT NULL,
        decided_by text NOT NULL
    );
    CREATE INDEX ON corrections (payment_id);
    CREATE INDEX ON corrections (state, id);
    CREATE UNIQUE INDEX one_waiting_correction ON corrections (payment_id) WHERE state = 'WAITING';

    CREATE TABLE strays (
        id text PRIMARY KEY,
        reference text NOT NULL,
        observation bytea NOT NULL
    );
    CREATE INDEX ON strays (reference);

    CREATE TABLE profiles (
        name text PRIMARY KEY,
        provider text NOT NULL,
        is_live boolean NOT NULL,
        settles_to text NOT NULL,
        is_missing boolean NOT NULL
    );

    CREATE TABLE pauses (
        merchant_id text PRIMARY KEY,
        reason text NOT NULL,
        paused_by text NOT NULL,
        paused_at timestamptz NOT NULL,
        resumed_by text NOT NULL,
        resumed_at timestamptz
    );

    CREATE TABLE breakers (
        provider text PRIMARY KEY,
        strikes bigint NOT NULL,
        probes bigint NOT NULL,
        retry_at timestamptz
    );
    """)
