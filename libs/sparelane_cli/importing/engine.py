"""Checks a whole file, then sends its rows a batch at a time."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing
from dataclasses import replace
from pathlib import Path

from sparelane_cli.errors import Failure
from sparelane_cli.files.header import listed
from sparelane_cli.files.records import read_lines
from sparelane_cli.files.rejects import Rejects
from sparelane_cli.files.table import Rejected, Table
from sparelane_cli.files.totals import Expected
from sparelane_cli.importing.corrections import reject_corrections
from sparelane_cli.importing.kinds import Kind
from sparelane_cli.importing.report import Imported
from sparelane_cli.importing.spool import Entry, Item, open_spool
from sparelane_cli.progress import progress_bar, say
from sparelane_cli.rest import Api, batches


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
                for rejected in await _send(merchant, kind, batch, imported):
                    if keep_rejects:
                        rejects.add(rejected)
                advance(len(batch))
    imported.rejects_file = str(rejects.path) if rejects.path else None
    return imported


async def _send(
    merchant: Api, kind: Kind, batch: list[Entry], imported: Imported
) -> list[Rejected]:
    items = [entry for entry in batch if isinstance(entry, Item)]
    try:
        results = iter(await kind.send(merchant, items))
        corrections = await reject_corrections(merchant, batch)
    except Failure as failure:
        row = batch[0].record.row if isinstance(batch[0], Item) else batch[0].row
        raise Failure(
            f"{failure}\nThe import stopped at row {row}. It is safe to run again."
        ) from failure
    rejections = []
    for entry in batch:
        if isinstance(entry, Item):
            if "error" not in (result := next(results)):
                imported.accept(entry.record, result)
                continue
            entry = Rejected(entry.record.row, result["error"]["detail"], entry.record.cells)
        entry = corrections.get(entry.row, entry)
        imported.leave_out(entry)
        if isinstance(entry, Rejected):
            rejections.append(entry)
    return rejections


async def _read_ahead(source: Iterator[list[Entry]]) -> AsyncGenerator[list[Entry], None]:
    """Reads each batch while the one before it is being sent."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(lambda: next(source, []))
        while batch := await asyncio.wrap_future(coming):
            coming = reader.submit(lambda: next(source, []))
            yield batch
