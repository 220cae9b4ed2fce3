"""Who waits for a lock. A lock sends no event, so tests ask."""

# Follows a select list. A wait for a row names no database, and is not among these.
FROM_WAITERS = """FROM pg_locks WHERE NOT granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
