"""Payout accounts, payees, payouts and refunds."""

from sparelane.runtime.migrate import run_sql

revision = "payouts_1"
down_revision = None
depends_on = "provider_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE accounts (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        provider text NOT NULL,
        settles_to text NOT NULL,
        destination text NOT NULL,
        masked text NOT NULL,
        created_at timestamptz NOT NULL,
        state text NOT NULL,
        requested_by text NOT NULL,
        hands jsonb NOT NULL,
        approved_by text NOT NULL,
        usable_at timestamptz,
        activate_at timestamptz,
        suspended_by text NOT NULL
    );
    CREATE INDEX ON accounts (merchant_id, id);
    CREATE INDEX ON accounts (activate_at) WHERE activate_at IS NOT NULL;
    CREATE UNIQUE INDEX one_current_account ON accounts (merchant_id)
        WHERE state IN ('ACTIVE', 'SUSPENDED');
    CREATE UNIQUE INDEX one_coming_account ON accounts (merchant_id)
        WHERE state IN ('PROPOSED', 'COOLING_OFF');

    CREATE TABLE payees (
        merchant_id text PRIMARY KEY,
        available_cents bigint NOT NULL,
        pay_at timestamptz
    );
    CREATE INDEX ON payees (pay_at);

    CREATE TABLE disbursements (
        LIKE payment_shape INCLUDING ALL,
        funded boolean NOT NULL,
        reserve_at timestamptz,
        waits_for text NOT NULL,
        wakes bigint NOT NULL,
        refund_id text NOT NULL,
        attempt_id text NOT NULL,
        account_id text NOT NULL,
        banking_date date,
        scheduled boolean NOT NULL,
        minimum_cents bigint NOT NULL,
        requested_by text NOT NULL,
        hands jsonb NOT NULL,
        approved_by text NOT NULL,
        bank_reference text NOT NULL,
        CONSTRAINT only_reserved_money_is_sent
            CHECK (submitted_at IS NULL OR (funded AND waits_for = ''))
    );
    CREATE INDEX ON disbursements (reserve_at) WHERE reserve_at IS NOT NULL;
    CREATE INDEX ON disbursements (merchant_id, reserve_at) WHERE reserve_at IS NOT NULL;
    CREATE INDEX ON disbursements (merchant_id)
        WHERE status IN ('CREATED', 'SUBMITTED', 'UNKNOWN') OR (status = 'PENDING' AND by_file);
    CREATE INDEX ON disbursements (merchant_id) WHERE doubt != '';
    CREATE INDEX ON disbursements (merchant_id, id) WHERE kind = 'payout';
    CREATE INDEX ON disbursements (merchant_id, banking_date) WHERE kind = 'payout';
    CREATE UNIQUE INDEX one_scheduled_payout_a_day ON disbursements (merchant_id, banking_date)
        WHERE scheduled;
    CREATE UNIQUE INDEX one_draft ON disbursements (merchant_id)
        WHERE kind = 'payout' AND status = 'CREATED' AND NOT funded;

    CREATE TABLE refunds (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        bill_id text NOT NULL,
        external_id text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        currency text NOT NULL,
        requested_by text NOT NULL,
        note text NOT NULL,
        traceparent text NOT NULL,
        created_at timestamptz NOT NULL,
        state text NOT NULL,
        reason text NOT NULL
    );
    CREATE INDEX ON refunds (merchant_id, id);
    CREATE INDEX ON refunds (state, id);
    CREATE INDEX ON refunds (merchant_id, state, id);
    CREATE INDEX ON refunds (bill_id);

    CREATE TABLE duplicates (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        attempt_id text NOT NULL,
        bill_id text NOT NULL,
        refund_at timestamptz NOT NULL
    );
    CREATE INDEX ON duplicates (refund_at);
    """)
