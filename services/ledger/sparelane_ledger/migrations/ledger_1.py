"""Collections, postings, entries, balances, reservations and allocations."""

from sparelane.runtime.migrate import run_sql

revision = "ledger_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE collections (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        bill_id text NOT NULL,
        external_id text NOT NULL,
        attempt_id text NOT NULL,
        rail text NOT NULL,
        settles_to text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        currency text NOT NULL,
        traceparent text NOT NULL,
        state text NOT NULL,
        revision bigint NOT NULL,
        confirmed_at timestamptz,
        excess_cents bigint NOT NULL CHECK (excess_cents BETWEEN 0 AND amount_cents),
        duplicate_cents bigint NOT NULL,
        kept_cents bigint NOT NULL,
        withheld_cents bigint NOT NULL,
        taken_back_cents bigint NOT NULL CHECK (taken_back_cents >= 0),
        refunding_cents bigint NOT NULL CHECK (refunding_cents BETWEEN 0 AND amount_cents),
        refunded_cents bigint NOT NULL CHECK (refunded_cents >= 0),
        settled boolean NOT NULL,
        fee_cents bigint NOT NULL,
        fee_absorbed boolean NOT NULL,
        platform_fee_cents bigint NOT NULL,
        gst_cents bigint NOT NULL,
        eligible_at timestamptz,
        free_cents bigint NOT NULL,
        reserve_max_cents bigint NOT NULL,
        reserve_ends_at timestamptz,
        released boolean NOT NULL,
        due_at timestamptz,
        CONSTRAINT only_settled_money_is_released CHECK (settled OR NOT released)
    );
    CALL often_updated('collections');
    CREATE INDEX ON collections (merchant_id, id);
    CREATE INDEX ON collections (state, id);
    CREATE INDEX ON collections (bill_id);
    CREATE INDEX ON collections (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX ON collections (merchant_id, due_at) WHERE due_at IS NOT NULL;

    CREATE TABLE terms (
        merchant_id text NOT NULL,
        revision bigint NOT NULL,
        effective_at timestamptz NOT NULL,
        terms bytea NOT NULL,
        PRIMARY KEY (merchant_id, revision)
    );
    CALL append_only('terms');

    CREATE TABLE postings (
        id text COLLATE "C" PRIMARY KEY,
        kind text NOT NULL,
        subject_id text NOT NULL,
        currency text NOT NULL,
        reason text NOT NULL,
        posted_by text NOT NULL,
        digest bytea NOT NULL,
        posted_at timestamptz NOT NULL
    );
    CALL append_only('postings');

    -- One index serves lists, statements and balances at any time. Foreign keys would cost more
    -- than the insert itself, so the audit checks the references.
    CREATE TABLE entries (
        account_id bigint NOT NULL,
        posted_at timestamptz NOT NULL,
        number bigint NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents != 0),
        balance_cents bigint NOT NULL,
        posting_id text COLLATE "C" NOT NULL,
        PRIMARY KEY (account_id, posted_at, number)
    );
    CALL append_only('entries');

    CREATE FUNCTION refuse_imbalance() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF EXISTS (SELECT FROM added GROUP BY posting_id, posted_at HAVING sum(amount_cents) != 0)
        THEN
            RAISE check_violation USING MESSAGE = 'the entries of a posting must sum to zero';
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER balanced AFTER INSERT ON entries REFERENCING NEW TABLE AS added
        EXECUTE FUNCTION refuse_imbalance();

    CREATE TABLE balances (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        merchant_id text COLLATE "C" NOT NULL,
        account text COLLATE "C" NOT NULL,
        balance_cents bigint NOT NULL DEFAULT 0,
        posted_at timestamptz NOT NULL DEFAULT 'epoch',
        number bigint NOT NULL DEFAULT 0,
        UNIQUE (merchant_id, account)
    ) WITH (fillfactor = 50);

    -- Merchants' debts and write-offs, less the platform's funding.
    CREATE TABLE shortfall (
        cents numeric NOT NULL,
        only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
    );
    INSERT INTO shortfall VALUES (0);

    CREATE TABLE journal_accounts (
        account text PRIMARY KEY,
        code text NOT NULL,
        tax_rate text NOT NULL
    );

    CREATE TABLE reconciler_requests (
        sequence bigint PRIMARY KEY,
        event bytea NOT NULL
    );

    CREATE TABLE reservations (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        collection_id text NOT NULL,
        settles_to text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents >= 0),
        reason text NOT NULL,
        posted_cents bigint NOT NULL,
        currency text NOT NULL,
        state text NOT NULL
    );

    CREATE TABLE allocations (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        payout_id text NOT NULL,
        kind text NOT NULL,
        merchant_id text NOT NULL,
        collection_id text NOT NULL,
        bill_id text NOT NULL,
        external_id text NOT NULL,
        gross_cents bigint NOT NULL,
        fee_cents bigint NOT NULL,
        gst_cents bigint NOT NULL,
        currency text NOT NULL,
        sampled_trace text NOT NULL DEFAULT ''
    );
    CREATE INDEX ON allocations (merchant_id) WHERE payout_id = '';
    CREATE INDEX ON allocations (payout_id, id);
    CREATE INDEX ON allocations (bill_id);
    CREATE TRIGGER allocated_once BEFORE UPDATE ON allocations FOR EACH ROW
        WHEN (OLD.payout_id != '') EXECUTE FUNCTION refuse_change();
    CREATE TRIGGER allocations_are_kept BEFORE DELETE OR TRUNCATE ON allocations
        EXECUTE FUNCTION refuse_change();
    """)
