"""The record of notices and of each try to deliver one, and those still to be sent."""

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

    CREATE TABLE notice_tries (
        id bigint GENERATED ALWAYS AS IDENTITY,
        notice_id text NOT NULL,
        outcome text NOT NULL,
        reason text NOT NULL,
        smtp_code bigint,
        tried_at timestamptz NOT NULL,
        PRIMARY KEY (notice_id, id)
    );
    CALL append_only('notice_tries');

    CREATE TABLE notice_queue (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        tries bigint NOT NULL,
        send_at timestamptz,
        claimed_by bigint,
        was_due_at timestamptz,
        CHECK ((send_at IS NULL) = (claimed_by IS NOT NULL))
    );
    CREATE INDEX ON notice_queue (send_at) WHERE send_at IS NOT NULL;
    CREATE INDEX ON notice_queue (merchant_id, send_at) WHERE send_at IS NOT NULL;
    CREATE INDEX ON notice_queue (was_due_at) WHERE was_due_at IS NOT NULL;
    """)
