"""Old history can leave for an archive: whole, oldest first, and against a lasting receipt."""

from sparelane.runtime.migrate import run_sql

revision = "archives_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE archives (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        history text NOT NULL,
        first_key text NOT NULL,
        last_key text NOT NULL,
        row_count bigint NOT NULL,
        -- Of the rows as lines of JSON, which is what the file holds.
        digest bytea NOT NULL,
        archived_at timestamptz NOT NULL
    );
    CREATE INDEX ON archives (history, last_key);
    CALL append_only('archives');

    CREATE VIEW receipt_in_hand AS
    SELECT history, digest FROM archives
    WHERE id = (SELECT max(id) FROM archives) AND xmin = pg_current_xact_id()::xid;

    CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF TG_OP = 'DELETE'
            AND EXISTS (SELECT FROM receipt_in_hand WHERE history = TG_TABLE_NAME)
            AND EXISTS (
                SELECT FROM pg_trigger
                WHERE tgrelid = TG_RELID AND tgname = 'archived_whole' AND tgenabled IN ('O', 'A')
            )
        THEN
            RETURN NULL;
        END IF;
        -- That trigger judges each row, and lets only what is old enough be erased.
        IF TG_OP = 'UPDATE' AND TG_LEVEL = 'STATEMENT'
            AND current_setting('sparelane.erasing', true) = 'on'
            AND EXISTS (
                SELECT FROM pg_trigger
                WHERE tgrelid = TG_RELID AND tgname = 'ages_out' AND tgenabled IN ('O', 'A')
            )
        THEN
            RETURN NULL;
        END IF;
        RAISE EXCEPTION '% is history: it is only appended to', TG_TABLE_NAME;
    END $$;

    CREATE FUNCTION match_receipt() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        promised bytea := (SELECT digest FROM receipt_in_hand);
        whole boolean;
    BEGIN
        EXECUTE format(
            'SELECT $1 = sha256(convert_to('
            '    string_agg(to_jsonb(gone)::text || chr(10), '''' ORDER BY %1$I), ''UTF8''))'
            '  AND coalesce(max(%1$I) < (SELECT min(%1$I) FROM %2$I), true) FROM gone',
            TG_ARGV[0], TG_TABLE_NAME
        ) INTO whole USING promised;
        IF promised IS NOT NULL AND whole IS NOT TRUE THEN
            RAISE EXCEPTION '% is history: only its oldest rows leave, as their receipt has them',
                TG_TABLE_NAME;
        END IF;
        RETURN NULL;
    END $$;

    CREATE PROCEDURE archivable(history regclass, key text) LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE format(
            'CREATE TRIGGER archived_whole AFTER DELETE ON %s REFERENCING OLD TABLE AS gone'
            ' EXECUTE FUNCTION match_receipt(%L)', history, key);
    END $$;
    CALL archivable('log', 'last_sequence');
    CALL archivable('audit_log', 'id');

    -- How far every consumer had read this log, each time that the archive was written.
    CREATE TABLE log_marks (
        marked_at timestamptz PRIMARY KEY,
        passed bigint NOT NULL
    );
    """)
