"""The feed and the log of deliveries can be archived."""

from sparelane.runtime.migrate import run_sql

revision = "retention_1"
down_revision = None
depends_on = ("webhooks_1", "archives_1")


def upgrade() -> None:
    run_sql("""
    CALL archivable('feed', 'id');
    CALL archivable('webhook_deliveries', 'id');

    -- By merchant, since one that has been quiet for long has missed nothing.
    CREATE TABLE feed_horizons (
        merchant_id text PRIMARY KEY,
        last_id text NOT NULL
    );
    CREATE FUNCTION move_feed_horizons() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF EXISTS (SELECT FROM webhook_queue WHERE event_id <= (SELECT max(id) FROM gone)) THEN
            RAISE EXCEPTION 'an event is being sent again' USING ERRCODE = 'serialization_failure';
        END IF;
        INSERT INTO feed_horizons SELECT merchant_id, max(id) FROM gone GROUP BY merchant_id
        ON CONFLICT (merchant_id) DO UPDATE SET last_id = excluded.last_id;
        RETURN NULL;
    END $$;
    CREATE TRIGGER move_horizons AFTER DELETE ON feed REFERENCING OLD TABLE AS gone
        EXECUTE FUNCTION move_feed_horizons();
    """)
