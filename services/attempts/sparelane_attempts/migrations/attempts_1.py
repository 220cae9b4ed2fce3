"""Mandates, attempts and decisions."""

from sparelane.runtime.migrate import run_sql

revision = "attempts_1"
down_revision = None
depends_on = "provider_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE mandates (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        customer_id text NOT NULL,
        customer_reference text NOT NULL,
        max_amount_cents bigint NOT NULL CHECK (max_amount_cents > 0),
        max_monthly_cents bigint,
        currency text NOT NULL,
        methods jsonb NOT NULL,
        consent_accepted_at timestamptz NOT NULL,
        consent_evidence text NOT NULL,
        traceparent text NOT NULL,
        created_at timestamptz NOT NULL,
        state text NOT NULL,
        revoked_at timestamptz,
        revoke_at timestamptz
    );
    CREATE INDEX ON mandates (customer_id);
    CREATE INDEX ON mandates (merchant_id, id);
    CREATE INDEX ON mandates (revoke_at) WHERE revoke_at IS NOT NULL;
    -- A payer can dispute a debit for seven years, and the consent is the answer.
    CREATE TRIGGER consent_is_kept BEFORE DELETE OR TRUNCATE ON mandates
        EXECUTE FUNCTION refuse_change();
    CREATE TRIGGER consent_is_fixed BEFORE UPDATE ON mandates FOR EACH ROW
        WHEN ((OLD.consent_accepted_at, OLD.consent_evidence)
            != (NEW.consent_accepted_at, NEW.consent_evidence))
        EXECUTE FUNCTION refuse_change();

    CREATE TABLE attempts (
        LIKE payment_shape INCLUDING ALL,
        external_id text NOT NULL,
        lease_number bigint NOT NULL,
        mandate_id text NOT NULL,
        purpose text NOT NULL,
        policy_version text NOT NULL,
        collected_before_cents bigint NOT NULL,
        expires_at timestamptz NOT NULL,
        owed_cents bigint NOT NULL,
        period_ends_at timestamptz,
        counts_against_card boolean NOT NULL,
        accepted boolean NOT NULL,
        ended_at timestamptz,
        taken_rank bigint NOT NULL,
        excess_cents bigint NOT NULL CHECK (excess_cents BETWEEN 0 AND amount_cents)
    );
    CREATE UNIQUE INDEX one_live_attempt_per_bill ON attempts (subject_id)
        WHERE status IN ('CREATED', 'SUBMITTED', 'UNKNOWN', 'PENDING');
    CREATE INDEX ON attempts (destination, created_at) WHERE counts_against_card;
    CREATE INDEX ON attempts (mandate_id, period_ends_at) WHERE period_ends_at IS NOT NULL;

    CREATE TABLE decisions (
        id bigint GENERATED ALWAYS AS IDENTITY,
        bill_id text NOT NULL,
        merchant_id text NOT NULL,
        lease_number bigint NOT NULL,
        step text NOT NULL,
        action text NOT NULL,
        reason text NOT NULL,
        policy_version text NOT NULL,
        inputs text NOT NULL,
        retry_at timestamptz,
        decided_at timestamptz NOT NULL,
        PRIMARY KEY (bill_id, id)
    );
    CALL append_only('decisions');

    CREATE TABLE blocked_methods (
        token text NOT NULL,
        merchant_id text NOT NULL,
        rail text NOT NULL,
        attempt_id text NOT NULL,
        PRIMARY KEY (token, merchant_id, rail)
    );
    CALL append_only('blocked_methods');
    """)
