"""Agents and their proposals."""

from sparelane.runtime.migrate import run_sql

revision = "agents_1"
down_revision = "attempts_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE agents (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        customer_id text NOT NULL,
        customer_reference text NOT NULL,
        name text NOT NULL,
        key_digest bytea NOT NULL UNIQUE,
        budget_cents bigint NOT NULL CHECK (budget_cents > 0),
        currency text NOT NULL,
        period text NOT NULL,
        time_zone text NOT NULL,
        max_amount_cents bigint,
        approval_above_cents bigint,
        allowed_methods jsonb NOT NULL,
        trusted_keys jsonb NOT NULL,
        consent_accepted_at timestamptz NOT NULL,
        consent_evidence text NOT NULL,
        traceparent text NOT NULL,
        created_at timestamptz NOT NULL,
        expires_at timestamptz NOT NULL,
        revoked_at timestamptz,
        held_cents bigint NOT NULL CHECK (held_cents >= 0),
        accepted_cents bigint NOT NULL CHECK (accepted_cents BETWEEN 0 AND held_cents),
        spent_cents bigint NOT NULL CHECK (spent_cents >= 0),
        spent_since date NOT NULL
    );
    CREATE INDEX ON agents (merchant_id, id);
    CREATE INDEX ON agents (customer_id, id);
    CREATE TRIGGER delegation_is_kept BEFORE DELETE OR TRUNCATE ON agents
        EXECUTE FUNCTION refuse_change();
    -- Other terms take new consent, and so a new agent.
    CREATE TRIGGER delegation_is_fixed BEFORE UPDATE ON agents FOR EACH ROW WHEN (
        (OLD.budget_cents, OLD.period, OLD.max_amount_cents, OLD.approval_above_cents,
            OLD.allowed_methods, OLD.trusted_keys, OLD.expires_at, OLD.consent_accepted_at)
        IS DISTINCT FROM
        (NEW.budget_cents, NEW.period, NEW.max_amount_cents, NEW.approval_above_cents,
            NEW.allowed_methods, NEW.trusted_keys, NEW.expires_at, NEW.consent_accepted_at)
    ) EXECUTE FUNCTION refuse_change();

    CREATE TABLE proposals (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        agent_id text NOT NULL,
        bill_id text NOT NULL,
        external_id text NOT NULL,
        version bigint NOT NULL,
        outstanding_cents bigint NOT NULL,
        bill_revision bigint NOT NULL,
        amount_cents bigint NOT NULL CHECK (amount_cents > 0),
        currency text NOT NULL,
        policy_version text NOT NULL,
        traceparent text NOT NULL,
        created_at timestamptz NOT NULL,
        updated_at timestamptz NOT NULL,
        authority_ends_at timestamptz NOT NULL,
        revision bigint NOT NULL,
        stage text NOT NULL,
        hold text NOT NULL,
        reason text NOT NULL,
        detail text NOT NULL,
        mandate_id text NOT NULL,
        methods jsonb NOT NULL,
        attempt_id text NOT NULL,
        counted_cents bigint NOT NULL CHECK (counted_cents BETWEEN 0 AND amount_cents),
        spent_since date,
        accepted boolean NOT NULL,
        ap2_reference text NOT NULL,
        ap2_checkout text NOT NULL,
        ap2_open text NOT NULL,
        expires_at timestamptz
    );
    CREATE INDEX ON proposals (merchant_id, id);
    CREATE INDEX ON proposals (agent_id, id);
    CREATE INDEX ON proposals (bill_id, id);
    CREATE UNIQUE INDEX one_proposal_per_checkout ON proposals (ap2_checkout)
        WHERE ap2_checkout != '';
    CREATE INDEX ON proposals (ap2_open) WHERE ap2_checkout != '';
    CREATE INDEX ON proposals (expires_at) WHERE expires_at IS NOT NULL;
    CREATE INDEX ON proposals (merchant_id, expires_at) WHERE expires_at IS NOT NULL;

    CREATE TABLE proposal_history (
        proposal_id text NOT NULL,
        revision bigint NOT NULL,
        merchant_id text NOT NULL,
        agent_id text NOT NULL,
        type text NOT NULL,
        authorization_state text NOT NULL,
        hold text NOT NULL,
        counted_cents bigint NOT NULL,
        reason text NOT NULL,
        inputs text NOT NULL,
        changed_at timestamptz NOT NULL,
        PRIMARY KEY (proposal_id, revision)
    );
    CALL append_only('proposal_history');
    """)
