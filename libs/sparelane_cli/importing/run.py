"""Runs an import for the command line."""

from pathlib import Path

import msgspec

from sparelane.client import Refused
from sparelane.files.amounts import parse_signed_dollars
from sparelane.files.totals import Expected
from sparelane.importing.kinds import Kind
from sparelane.importing.outcome import Imported
from sparelane_cli.errors import Failure
from sparelane_cli.importing.engine import import_file
from sparelane_cli.importing.report import describe
from sparelane_cli.progress import count
from sparelane_cli.rest import Api, connect
from sparelane_cli.stack.ready import read_ready
from sparelane_cli.stack.signals import run_interruptibly
from sparelane_cli.text import print_json


def run_import(
    kind: Kind,
    file: Path,
    *,
    column: list[str] | None,
    expect_count: int | None,
    expect_total: str | None = None,
    rejects: Path | None,
    dry_run: bool = False,
    data: Path,
    url: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    if not key:
        raise Failure("Give a merchant's API key with --key or SPARELANE_API_KEY.")
    titles = _parse_titles(column or [])
    try:
        cents = None if expect_total is None else parse_signed_dollars(expect_total)
    except ValueError as error:
        raise Failure(f"--expect-total {expect_total!r} {error}.") from None
    expected = Expected(expect_count, cents)

    async def run() -> Imported:
        async with connect(url or read_ready(data).gateway, key) as merchant:
            await _check_key(merchant)
            return await import_file(
                merchant, kind, file, titles=titles, expected=expected, rejects_path=rejects
            )

    imported = run_interruptibly(run())
    imported.dry_run = dry_run
    if as_json:
        print_json(msgspec.to_builtins(imported))
    else:
        print(describe(imported))
    if imported.rejected:
        raise Failure(f"Rejected {count(imported.rejected, 'row')}.")


def _parse_titles(options: list[str]) -> dict[str, str]:
    titles: dict[str, str] = {}
    for option in options:
        name, _, title = (part.strip() for part in option.partition("="))
        if not name or not title:
            raise Failure(f'--column {option!r} is not like --column external_id="Invoice No".')
        if titles.setdefault(name, title) != title:
            raise Failure(f"--column names {name!r} twice. Keep only one.")
    return titles


async def _check_key(merchant: Api) -> None:
    """An operator's key names no merchant, and would have each row refused in turn."""
    try:
        await merchant.get("/v1/balance")
    except Refused as refusal:
        if refusal.status not in (401, 403, 422):
            raise
        raise Failure(f"The key is not a merchant's API key at {merchant.url}.") from None
