"""The event log, cursors, idempotency keys, the audit log, settings and the sandbox clock."""

from sparelane.runtime.migrate import run_sql

revision = "runtime_1"
down_revision = None


def upgrade() -> None:
    run_sql("""
    CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE EXCEPTION '% is history: it is only appended to', TG_TABLE_NAME;
    END $$;

    CREATE PROCEDURE append_only(history regclass) LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE format(
            'CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON %s'
            ' EXECUTE FUNCTION refuse_change()', history);
    END $$;

    -- A batch updates a page's rows together. Where the new versions fit on that page, the WAL
    -- holds only what has changed, and the next batch takes the old ones' room without a vacuum.
    CREATE PROCEDURE often_updated(rows regclass) LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE format('ALTER TABLE %s SET (fillfactor = 45)', rows);
    END $$;

    CREATE TABLE data_key_seals (id text PRIMARY KEY, sealed bytea NOT NULL);

    CREATE TABLE log_head (
        epoch text PRIMARY KEY,
        sequence bigint NOT NULL,
        previous_digest bytea NOT NULL,
        digest bytea NOT NULL,
        -- Where, and in which run of the server, the database was last known to be whole.
        place text NOT NULL,
        run text NOT NULL,
        moved_at timestamptz
    );
    -- A dump or a template gives other object ids, and a physical backup a new timeline or run.
    CREATE FUNCTION copy_id() RETURNS text LANGUAGE plpgsql STABLE AS $$
    BEGIN
        RETURN oid || '/' || 'log_head'::regclass::oid
        FROM pg_database WHERE datname = current_database();
    END $$;
    CREATE FUNCTION place() RETURNS text LANGUAGE sql AS $$
        SELECT concat_ws(
            '/', system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8), copy_id())
        FROM pg_control_system()
    $$;
    CREATE FUNCTION run() RETURNS text LANGUAGE sql STABLE AS $$
        SELECT extract(epoch FROM pg_postmaster_start_time())::text || '/' || copy_id()
    $$;
    CREATE PROCEDURE vouch() LANGUAGE sql AS $$
        UPDATE log_head SET place = place(), run = run(),
            moved_at = CASE WHEN place = place() THEN moved_at ELSE now() END
    $$;
    INSERT INTO log_head VALUES (gen_random_uuid(), 0, '', '', place(), run());

    CREATE TABLE restores (
        id text PRIMARY KEY,
        service text NOT NULL,
        found_at timestamptz NOT NULL,
        restored_sequence bigint NOT NULL,
        heard_sequence bigint NOT NULL,
        restored_to_at timestamptz,
        accepted_at timestamptz,
        accepted_by text NOT NULL,
        missing_events bigint NOT NULL,
        lost_requests bigint NOT NULL
    );

    CREATE TABLE log (
        epoch text NOT NULL,
        first_sequence bigint NOT NULL,
        last_sequence bigint PRIMARY KEY,
        previous_digest bytea NOT NULL,
        digest bytea NOT NULL,
        -- The default compression is slow, and would run while the head is locked.
        events bytea COMPRESSION lz4 NOT NULL
    );
    CALL append_only('log');

    CREATE TABLE cursors (
        producer text PRIMARY KEY,
        epoch text NOT NULL,
        sequence bigint NOT NULL,
        digest bytea NOT NULL
    );

    CREATE TABLE parked_events (
        producer text NOT NULL,
        sequence bigint NOT NULL,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        event bytea NOT NULL,
        error text NOT NULL,
        PRIMARY KEY (producer, sequence)
    );

    CREATE TABLE idempotency_keys (
        id text PRIMARY KEY,
        request_digest bytea NOT NULL,
        answer bytea NOT NULL,
        answer_type text NOT NULL,
        about_ids jsonb NOT NULL,
        expires_at timestamptz NOT NULL
    );
    ALTER TABLE idempotency_keys
        ALTER answer SET STORAGE EXTERNAL, ALTER about_ids SET STORAGE EXTERNAL;
    CREATE INDEX ON idempotency_keys (expires_at);
    CREATE INDEX ON idempotency_keys USING gin (about_ids) WITH (gin_pending_list_limit = 256);

    CREATE TABLE audit_log (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        person text NOT NULL,
        key_id text NOT NULL,
        operator boolean NOT NULL,
        call text NOT NULL,
        code text NOT NULL,
        count bigint NOT NULL,
        about_ids jsonb NOT NULL,
        created_at timestamptz NOT NULL
    );
    ALTER TABLE audit_log ALTER about_ids SET STORAGE EXTERNAL;
    CREATE INDEX ON audit_log (merchant_id, id);
    CREATE INDEX ON audit_log (key_id, id);
    CREATE INDEX ON audit_log (created_at);
    -- The write that fills the pending list has to merge it, so it is kept short.
    CREATE INDEX ON audit_log USING gin (about_ids jsonb_path_ops)
        WITH (gin_pending_list_limit = 256);
    CALL append_only('audit_log');

    CREATE TABLE merchant_settings (
        id text PRIMARY KEY,
        settings bytea NOT NULL
    );

    CREATE TABLE banking_days (
        day date PRIMARY KEY,
        open boolean NOT NULL
    );

    CREATE TABLE counts (
        hour_at timestamptz NOT NULL,
        measure text NOT NULL,
        provider text NOT NULL,
        label text NOT NULL,
        total bigint NOT NULL,
        PRIMARY KEY (hour_at, measure, provider, label)
    );

    -- The first start decides it for good.
    CREATE TABLE deployment (
        sandbox boolean NOT NULL,
        only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
    );
    CALL append_only('deployment');

    -- The clock showed shown_at at the real time set_at, and has run since unless it stands.
    CREATE TABLE sandbox_clock (
        shown_at timestamptz NOT NULL,
        set_at timestamptz NOT NULL,
        standing boolean NOT NULL,
        only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
    );
    CREATE VIEW sandbox_time AS
    SELECT CASE WHEN standing THEN shown_at
        ELSE shown_at + make_interval(secs => extract(epoch FROM clock_timestamp() - set_at))
    END AS now_at
    FROM sandbox_clock;
    """)
