"""Sends a statement to the stack, waits for its import, and says what came of it."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Final

from sparelane.statements.text import open_text
from sparelane_cli.errors import Failure
from sparelane_cli.rest import Api, Json
from sparelane_cli.statements.parse import opened
from sparelane_cli.text import print_columns, print_json, printable

_CHUNK_BYTES: Final = 2**18
_POLL_SECONDS: Final = 0.1
_HINTS: Final = {
    "UNKNOWN_ACCOUNT": " Use --account NAME, with --new-account for a new one.",
    "CONTROL_TOTALS_DIFFER": " Use --override REASON.",
}


class _Content:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk


async def import_statement(api: Api, path: Path, **options: str) -> Json:
    # What is too large, or no text at all, is not sent.
    with opened(path) as file, open_text(file):
        pass
    statement = await api.upload("/v1/statements", _Content(path), **options)
    while statement["state"] not in ("IMPORTED", "REFUSED"):
        await asyncio.sleep(_POLL_SECONDS)
        statement = await api.get(f"/v1/statements/{statement['id']}")
    if statement["state"] == "REFUSED":
        why = statement["detail"] + _HINTS.get(statement["code"], "")
        raise Failure(printable(f"Nothing of {path} is imported: {why}"))
    return statement


def print_statement(statement: Json, *, as_json: bool) -> None:
    if as_json:
        print_json(statement)
        return
    rows = [
        ("Statement", f"{statement['id']} ({statement['format']})"),
        ("Account", ", ".join(statement["accounts"])),
        ("Lines", f"{statement['entries']:,}, of which {statement['new_lines']:,} are new"),
        ("Matched", f"{statement['matched']:,}"),
        ("Suggested", f"{statement['suggested']:,}"),
        ("In suspense", f"{statement['unmatched']:,}"),
    ]
    if statement["control_totals_agree"] is False:
        rows.append(("Control totals", f"DO NOT AGREE; overridden by {statement['uploaded_by']}"))
    print_columns(rows)
