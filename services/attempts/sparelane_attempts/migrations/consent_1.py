"""Evidence of consent may be erased seven years after its end, and nothing else with it."""

from sparelane.runtime.migrate import run_sql

revision = "consent_1"
down_revision = "agents_1"


def upgrade() -> None:
    run_sql("""
    CREATE FUNCTION has_aged(ended_at timestamptz) RETURNS boolean LANGUAGE sql STABLE
    RETURN ended_at < coalesce((SELECT now_at FROM sandbox_time), now()) - interval '7 years';

    CREATE FUNCTION mandate_ended_at(mandate_id text) RETURNS timestamptz LANGUAGE sql STABLE
    RETURN (SELECT least(revoked_at, expires_at) FROM mandates WHERE id = mandate_id);

    CREATE FUNCTION only_erases(was anyelement, becomes anyelement, field text, ended timestamptz)
    RETURNS boolean LANGUAGE sql STABLE AS $$
        SELECT to_jsonb(becomes) = to_jsonb(was) || jsonb_build_object(field, '[erased]')
            AND has_aged(ended) IS TRUE
    $$;

    -- New consent comes only with a new version, and the old one stays in the history.
    CREATE TRIGGER consent_is_fixed BEFORE UPDATE ON mandates FOR EACH ROW WHEN (
        NEW.version <= OLD.version
        AND (OLD.consent_accepted_at, OLD.consent_evidence)
            != (NEW.consent_accepted_at, NEW.consent_evidence)
        AND NOT only_erases(OLD, NEW, 'consent_evidence', least(OLD.revoked_at, OLD.expires_at))
    ) EXECUTE FUNCTION refuse_change();
    CREATE TRIGGER agents_consent_is_fixed BEFORE UPDATE ON agents FOR EACH ROW WHEN (
        OLD.consent_evidence != NEW.consent_evidence
        AND NOT only_erases(OLD, NEW, 'consent_evidence', least(OLD.revoked_at, OLD.expires_at))
    ) EXECUTE FUNCTION refuse_change();

    CREATE TRIGGER ages_out BEFORE UPDATE ON mandate_versions FOR EACH ROW
        WHEN (NOT only_erases(OLD, NEW, 'consent_evidence', mandate_ended_at(OLD.mandate_id)))
        EXECUTE FUNCTION refuse_change();
    CREATE TRIGGER ages_out BEFORE UPDATE ON proposal_history FOR EACH ROW
        WHEN (NOT only_erases(OLD, NEW, 'inputs', OLD.changed_at))
        EXECUTE FUNCTION refuse_change();
    """)
