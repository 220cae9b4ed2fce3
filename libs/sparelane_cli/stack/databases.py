"""A database for each service, which only that service's role may enter."""

from urllib.parse import urlsplit

import asyncpg


async def ensure_database(superuser_dsn: str, service: str, *, password: str) -> str:
    """Creates whatever is missing, and returns the URL that the service connects with."""
    name = f"sparelane_{service}"
    connection = await asyncpg.connect(superuser_dsn)
    try:
        # These statements take no parameters. The name and the password are the stack's own.
        if not await connection.fetchval("SELECT true FROM pg_roles WHERE rolname = $1", name):
            await connection.execute(f"CREATE ROLE {name} LOGIN")
        await connection.execute(f"ALTER ROLE {name} PASSWORD '{password}'")
        if not await connection.fetchval("SELECT true FROM pg_database WHERE datname = $1", name):
            await connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        await connection.execute(f"REVOKE ALL ON DATABASE {name} FROM PUBLIC")
    finally:
        await connection.close()
    server = urlsplit(superuser_dsn)
    address = server.netloc.rpartition("@")[2]
    return server._replace(netloc=f"{name}:{password}@{address}", path=f"/{name}").geturl()
