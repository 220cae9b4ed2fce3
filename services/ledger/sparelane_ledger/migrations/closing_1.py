"""Closed periods, their balances, and the postings that point back to earlier periods."""

from sparelane.runtime.migrate import run_sql

revision = "closing_1"
down_revision = None
depends_on = "ledger_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE closed_periods (
        period text PRIMARY KEY,
        ends_at timestamptz NOT NULL UNIQUE
    );
    CALL append_only('closed_periods');

    CREATE TABLE closed_balances (
        period text NOT NULL,
        account_id bigint NOT NULL,
        balance_cents bigint NOT NULL,
        PRIMARY KEY (period, account_id)
    );
    CALL append_only('closed_balances');

    -- A close takes this lock alone. So it waits for a writer that has passed here, and a writer
    -- that has waited sees the close. The error's code has that writer try again.
    CREATE FUNCTION refuse_closed_period() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(3, 0);
        IF (SELECT min(posted_at) FROM added) < (SELECT max(ends_at) FROM closed_periods) THEN
            RAISE serialization_failure USING MESSAGE = 'the entry is dated in a closed period';
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER in_open_period AFTER INSERT ON entries REFERENCING NEW TABLE AS added
        EXECUTE FUNCTION refuse_closed_period();

    CREATE TABLE late_postings (
        period text NOT NULL,
        posting_id text PRIMARY KEY,
        posted_at timestamptz NOT NULL,
        kind text NOT NULL,
        subject_id text NOT NULL,
        merchant_id text NOT NULL,
        amount_cents bigint NOT NULL,
        currency text NOT NULL,
        undoes_period text NOT NULL,
        undoes_posting_id text NOT NULL
    );
    CREATE INDEX ON late_postings (period, posting_id);
    CALL append_only('late_postings');
    """)
