"""Mandates, set-ups, policies, attempts, disputes and decisions."""

from sparelane.runtime.migrate import run_sql

revision = "attempts_1"
down_revision = None
depends_on = "provider_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE mandate_versions (
        mandate_id text NOT NULL,
        merchant_id text NOT NULL,
        version bigint NOT NULL,
        max_amount_cents bigint NOT NULL CHECK (max_amount_cents > 0),
        max_monthly_cents bigint,
        methods jsonb NOT NULL,
        last4s jsonb NOT NULL,
        expires_at timestamptz,
        days_before_due bigint,
        days_after_due bigint,
        consent_accepted_at timestamptz NOT NULL,
        consent_evidence text NOT NULL,
        created_at timestamptz NOT NULL,
        PRIMARY KEY (mandate_id, version)
    );
    CALL append_only('mandate_versions');

    CREATE TABLE mandates (
        LIKE mandate_versions INCLUDING CONSTRAINTS,
        customer_id text NOT NULL,
        customer_reference text NOT NULL,
        external_id text,
        request_digest bytea NOT NULL,
        provider_reference text NOT NULL,
        provider_customer_reference text NOT NULL,
        saved jsonb NOT NULL,
        currency text NOT NULL,
        traceparent text NOT NULL,
        state text NOT NULL,
        awaits_approval boolean NOT NULL,
        starts_at timestamptz,
        revoked_at timestamptz,
        turn_at timestamptz
    );
    ALTER TABLE mandates RENAME mandate_id TO id;
    ALTER TABLE mandates ADD PRIMARY KEY (id);
    CREATE INDEX ON mandates (customer_id);
    CREATE INDEX ON mandates (merchant_id, id);
    CREATE INDEX ON mandates (state, id);
    CREATE INDEX ON mandates (merchant_id, state, id);
    CREATE INDEX ON mandates (customer_reference);
    CREATE UNIQUE INDEX ON mandates (external_id, merchant_id) WHERE external_id IS NOT NULL;
    CREATE INDEX ON mandates (turn_at) WHERE turn_at IS NOT NULL;
    CREATE INDEX ON mandates (merchant_id, turn_at) WHERE turn_at IS NOT NULL;
    -- A payer can dispute a debit for seven years, and the consent is the answer.
    CREATE TRIGGER consent_is_kept BEFORE DELETE OR TRUNCATE ON mandates
        EXECUTE FUNCTION refuse_change();

    CREATE TABLE method_names (
        provider text NOT NULL,
        reference text NOT NULL,
        mandate_id text NOT NULL,
        PRIMARY KEY (provider, reference, mandate_id)
    );

    CREATE TABLE method_holders (
        provider text NOT NULL,
        name text NOT NULL,
        merchant_id text NOT NULL,
        PRIMARY KEY (provider, name)
    );

    CREATE TABLE method_news (
        id bigint GENERATED ALWAYS AS IDENTITY,
        provider text NOT NULL,
        reference text NOT NULL,
        event_id text NOT NULL,
        digest text NOT NULL,
        state text NOT NULL,
        code text NOT NULL,
        effective_at timestamptz NOT NULL,
        observed_at timestamptz NOT NULL,
        PRIMARY KEY (reference, id)
    );
    CALL append_only('method_news');

    CREATE TABLE setups (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        customer_id text NOT NULL,
        customer_reference text NOT NULL,
        rail text NOT NULL,
        provider text NOT NULL,
        max_amount_cents bigint NOT NULL,
        request bytea NOT NULL,
        mandate_id text NOT NULL,
        traceparent text NOT NULL,
        created_at timestamptz NOT NULL,
        expires_at timestamptz NOT NULL,
        state text NOT NULL,
        reason text NOT NULL,
        reference text NOT NULL,
        url text NOT NULL,
        ended_at timestamptz,
        checks bigint NOT NULL,
        cues bigint NOT NULL,
        check_at timestamptz CHECK ((check_at IS NULL) = (state != 'OPEN'))
    );
    CREATE INDEX ON setups (merchant_id, id);
    CREATE INDEX ON setups (customer_id);
    CREATE INDEX ON setups (reference);
    CREATE INDEX ON setups (check_at) WHERE check_at IS NOT NULL;

    CREATE TABLE policies (
        merchant_id text NOT NULL,
        version text NOT NULL,
        card_tries bigint NOT NULL,
        payto_tries bigint NOT NULL,
        becs_tries bigint NOT NULL,
        wait_hours bigint NOT NULL,
        use_backups boolean NOT NULL,
        card_declines_per_day bigint NOT NULL,
        card_declines_per_30_days bigint NOT NULL,
        PRIMARY KEY (merchant_id, version)
    );
    CALL append_only('policies');

    CREATE TABLE attempts (
        LIKE payment_shape INCLUDING ALL,
        lease_number bigint NOT NULL,
        mandate_id text NOT NULL,
        mandate_version bigint NOT NULL,
        method text NOT NULL,
        purpose text NOT NULL,
        policy_version text NOT NULL,
        round bigint NOT NULL,
        pay_now boolean NOT NULL,
        cover_cents bigint NOT NULL,
        collected_before_cents bigint NOT NULL,
        expires_at timestamptz NOT NULL,
        window_ends_at timestamptz,
        owed_cents bigint NOT NULL,
        period_ends_at timestamptz,
        counts_against_card boolean NOT NULL,
        fingerprint text NOT NULL,
        proposal_id text NOT NULL,
        advised_until timestamptz,
        accepted boolean NOT NULL,
        ended_at timestamptz,
        taken_rank bigint NOT NULL,
        excess_cents bigint NOT NULL CHECK (excess_cents BETWEEN 0 AND amount_cents),
        duplicate_cents bigint NOT NULL,
        set_aside_cents bigint NOT NULL,
        disputed_cents bigint NOT NULL CHECK (disputed_cents >= 0)
    );
    CALL often_updated('attempts');
    CREATE UNIQUE INDEX one_live_attempt_per_bill ON attempts (subject_id)
        WHERE status IN ('CREATED', 'SUBMITTED', 'UNKNOWN', 'PENDING');
    CREATE INDEX ON attempts (coalesce(nullif(fingerprint, ''), destination), created_at)
        WHERE counts_against_card;
    CREATE UNIQUE INDEX one_attempt_per_proposal ON attempts (proposal_id) WHERE proposal_id != '';
    CREATE INDEX ON attempts (mandate_id, expires_at);
    CREATE INDEX ON attempts (status, id);

    CREATE TABLE forgotten_bills (
        external_id text,
        merchant_id text,
        bill_id text,
        PRIMARY KEY (external_id, merchant_id, bill_id)
    );

    CREATE TABLE disputes (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        bill_id text NOT NULL,
        external_id text NOT NULL,
        attempt_id text NOT NULL,
        provider text NOT NULL,
        provider_reference text NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        currency text NOT NULL,
        traceparent text NOT NULL,
        opened_at timestamptz NOT NULL,
        state text NOT NULL,
        reason text NOT NULL,
        fee_cents bigint NOT NULL,
        withdrawn_cents bigint NOT NULL,
        reinstated_cents bigint NOT NULL,
        evidence_due_at timestamptz,
        closed_at timestamptz,
        reinstated_at timestamptz,
        sending text NOT NULL,
        evidence text NOT NULL,
        answered_by text NOT NULL,
        remind_at timestamptz,
        ask_at timestamptz,
        UNIQUE (attempt_id, provider_reference)
    );
    CREATE INDEX ON disputes (merchant_id, id);
    CREATE INDEX ON disputes (state, id);
    CREATE INDEX ON disputes (merchant_id, state, id);
    CREATE INDEX ON disputes (bill_id);
    CREATE INDEX ON disputes (provider_reference);
    CREATE INDEX ON disputes (remind_at) WHERE remind_at IS NOT NULL;
    CREATE INDEX ON disputes (ask_at) WHERE ask_at IS NOT NULL;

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
        provider text NOT NULL,
        attempt_id text NOT NULL,
        PRIMARY KEY (token, merchant_id, rail, provider)
    );
    CALL append_only('blocked_methods');
    """)
