"""The sandbox provider's books."""

from sparelane.runtime.migrate import run_sql

revision = "sandbox_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE payments (
        scoped_key text PRIMARY KEY,
        id text NOT NULL UNIQUE,
        kind text NOT NULL,
        status text NOT NULL,
        created_at timestamptz NOT NULL,
        updated_at timestamptz NOT NULL,
        reference text NOT NULL,
        provider text NOT NULL,
        behaviour text NOT NULL,
        order_digest bytea NOT NULL,
        payment_id text NOT NULL,
        merchant_id text NOT NULL,
        bill_id text NOT NULL,
        payer_id text NOT NULL,
        rail text NOT NULL,
        token text NOT NULL,
        amount_cents bigint NOT NULL,
        currency text NOT NULL,
        payer_present boolean NOT NULL,
        charge_reference text NOT NULL,
        dispute_id text NOT NULL,
        authenticate_url text NOT NULL,
        code text NOT NULL,
        revivable boolean NOT NULL,
        fee_cents bigint NOT NULL CHECK (fee_cents >= 0),
        settled_at timestamptz,
        turns_at timestamptz,
        settles_at timestamptz,
        due_at timestamptz CHECK (due_at IS NOT DISTINCT FROM least(turns_at, settles_at))
    );
    CALL often_updated('payments');
    CREATE INDEX ON payments (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX ON payments (merchant_id, due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX ON payments (authenticate_url) WHERE authenticate_url != '';
    CREATE INDEX ON payments (charge_reference) WHERE kind = 'refund';
    CREATE UNIQUE INDEX ON payments (merchant_id, token)
        WHERE behaviour = 'insufficient_funds_once';

    CREATE TABLE disputes (
        id text PRIMARY KEY,
        charge_id text NOT NULL UNIQUE REFERENCES payments (id),
        merchant_id text NOT NULL,
        bill_id text NOT NULL,
        state text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        fee_cents bigint NOT NULL,
        reason text NOT NULL,
        created_at timestamptz NOT NULL,
        updated_at timestamptz NOT NULL,
        evidence_due_at timestamptz,
        evidence text NOT NULL,
        verdict text NOT NULL,
        due_at timestamptz
    );
    CREATE INDEX ON disputes (due_at) WHERE due_at IS NOT NULL;

    CREATE TABLE report (
        sequence bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        provider text NOT NULL,
        kind text NOT NULL,
        status text NOT NULL,
        id text NOT NULL,
        payment_id text NOT NULL,
        merchant_id text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        fee_cents bigint NOT NULL,
        net_cents bigint NOT NULL,
        currency text NOT NULL,
        booked_at timestamptz NOT NULL,
        dispute_id text NOT NULL,
        dispute_state text NOT NULL,
        dispute_cents bigint NOT NULL,
        swept_gross_cents bigint NOT NULL,
        swept_fee_cents bigint NOT NULL
    );
    CREATE INDEX ON report (provider, sequence);
    CALL append_only('report');

    CREATE TABLE webhooks (
        number bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        provider text NOT NULL,
        event_id text NOT NULL,
        subject_id text NOT NULL,
        body bytea NOT NULL,
        due_at timestamptz NOT NULL
    );
    CREATE INDEX ON webhooks (due_at);
    CREATE INDEX ON webhooks (subject_id);

    CREATE TABLE own_setups (
        id text PRIMARY KEY,
        key text NOT NULL UNIQUE,
        secret text NOT NULL UNIQUE,
        return_url text NOT NULL,
        expires_at timestamptz NOT NULL,
        status text NOT NULL,
        token text NOT NULL,
        fingerprint text NOT NULL
    );

    CREATE TABLE sweeps (provider text PRIMARY KEY, due_at timestamptz NOT NULL);
    CREATE INDEX ON report (provider, sequence) WHERE kind = 'sweep';

    CREATE TABLE bank_entries (
        number bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        day date NOT NULL,
        amount_cents bigint NOT NULL,
        reference text NOT NULL,
        text text NOT NULL
    );

    CREATE TABLE controls (
        document text NOT NULL,
        only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
    );
    INSERT INTO controls VALUES ('{}');
    """)
