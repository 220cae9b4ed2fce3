"""Payees and payouts."""

from sparelane.runtime.migrate import run_sql

revision = "payouts_1"
down_revision = None
depends_on = "provider_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE payees (
        merchant_id text PRIMARY KEY,
        account text NOT NULL,
        pay_at timestamptz
    );
    CREATE INDEX ON payees (pay_at) WHERE pay_at IS NOT NULL;

    CREATE TABLE payouts (
        LIKE payment_shape INCLUDING ALL,
        banking_date date NOT NULL,
        reserve_at timestamptz,
        CONSTRAINT one_payout_a_day UNIQUE (merchant_id, banking_date)
    );
    CREATE INDEX ON payouts (reserve_at) WHERE reserve_at IS NOT NULL;
    """)
