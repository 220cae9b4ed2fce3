"""The `sparelane` command. Each command imports its own work, so that `--help` answers at once."""

import gc
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from sparelane_cli.archive.commands import archive
from sparelane_cli.bank_files.commands import bank_files
from sparelane_cli.bench.commands import bench
from sparelane_cli.close.commands import close
from sparelane_cli.errors import Failure
from sparelane_cli.importing.commands import import_commands
from sparelane_cli.options import AsJson, Data, OperatorKey, OwnKey, Url
from sparelane_cli.providers.commands import providers
from sparelane_cli.recovery.commands import recovery
from sparelane_cli.secrets import make_secrets
from sparelane_cli.stack.files import DEFAULT_DATA
from sparelane_cli.stack.names import ServiceName
from sparelane_cli.statements.commands import statements

app = typer.Typer(
    name="sparelane",
    help="Collects bills, books the money, pays merchants, and proves where every cent is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(import_commands)
app.add_typer(archive, name="archive")
app.add_typer(bank_files, name="bank-files")
app.command()(close)
app.command("secrets")(make_secrets)
app.add_typer(recovery)
app.add_typer(bench, name="bench")
app.add_typer(providers, name="providers")
app.add_typer(statements, name="statements")

Service = Annotated[ServiceName, typer.Argument(help="The service.")]


@app.command()
def dev(
    data: Data = DEFAULT_DATA,
    clock: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Stop time at this date or time (Sydney, if it has no offset) until advanced.",
        ),
    ] = None,
    provider: Annotated[
        Literal["sandbox", "stripe", "gocardless"],
        typer.Option(help="The adapter that talks to the sandbox."),
    ] = "sandbox",
    ready_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write addresses and pids here once all is up."),
    ] = None,
    replicas: Annotated[
        int, typer.Option(min=1, help="Processes for each service. The sandbox runs once.")
    ] = 1,
) -> None:
    """Run PostgreSQL, NATS, the sandbox provider and every service, until stopped."""
    from sparelane_cli.stack.clock import parse_clock
    from sparelane_cli.stack.dev import run_dev
    from sparelane_cli.stack.signals import run_interruptibly

    logging.basicConfig(format="%(message)s")
    start = None if clock is None else parse_clock(clock)
    # A signal is how this command is meant to end.
    with suppress(KeyboardInterrupt):
        run_interruptibly(
            run_dev(data, clock=start, replicas=replicas, ready_file=ready_file, provider=provider)
        )


@app.command()
def serve(name: Service) -> None:
    """Run one service, configured by SPARELANE_* variables."""
    # Imports leave almost no garbage, and looking for it slows the start. `serve` turns this on.
    gc.disable()
    from sparelane.runtime.serve import serve
    from sparelane_cli.settings import explaining_settings

    with explaining_settings():
        serve(name)


@app.command()
def migrate(name: Service) -> None:
    """Bring one service's database, at SPARELANE_DATABASE_URL, up to date."""
    import asyncio

    import asyncpg

    from sparelane.runtime.migrate import migrate
    from sparelane.runtime.tls import require_database_tls

    if not (url := os.environ.get("SPARELANE_DATABASE_URL")):
        raise Failure("SPARELANE_DATABASE_URL is not set.")
    try:
        require_database_tls(url)
        asyncio.run(migrate(name, url))
    except (OSError, asyncpg.PostgresError) as error:
        raise Failure(f"Cannot migrate the database at SPARELANE_DATABASE_URL: {error}") from error


@app.command()
def demo(
    bills: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use your own CSV or xlsx file of bills.")
    ] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the stack up until interrupted.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Take a month of bills from submission to reconciled payout, on a private stack."""
    from sparelane_cli.demo.run import run_demo
    from sparelane_cli.stack.signals import run_interruptibly

    run_interruptibly(run_demo(bills, keep=keep, as_json=as_json))


@app.command()
def simulate(
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The first seed.")] = 1,
    seeds: Annotated[int, typer.Option(min=1, metavar="K", help="How many seeds to run.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Run the services through seeded work and faults, and check the promises."""
    from sparelane_cli.simulate.command import simulate
    from sparelane_cli.stack.signals import run_interruptibly

    if not run_interruptibly(simulate(seed, seeds, as_json=as_json)):
        raise typer.Exit(1)


@app.command()
def audit(
    data: Data = DEFAULT_DATA,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for rest.")
    ] = 60,
    as_json: AsJson = False,
) -> None:
    """Check the promises on a running stack, against the provider's own records."""
    from sparelane_cli.audit import audit
    from sparelane_cli.audit.report import print_violations
    from sparelane_cli.stack.ready import read_ready
    from sparelane_cli.stack.signals import run_interruptibly

    violations = run_interruptibly(audit(read_ready(data), wait_seconds=wait))
    print_violations(violations, as_json=as_json)
    if violations:
        raise typer.Exit(1)


@app.command()
def status(
    data: Data = DEFAULT_DATA, url: Url = None, key: OperatorKey = None, as_json: AsJson = False
) -> None:
    """Show each service's lag, parked events, breaker and oldest uncertain payment."""
    from sparelane_cli.status import find_status, print_status

    services = find_status(data, url, key)
    print_status(services, as_json=as_json)
    if down := [each.service for each in services if not each.up]:
        logs = "" if url else f" The logs are in {data / 'logs'}."
        raise Failure(f"Down: {', '.join(down)}.{logs}")


@app.command()
def mailbox(
    data: Data = DEFAULT_DATA,
    to: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Show this address's mail in full.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Read the notices that a local stack has sent to payers."""
    from sparelane_cli.mailbox import print_mailbox

    print_mailbox(data, to=to, as_json=as_json)


@app.command()
def trace(
    reference: Annotated[
        str,
        typer.Argument(help="A bill's, customer's, attempt's or payout's id, or its reference."),
    ],
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OwnKey = None,
    as_json: AsJson = False,
) -> None:
    """Tell one payment's story across all services."""
    from sparelane_cli.trace import print_trace, read_trace

    print_trace(read_trace(data, url, key, reference), as_json=as_json)


@app.command("sign-in")
def sign_in(
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OwnKey = None,
    as_json: AsJson = False,
) -> None:
    """Print a link that signs you in to the dashboard or the console, once, within 15 minutes."""
    from sparelane_cli.operating import run_as_operator
    from sparelane_cli.sign_in import print_link

    if url and not key:
        raise Failure("Give your API key with --key or SPARELANE_API_KEY.")
    run_as_operator(data, url, key, lambda api: print_link(api, as_json=as_json))


@app.command()
def mcp(
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: Annotated[
        str | None, typer.Option(envvar="SPARELANE_API_KEY", help="The agent's own key.")
    ] = None,
) -> None:
    """Serve a payer's or an operator's agent over MCP, on standard input and output."""
    if not key:
        raise Failure("Give the agent's own key in SPARELANE_API_KEY.")
    from sparelane_cli.mcp.serve import serve_mcp
    from sparelane_cli.operating import run_as_operator

    run_as_operator(data, url, key, serve_mcp)


def main() -> None:
    try:
        app(prog_name="sparelane")
    except Failure as failure:
        print(failure, file=sys.stderr)
        sys.exit(1)
