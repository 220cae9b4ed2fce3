"""Bank files, their lines and the bank's returns."""

from sparelane.runtime.migrate import run_sql

revision = "bank_files_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE bank_lines (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        reference text NOT NULL UNIQUE,
        payment_id text NOT NULL UNIQUE,
        subject_id text NOT NULL,
        merchant_id text NOT NULL,
        provider text NOT NULL,
        amount_cents bigint NOT NULL,
        queued_at timestamptz NOT NULL,
        state text NOT NULL,
        overdue_at timestamptz,
        file_id text NOT NULL,
        return_code text NOT NULL,
        CHECK ((file_id = '') = (state IN ('QUEUED', 'WITHDRAWN')))
    );
    CREATE INDEX ON bank_lines (provider, id) WHERE state = 'QUEUED';
    CREATE INDEX ON bank_lines (file_id, id);
    CREATE INDEX ON bank_lines (overdue_at) WHERE overdue_at IS NOT NULL;
    CREATE INDEX ON bank_lines (merchant_id, overdue_at) WHERE overdue_at IS NOT NULL;

    CREATE FUNCTION refuse_second_file() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE EXCEPTION 'a line goes into one file only';
    END $$;
    CREATE TRIGGER filed_once BEFORE UPDATE ON bank_lines FOR EACH ROW
        WHEN (OLD.state != 'QUEUED' AND (NEW.file_id != OLD.file_id OR NEW.state = 'QUEUED'))
        EXECUTE FUNCTION refuse_second_file();

    CREATE TABLE bank_files (
        id text PRIMARY KEY,
        provider text NOT NULL,
        processing_date date NOT NULL,
        cut_off_at timestamptz NOT NULL,
        return_days bigint NOT NULL,
        issued_by text NOT NULL,
        created_at timestamptz NOT NULL,
        state text NOT NULL,
        line_count bigint NOT NULL,
        total_cents bigint NOT NULL CHECK (total_cents <= 9999999999),
        withdrawn_count bigint NOT NULL,
        is_full boolean NOT NULL,
        lodged_by text NOT NULL,
        lodged_at timestamptz,
        confirmed_by text NOT NULL,
        confirmed_at timestamptz,
        cancelled_by text NOT NULL,
        cancelled_at timestamptz,
        note text NOT NULL,
        eligible_at timestamptz,
        refusal_by text NOT NULL,
        refusal_hands jsonb NOT NULL,
        refusal_evidence text NOT NULL,
        repeats jsonb NOT NULL,
        work_at timestamptz,
        last_line bigint NOT NULL,
        overdue_at timestamptz
    );
    CREATE INDEX ON bank_files (work_at) WHERE work_at IS NOT NULL;
    CREATE INDEX ON bank_files (overdue_at) WHERE overdue_at IS NOT NULL;
    CREATE INDEX ON bank_files (id) WHERE cancelled_at IS NOT NULL;

    CREATE TABLE bank_file_parts (
        id bigint GENERATED ALWAYS AS IDENTITY,
        file_id text NOT NULL,
        sealed bytea NOT NULL,
        PRIMARY KEY (file_id, id)
    );
    CREATE UNIQUE INDEX ON bank_file_parts (id);
    -- A part is rewritten only to erase a payer's account, which leaves its length as it was.
    CREATE TRIGGER parts_are_kept BEFORE DELETE OR TRUNCATE ON bank_file_parts
        EXECUTE FUNCTION refuse_change();
    CREATE TRIGGER parts_keep_their_records BEFORE UPDATE ON bank_file_parts FOR EACH ROW
        WHEN ((NEW.file_id, length(NEW.sealed)) != (OLD.file_id, length(OLD.sealed)))
        EXECUTE FUNCTION refuse_change();

    CREATE TABLE bank_returns (
        id text PRIMARY KEY,
        reference text NOT NULL,
        return_code text NOT NULL,
        amount_cents bigint,
        outcome text NOT NULL,
        person text NOT NULL,
        created_at timestamptz NOT NULL
    );
    CALL append_only('bank_returns');
    """)
