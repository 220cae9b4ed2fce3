"""What GoCardless's wire keeps beside the books."""

from sparelane.runtime.migrate import run_sql

revision = "gocardless_1"
down_revision = None
depends_on = "sandbox_1"


def upgrade() -> None:
    run_sql("""
    CREATE INDEX ON payments (token, id) WHERE provider = 'gocardless';
    CREATE INDEX ON payments (id) WHERE provider = 'gocardless' AND dispute_id != '';

    CREATE TABLE gocardless_mandates (
        id text PRIMARY KEY,
        scheme text NOT NULL,
        status text NOT NULL
    );

    CREATE TABLE gocardless_billing_requests (
        id text PRIMARY KEY,
        key text NOT NULL,
        scheme text NOT NULL,
        created_at timestamptz NOT NULL,
        status text NOT NULL,
        mandate_id text NOT NULL
    );
    CREATE INDEX ON gocardless_billing_requests (key);

    CREATE TABLE gocardless_flows (
        id text PRIMARY KEY,
        billing_request_id text NOT NULL REFERENCES gocardless_billing_requests,
        redirect_uri text NOT NULL,
        expires_at timestamptz NOT NULL
    );

    CREATE TABLE gocardless_payouts (
        id text PRIMARY KEY,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        fee_cents bigint NOT NULL,
        created_at timestamptz NOT NULL,
        first_line bigint NOT NULL UNIQUE,
        last_line bigint NOT NULL,
        status text NOT NULL
    );
    """)
