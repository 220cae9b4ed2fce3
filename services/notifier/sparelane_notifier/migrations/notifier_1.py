"""The record of notices."""

from sparelane.runtime.migrate import run_sql

revision = "notifier_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE notices (
        id text NOT NULL,
        merchant_id text NOT NULL,
        kind text NOT NULL,
        bill_id text NOT NULL,
        customer_id text NOT NULL,
        amount_cents bigint NOT NULL,
        currency text NOT NULL,
        collect_date date,
        method text NOT NULL,
        reason text NOT NULL,
        issued_at timestamptz NOT NULL,
        PRIMARY KEY (bill_id, id)
    );
    CALL append_only('notices');
    """)
