"""Merchants' feed, their webhook endpoints, and each try at a delivery."""

from sparelane.runtime.migrate import run_sql

revision = "webhooks_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE feed_head (
        last_number bigint NOT NULL,
        only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
    );
    INSERT INTO feed_head VALUES (0);

    CREATE TABLE feed (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        subject_id text NOT NULL,
        type text NOT NULL,
        occurred_at timestamptz NOT NULL,
        data bytea NOT NULL
    );
    CREATE INDEX ON feed (merchant_id, id);
    CREATE INDEX ON feed (type, id);
    CREATE INDEX ON feed (subject_id);
    CALL append_only('feed');

    CREATE TABLE webhook_endpoints (
        id text PRIMARY KEY,
        merchant_id text NOT NULL,
        url text NOT NULL,
        description text NOT NULL,
        event_types jsonb NOT NULL,
        state text NOT NULL,
        reason text NOT NULL,
        sealed_secret bytea NOT NULL,
        sealed_old_secret bytea NOT NULL,
        old_secret_expires_at timestamptz,
        created_at timestamptz NOT NULL
    );
    CREATE INDEX ON webhook_endpoints (merchant_id, id);

    CREATE TABLE webhook_queue (
        event_id text NOT NULL,
        endpoint_id text NOT NULL,
        merchant_id text NOT NULL,
        tries bigint NOT NULL,
        send_at timestamptz,
        claimed_by bigint,
        PRIMARY KEY (event_id, endpoint_id),
        CHECK ((send_at IS NULL) <> (claimed_by IS NULL))
    );
    CREATE INDEX ON webhook_queue (endpoint_id, send_at, event_id) WHERE send_at IS NOT NULL;
    CREATE INDEX ON webhook_queue (send_at) WHERE send_at IS NOT NULL;
    CREATE INDEX ON webhook_queue (claimed_by) WHERE claimed_by IS NOT NULL;

    CREATE TABLE webhook_deliveries (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        merchant_id text NOT NULL,
        endpoint_id text NOT NULL,
        event_id text NOT NULL,
        number bigint NOT NULL,
        outcome text NOT NULL,
        http_status bigint,
        duration_ms bigint NOT NULL,
        tried_at timestamptz NOT NULL,
        next_try_at timestamptz
    );
    CREATE INDEX ON webhook_deliveries (merchant_id, id);
    CREATE INDEX ON webhook_deliveries (event_id);
    CREATE INDEX ON webhook_deliveries (outcome, id);
    CALL append_only('webhook_deliveries');
    """)
