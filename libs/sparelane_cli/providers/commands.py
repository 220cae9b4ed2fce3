"""The `providers` commands. Each imports its own work, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated, Final, Literal

import typer

from sparelane_cli.options import AsJson

providers = typer.Typer(help="Try out the accounts in SPARELANE_PROVIDERS.", no_args_is_help=True)

# 2 is a mistake in the command itself.
_STATUSES: Final = {"works": 0, "failed": 1, "pending": 3}


@providers.command()
def check(
    profile: Annotated[
        str | None, typer.Argument(help="The profile, if there is more than one.")
    ] = None,
    rail: Annotated[
        Literal["card", "becs", "payto"] | None, typer.Option(help="By default, its quickest.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Listen for its webhooks on 127.0.0.1.")
    ] = None,
    wait: Annotated[
        int, typer.Option(min=1, max=86_400, metavar="SECONDS", help="The most for each step.")
    ] = 300,
    state: Annotated[
        Path, typer.Option(metavar="FILE", help="Where an unfinished check is kept.")
    ] = Path(".sparelane/check.json"),
    resume: Annotated[bool, typer.Option("--resume", help="Go on with that check.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take one test payment through set-up, charge, look-up, refund and webhook."""
    import msgspec

    from sparelane_cli.providers.run import Wanted, describe, run_check
    from sparelane_cli.settings import explaining_settings
    from sparelane_cli.stack.signals import run_interruptibly

    with explaining_settings():
        report = run_interruptibly(run_check(Wanted(profile, rail, port, wait, state, resume)))
    print(msgspec.json.encode(report).decode() if as_json else describe(report))
    raise typer.Exit(_STATUSES[report.result])
