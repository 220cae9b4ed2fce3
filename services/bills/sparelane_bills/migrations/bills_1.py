"""Customers, bills, their history and external payments."""

from sparelane.runtime.migrate import run_sql

revision = "bills_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE customers (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        reference text NOT NULL,
        name text NOT NULL,
        email text NOT NULL,
        created_at timestamptz NOT NULL,
        erased_at timestamptz CHECK (erased_at IS NULL OR reference || name || email = '')
    );
    CREATE INDEX ON customers (reference, merchant_id);
    CREATE INDEX ON customers (merchant_id, id);
    CREATE INDEX ON customers (merchant_id, lower(reference) COLLATE "C");
    CREATE INDEX ON customers (merchant_id, lower(name) COLLATE "C", id);
    CREATE INDEX ON customers (merchant_id, lower(split_part(name, ' ', -1)) COLLATE "C");
    CREATE INDEX ON customers (merchant_id, lower(email) COLLATE "C");

    CREATE TABLE payer_gates (
        id text PRIMARY KEY,
        code_digest text NOT NULL,
        email_digest text NOT NULL,
        code_expires_at timestamptz,
        guesses_left bigint NOT NULL CHECK (guesses_left >= 0),
        codes_sent_at jsonb NOT NULL,
        links_sent_at jsonb NOT NULL
    );

    CREATE TABLE erasures (
        customer_id text PRIMARY KEY,
        merchant_id text NOT NULL,
        traceparent text NOT NULL,
        requested_at timestamptz NOT NULL,
        completed_at timestamptz,
        holds jsonb NOT NULL,
        requests bigint NOT NULL,
        erase_at timestamptz
    );
    CREATE INDEX ON erasures (erase_at) WHERE erase_at IS NOT NULL;
    CREATE INDEX ON erasures (merchant_id, erase_at) WHERE erase_at IS NOT NULL;

    CREATE TABLE bills (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        external_id text NOT NULL,
        version bigint NOT NULL,
        customer_id text NOT NULL,
        customer_reference text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        currency text NOT NULL,
        due_date date NOT NULL,
        description text NOT NULL,
        wanted_mandate_id text NOT NULL,
        time_zone text NOT NULL,
        traceparent text NOT NULL,
        created_at timestamptz NOT NULL,
        updated_at timestamptz NOT NULL,
        state text NOT NULL,
        reason text NOT NULL,
        revision bigint NOT NULL,
        mandate_id text NOT NULL,
        collected_cents bigint NOT NULL CHECK (collected_cents >= 0),
        backup_cents bigint NOT NULL,
        refunded_cents bigint NOT NULL CHECK (refunded_cents >= 0),
        paid_elsewhere_cents bigint NOT NULL CHECK (paid_elsewhere_cents >= 0),
        cancelled_at_cents bigint,
        cancel_note text NOT NULL,
        held boolean NOT NULL,
        stop text NOT NULL,
        stop_reason text NOT NULL,
        was_reversed boolean NOT NULL,
        pay_now_failure text NOT NULL,
        plan text NOT NULL,
        instalments jsonb NOT NULL,
        collected_before_plan_cents bigint NOT NULL,
        elsewhere_before_plan_cents bigint NOT NULL,
        round bigint NOT NULL,
        collect_at timestamptz,
        window_ends_at timestamptz,
        retry_at timestamptz,
        may_be_overdue boolean NOT NULL,
        provider text NOT NULL,
        cut_off_at timestamptz,
        noticed_at timestamptz,
        noticed_cents bigint NOT NULL,
        noticed_date date,
        noticed_method text NOT NULL,
        noticed_method_digest text NOT NULL,
        lease text NOT NULL,
        lease_number bigint NOT NULL,
        proposal_id text NOT NULL,
        lease_cents bigint NOT NULL,
        lease_expires_at timestamptz,
        lease_outdated boolean NOT NULL,
        rechecks bigint NOT NULL,
        lease_at timestamptz,
        check_at timestamptz,
        UNIQUE (external_id, merchant_id),
        CONSTRAINT one_lease_at_a_time CHECK (lease_at IS NULL OR lease = '')
    );
    CALL often_updated('bills');
    CREATE INDEX ON bills (merchant_id, state, id);
    CREATE INDEX ON bills (state, id);
    CREATE INDEX ON bills (updated_at);
    CREATE INDEX ON bills (due_date, merchant_id, id);
    CREATE INDEX ON bills (merchant_id, id);
    CREATE INDEX ON bills (customer_id);
    CREATE INDEX ON bills (collect_at) WHERE lease != '';
    CREATE INDEX ON bills (lease_at) WHERE lease_at IS NOT NULL;
    CREATE INDEX ON bills (merchant_id, lease_at) WHERE lease_at IS NOT NULL;
    CREATE INDEX ON bills (check_at) WHERE check_at IS NOT NULL;
    CREATE INDEX ON bills (merchant_id, check_at) WHERE check_at IS NOT NULL;

    CREATE TABLE daily_totals (
        merchant_id text NOT NULL,
        due_date date NOT NULL,
        due_cents bigint NOT NULL,
        collected_cents bigint NOT NULL,
        backup_cents bigint NOT NULL,
        PRIMARY KEY (merchant_id, due_date)
    ) WITH (fillfactor = 50);

    CREATE TABLE outlook (
        id bigint PRIMARY KEY CHECK (id = 1),
        shortfalls jsonb NOT NULL,
        check_at timestamptz NOT NULL
    );

    CREATE TABLE bill_history (
        bill_id text NOT NULL,
        revision bigint NOT NULL,
        merchant_id text NOT NULL,
        type text NOT NULL,
        version bigint NOT NULL,
        amount_cents bigint NOT NULL,
        due_date date NOT NULL,
        state text NOT NULL,
        reason text NOT NULL,
        collected_cents bigint NOT NULL,
        owed_cents bigint NOT NULL,
        changed_at timestamptz NOT NULL,
        PRIMARY KEY (bill_id, revision)
    );
    CALL append_only('bill_history');

    CREATE TABLE external_payments (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        bill_id text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        currency text NOT NULL,
        reference text NOT NULL,
        recorded_at timestamptz NOT NULL,
        reversed_at timestamptz,
        UNIQUE (bill_id, reference)
    );
    """)
