"""Merchants, their keys, and who is signed in."""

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
        id text PRIMARY KEY,
        digest bytea NOT NULL UNIQUE,
        last4 text NOT NULL,
        merchant_id text NOT NULL,
        name text NOT NULL,
        person text NOT NULL,
        person_id text NOT NULL,
        role text NOT NULL,
        issued_by text NOT NULL,
        issuer_hands jsonb NOT NULL,
        independent_at timestamptz,
        expires_at timestamptz,
        created_at timestamptz NOT NULL,
        email text NOT NULL,
        replaced_by text NOT NULL,
        revoked_at timestamptz
    );
    CREATE INDEX ON api_keys (merchant_id, id);
    CREATE INDEX ON api_keys (email);

    CREATE TABLE sign_in_links (
        digest bytea PRIMARY KEY,
        key_id text NOT NULL,
        expires_at timestamptz NOT NULL
    );
    CREATE INDEX ON sign_in_links (expires_at);
    CREATE TABLE sessions (LIKE sign_in_links INCLUDING ALL);
    """)
