"""What Stripe's wire keeps beside the books."""

from sparelane.runtime.migrate import run_sql

revision = "stripe_1"
down_revision = None
depends_on = "sandbox_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE stripe_keys (
        key text PRIMARY KEY,
        digest bytea NOT NULL,
        serial text NOT NULL,
        created_at timestamptz NOT NULL,
        status bigint NOT NULL,
        body bytea NOT NULL
    );

    CREATE TABLE stripe_things (id text PRIMARY KEY, document bytea NOT NULL);

    CREATE TABLE stripe_transfers (
        id text PRIMARY KEY,
        destination text NOT NULL,
        transfer_group text NOT NULL,
        payment_id text NOT NULL,
        merchant_id text NOT NULL,
        amount_cents bigint NOT NULL,
        currency text NOT NULL,
        created_at timestamptz NOT NULL,
        is_reversed boolean NOT NULL
    );
    CREATE INDEX ON stripe_transfers (transfer_group);
    CREATE INDEX ON stripe_transfers (destination);
    CREATE INDEX ON payments (token, id) WHERE kind = 'payout';
    """)
