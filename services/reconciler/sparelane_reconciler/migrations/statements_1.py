"""Bank statements, and what they are expected to show."""

from sparelane.runtime.migrate import run_sql

revision = "statements_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE bank_accounts (
        id text PRIMARY KEY,
        numbers jsonb NOT NULL,
        first_day date,
        last_day date
    );

    CREATE TABLE statements (
        id text PRIMARY KEY,
        uploaded_by text NOT NULL,
        created_at timestamptz NOT NULL,
        account text NOT NULL,
        new_account boolean NOT NULL,
        override_reason text NOT NULL,
        state text NOT NULL,
        code text NOT NULL,
        detail text NOT NULL,
        size_bytes bigint NOT NULL,
        digest text NOT NULL,
        format text NOT NULL,
        accounts jsonb NOT NULL,
        periods jsonb NOT NULL,
        control_totals_agree boolean CHECK (control_totals_agree OR override_reason != ''),
        entries bigint NOT NULL,
        new_lines bigint NOT NULL,
        matched bigint NOT NULL,
        suggested bigint NOT NULL,
        unmatched bigint NOT NULL,
        work_at timestamptz,
        last_line text NOT NULL
    );
    CREATE INDEX ON statements (work_at) WHERE work_at IS NOT NULL;

    CREATE TABLE statement_parts (
        statement_id text NOT NULL,
        start bigint NOT NULL,
        content bytea NOT NULL,
        PRIMARY KEY (statement_id, start)
    );
    ALTER TABLE statement_parts ALTER content SET STORAGE EXTERNAL;

    CREATE TABLE statement_lines (
        id text COLLATE "C" PRIMARY KEY,
        statement_id text NOT NULL,
        line_number bigint NOT NULL,
        account text NOT NULL,
        booking_date date NOT NULL,
        amount_cents bigint NOT NULL,
        bank_reference text NOT NULL,
        reference text NOT NULL,
        text text NOT NULL,
        return_code text NOT NULL,
        details jsonb NOT NULL,
        mark text NOT NULL,
        mark_kind text NOT NULL,
        state text NOT NULL DEFAULT 'NEW',
        expected_ids jsonb NOT NULL DEFAULT '[]',
        suggested_id text NOT NULL DEFAULT '',
        rest_cents bigint NOT NULL,
        cause text NOT NULL DEFAULT '',
        booked_to text NOT NULL DEFAULT '',
        postings bigint NOT NULL DEFAULT 0,
        clues jsonb NOT NULL DEFAULT '[]',
        decided_by text NOT NULL DEFAULT '',
        reason text NOT NULL DEFAULT '',
        CHECK (state != 'MATCHED' OR rest_cents = 0),
        CHECK ((state IN ('UNMATCHED', 'EXPLAINED')) = (booked_to != ''))
    );
    CREATE INDEX ON statement_lines (booking_date);
    CREATE INDEX ON statement_lines (state, id) WHERE state NOT IN ('NEW', 'MATCHED');
    CREATE INDEX ON statement_lines USING gin (clues) WITH (fastupdate = off) WHERE clues != '[]';
    CREATE INDEX ON statement_lines (rest_cents, booking_date)
        WHERE state = 'UNMATCHED' AND decided_by = '' AND cause != 'duplicate';

    CREATE TABLE expected (
        id text COLLATE "C" PRIMARY KEY,
        kind text NOT NULL,
        amount_cents bigint NOT NULL,
        reference text NOT NULL,
        clue text COLLATE "C" NOT NULL,
        other_clue text NOT NULL,
        day date NOT NULL,
        provider text NOT NULL,
        file_id text NOT NULL,
        due_day date,
        is_booked boolean NOT NULL,
        state text NOT NULL,
        line_id text NOT NULL,
        is_overdue boolean NOT NULL,
        is_itemised boolean NOT NULL,
        itemised_cents bigint NOT NULL,
        report_lines bigint NOT NULL,
        gross_cents bigint NOT NULL,
        fee_cents bigint NOT NULL
    );
    CREATE INDEX ON expected (clue);
    CREATE INDEX ON expected (state, id) WHERE state != 'MATCHED';
    CREATE INDEX ON expected (day) WHERE is_overdue;
    CREATE INDEX ON expected (other_clue) WHERE other_clue != '';
    CREATE INDEX ON expected (amount_cents, day)
        WHERE state = 'OPEN' AND kind != 'file_line' AND NOT is_itemised;
    CREATE INDEX ON expected (due_day)
        WHERE state = 'OPEN' AND NOT is_overdue AND due_day IS NOT NULL;
    """)
