"""Backs up and restores one service's database, with PostgreSQL's own programs."""

import asyncio
import os
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from datetime import UTC, datetime
from pathlib import Path
from typing import Final
from urllib.parse import unquote, urlsplit

from sparelane.runtime.migrate import migrate
from sparelane_cli.errors import Failure
from sparelane_cli.stack.binaries import require_program
from sparelane_cli.stack.databases import ensure_database
from sparelane_cli.stack.keys import load_keys
from sparelane_cli.stack.ready import read_ready

_KEPT: Final = "replaced_"
# The service finds out what has happened as it connects again.
DISCONNECT: Final = """
SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND pid != pg_backend_pid()
"""
_SAME_LOG: Final = """
DO $$ BEGIN
    IF to_regclass('{kept}.log_head') IS NULL THEN RETURN; END IF;
    IF (SELECT split_part(epoch, '@', 1) FROM public.log_head)
        != (SELECT split_part(epoch, '@', 1) FROM {kept}.log_head)
    THEN RAISE EXCEPTION 'the dump is of another service, or of another deployment'; END IF;
END $$
"""


async def database_url(service: str, data: Path) -> str:
    if url := os.environ.get("SPARELANE_DATABASE_URL"):
        return url
    server = read_ready(data).postgres
    return await ensure_database(
        server, service, password=load_keys(data).database_password(service)
    )


async def back_up(url: str, file: Path) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    try:
        with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".") as draft:
            options = ("--format=custom", f"--exclude-schema={_KEPT}*", f"--file={draft.name}")
            await _run("pg_dump", *options, url=url)
            os.link(draft.name, file)
    except OSError as error:
        raise Failure(f"Cannot write {file}: {error.strerror}.") from None


async def restore(service: str, url: str, file: Path) -> str:
    """In one transaction. Gives the schema that now has the tables which were replaced."""
    kept = f"{_KEPT}{datetime.now(UTC):%Y%m%d_%H%M%S_%f}"
    with tempfile.TemporaryDirectory(prefix="sparelane-") as folder:
        # Whole first: from a pipe, psql would take a dump that breaks off for a short one.
        script = f"--file={folder}/dump.sql"
        await _run("pg_restore", "--no-owner", "--no-privileges", script, "--", str(file))
        await _run(
            "psql",
            *("--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1"),
            f"--command=ALTER SCHEMA public RENAME TO {kept}; CREATE SCHEMA public",
            script,
            f"--command={_SAME_LOG.format(kept=kept)}",
            url=url,
        )
    await _run("psql", "--no-psqlrc", f"--command={DISCONNECT}", url=url)
    # The dump may be from an earlier release.
    await migrate(service, url)
    return kept


async def _run(program: str, *arguments: str, url: str = "") -> None:
    parts, env = urlsplit(url), dict(os.environ)
    if parts.password:
        # On the command line, every user of the machine could read it.
        env["PGPASSWORD"] = unquote(parts.password)
        url = url.replace(f":{parts.password}@", "@", 1)
    process = await asyncio.create_subprocess_exec(
        require_program(program),
        *([f"--dbname={url}", "--no-password"] if url else []),
        *arguments,
        env=env,
        stdin=DEVNULL,
        stdout=DEVNULL,
        stderr=PIPE,
    )
    _, errors = await process.communicate()
    if process.returncode:
        raise Failure(f"{program} failed: {errors.decode(errors='replace').strip()}")
