"""Checks a whole file, then sends its rows a batch at a time."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing
from dataclasses import replace
from pathlib import Path

from sparelane.batches import batches
from sparelane.files.header import listed
from sparelane.files.records import read_lines
from sparelane.files.rejects import Rejects
from sparelane.files.table import Rejected, Table
from sparelane.files.totals import Expected
from sparelane.importing.kinds import Kind
from sparelane.importing.outcome import Imported
from sparelane.importing.sending import send_batch
from sparelane.importing.spool import Entry, open_spool
from sparelane_cli.importing.report import tell
from sparelane_cli.progress import progress_bar, say
from sparelane_cli.rest import Api


async def import_file(
    merchant: Api,
    kind: Kind,
    path: Path,
    *,
    titles: Mapping[str, str] | None = None,
    expected: Expected | None = None,
    rejects_path: Path | None = None,
    keep_rejects: bool = True,
) -> Imported:
    """A fault in the file as a whole raises Failure before anything is sent."""
    form = await kind.form(merchant)
    table = Table(path, replace(form.columns, titles=titles or {}))
    if table.unread:
        say(f"Columns not read: {listed(table.unread)}")
    imported = Imported()
    with open_spool(form) as spool, ExitStack() as exits:
        with progress_bar("Checking") as advance:
            for lines in batches(read_lines(table, form, expected or Expected())):
                spool.add(lines)
                advance(len(lines))
                # Lets Ctrl-C through.
                await asyncio.sleep(0)

        rejects = exits.enter_context(closing(Rejects(table, rejects_path)))
        advance = exits.enter_context(progress_bar("Sending", spool.size))
        # One batch at a time, so that versions and mandates arrive in the order of the file.
        async with aclosing(_read_ahead(batches(spool.read()))) as ahead:
            async for batch in ahead:
                for line in await send_batch(merchant, kind, batch, imported):
                    tell(line)
                    if keep_rejects and isinstance(line, Rejected):
                        rejects.add(line)
                advance(len(batch))
    imported.rejects_file = str(rejects.path) if rejects.path else None
    return imported


async def _read_ahead(source: Iterator[list[Entry]]) -> AsyncGenerator[list[Entry], None]:
    """Reads each batch while the one before it is being sent."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(lambda: next(source, []))
        while batch := await asyncio.wrap_future(coming):
            coming = reader.submit(lambda: next(source, []))
            yield batch
