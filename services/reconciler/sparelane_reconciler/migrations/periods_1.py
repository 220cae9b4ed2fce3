"""Spells of uncertainty, finance's treatments, and closed periods."""

from sparelane.runtime.migrate import run_sql

revision = "periods_1"
down_revision = None
depends_on = "records_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE spells (
        id text COLLATE "C" PRIMARY KEY,
        payment_id text COLLATE "C" NOT NULL,
        kind text NOT NULL,
        provider text NOT NULL,
        merchant_id text NOT NULL,
        payer_id text NOT NULL,
        amount_cents bigint NOT NULL,
        currency text NOT NULL,
        settles_to text NOT NULL,
        created_at timestamptz NOT NULL,
        state text NOT NULL,
        cause text NOT NULL,
        status text NOT NULL,
        began_at timestamptz NOT NULL,
        ended_at timestamptz,
        state_now text NOT NULL
    );
    CREATE INDEX ON spells (payment_id);
    CREATE INDEX ON spells (ended_at);
    CREATE INDEX ON spells (created_at);
    CREATE INDEX ON cases (resolved_at);

    CREATE TABLE treatments (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        period text NOT NULL,
        payment_id text NOT NULL,
        treatment text NOT NULL,
        reason text NOT NULL,
        person text NOT NULL,
        created_at timestamptz NOT NULL
    );
    CREATE INDEX ON treatments (period, id);
    CREATE INDEX ON treatments (payment_id, period);
    CALL append_only('treatments');

    CREATE TABLE periods (
        period text PRIMARY KEY,
        report bytea NOT NULL,
        digest text NOT NULL,
        finish_at timestamptz
    );
    CREATE TRIGGER closed_for_good BEFORE UPDATE ON periods FOR EACH ROW
        WHEN (OLD.digest != '') EXECUTE FUNCTION refuse_change();
    CREATE TRIGGER periods_are_kept BEFORE DELETE OR TRUNCATE ON periods
        EXECUTE FUNCTION refuse_change();

    CREATE TABLE period_lines (
        period text NOT NULL,
        payment_id text COLLATE "C" NOT NULL,
        line bytea NOT NULL,
        PRIMARY KEY (period, payment_id)
    );
    CALL append_only('period_lines');
    """)
