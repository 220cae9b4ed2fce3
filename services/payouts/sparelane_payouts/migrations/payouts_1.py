"""Payees and payouts."""

from sparelane.runtime.migrate import run_sql

revision = "payouts_1"
down_revision = None
depends_on = "provider_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE payees (
        merchant_id text PRIMARY KEY,
        pay_at timestamptz NOT NULL
    );
    CREATE INDEX ON payees (pay_at);

    CREATE TABLE payouts (
        LIKE payment_shape INCLUDING ALL,
        banking_date date NOT NULL,
        reserve_at timestamptz,
        CONSTRAINT one_payout_a_day UNIQUE (merchant_id, banking_date)
    );
    CREATE INDEX ON payouts (reserve_at) WHERE reserve_at IS NOT NULL;
    """)
