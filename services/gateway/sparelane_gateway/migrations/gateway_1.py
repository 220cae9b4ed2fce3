"""Merchants and their keys."""

from sparelane.runtime.migrate import run_sql

revision = "gateway_1"
down_revision = None
depends_on = "runtime_1"


def upgrade() -> None:
    run_sql("""
    CREATE TABLE merchants (
        id text PRIMARY KEY,
        name text NOT NULL,
        time_zone text NOT NULL,
        created_at timestamptz NOT NULL
    );

    CREATE TABLE api_keys (
        digest bytea PRIMARY KEY,
        merchant_id text NOT NULL REFERENCES merchants,
        created_at timestamptz NOT NULL
    );
    """)
