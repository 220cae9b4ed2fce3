"""The commands of recovery. Each imports its own work, so that `--help` answers at once."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from sparelane_cli.options import AsJson, Data, OperatorKey, Url
from sparelane_cli.stack.files import DEFAULT_DATA

recovery = typer.Typer()
parked = typer.Typer(help="Events that a service could not apply.", no_args_is_help=True)
restores = typer.Typer(help="Databases that have been restored.", no_args_is_help=True)
recovery.add_typer(parked, name="parked")
recovery.add_typer(restores, name="restores")

Service = Annotated[
    Literal["gateway", "bills", "attempts", "ledger", "payouts", "reconciler", "notifier"],
    typer.Argument(help="The service."),
]
What = Annotated[
    Literal["charging", "payouts", "all"], typer.Argument(help="Payouts include refunds.")
]
Merchant = Annotated[str | None, typer.Option(metavar="ID", help="Only for this merchant.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why.")]
EventId = Annotated[str, typer.Argument(help="As `parked list` shows it.")]


def _run(work: str, data: Path, url: str | None, key: str | None, **asked: object) -> None:
    from sparelane_cli.operating import run_as_operator
    from sparelane_cli.recovery import tools

    run_as_operator(data, url, key, partial(getattr(tools, work), **asked))


@recovery.command()
def pause(
    what: What,
    reason: Reason,
    merchant: Merchant = None,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Send no charge, or no payout or refund, until resumed."""
    _run("pause", data, url, key, what=what, merchant=merchant, reason=reason, as_json=as_json)


@recovery.command()
def resume(
    what: What,
    merchant: Merchant = None,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """End a pause, and send what has waited."""
    _run("resume", data, url, key, what=what, merchant=merchant, as_json=as_json)


@parked.command("list")
def list_parked(
    data: Data = DEFAULT_DATA, url: Url = None, key: OperatorKey = None, as_json: AsJson = False
) -> None:
    """Show every service's parked events."""
    _run("list_parked", data, url, key, as_json=as_json)


@parked.command()
def replay(
    service: Service,
    event: EventId,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Try an event again, with those that wait behind it."""
    _run("unpark", data, url, key, service=service, event=event, reason=None, as_json=as_json)


@parked.command()
def discard(
    service: Service,
    event: EventId,
    reason: Reason,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Go on without an event, for good."""
    _run("unpark", data, url, key, service=service, event=event, reason=reason, as_json=as_json)


@restores.command("list")
def list_restores(
    data: Data = DEFAULT_DATA, url: Url = None, key: OperatorKey = None, as_json: AsJson = False
) -> None:
    """Show each restore that the services have found, and how far behind it was."""
    _run("list_restores", data, url, key, as_json=as_json)


@restores.command()
def accept(
    service: Service,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Go on from a restored database, for good, and name what it has lost."""
    _run("accept_restore", data, url, key, service=service, as_json=as_json)


@recovery.command()
def backup(
    service: Service,
    file: Annotated[Path, typer.Argument(help="A new file.")],
    data: Data = DEFAULT_DATA,
) -> None:
    """Dump a service's database: the one at SPARELANE_DATABASE_URL, or else the stack's."""
    from sparelane_cli.recovery import dumps
    from sparelane_cli.stack.signals import run_interruptibly

    async def work() -> None:
        await dumps.back_up(await dumps.database_url(service, data), file)

    run_interruptibly(work())
    print(f"{file} holds the database of {service}.")


@recovery.command()
def restore(
    service: Service,
    file: Annotated[Path, typer.Argument(help="As `backup` wrote it.")],
    data: Data = DEFAULT_DATA,
) -> None:
    """Put a dump in the place of a service's tables, which are kept under another name."""
    from sparelane_cli.recovery import dumps
    from sparelane_cli.stack.signals import run_interruptibly

    async def work() -> str:
        return await dumps.restore(service, await dumps.database_url(service, data), file)

    kept = run_interruptibly(work())
    print(f"Restored. The tables that were there are in the schema {kept}.")
    print("Next: sparelane restores list")
