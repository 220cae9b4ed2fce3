"""The `close` command. It imports its own work, so that `--help` answers at once."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from sparelane_cli.errors import Failure
from sparelane_cli.options import AsJson, Data, OperatorKey, Url
from sparelane_cli.stack.files import DEFAULT_DATA


def close(
    period: Annotated[
        str, typer.Argument(help="A month, such as 2027-03. By default, the next to close.")
    ] = "",
    confirm: Annotated[
        bool, typer.Option("--confirm/--preview", help="Close it for good, or only show it.")
    ] = False,
    treat: Annotated[
        Literal["accrue", "hold", "disclose"] | None,
        typer.Option(help="Record this for each payment that has no treatment yet."),
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, with --treat.")] = "",
    payment: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Treat only this one. May be repeated.")
    ] = None,
    provider: Annotated[str, typer.Option(help="Treat only this profile's.")] = "",
    csv: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the report's three files here.")
    ] = None,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Preview a month's close, record finance's treatments, and close it."""
    from sparelane_cli.close.work import Asked, run_close
    from sparelane_cli.operating import run_as_operator

    if period and not re.fullmatch(r"2[0-9]{3}-(0[1-9]|1[0-2])", period):
        raise Failure(f"{period!r} is not a month, such as 2027-03.")
    # Or running the same command twice would close two months.
    if not period and (confirm or treat):
        raise Failure("Name the month, as in `close 2027-03`, with --confirm or --treat.")
    if bool(treat) != bool(reason.strip()) or (not treat and (payment or provider)):
        raise Failure("--treat and --reason go together, and --payment and --provider need them.")
    chosen = {"payment_ids": payment or [], "all_untreated": not payment, "provider": provider}
    decision = {"treatment": treat.upper(), "reason": reason, **chosen} if treat else None
    asked = Asked(period, decision, confirm, csv, as_json)
    run_as_operator(data, url, key, partial(run_close, asked))
