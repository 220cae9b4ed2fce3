"""The `bench` commands. Each imports its own work, so that `--help` answers at once."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Literal, Protocol, TypeVar

import typer

from sparelane_cli.errors import Failure
from sparelane_cli.options import AsJson

bench = typer.Typer(help="Measure speed on a private stack.", no_args_is_help=True)

Size = Annotated[int, typer.Option(metavar="N", min=1, help="How many.")]


class _Audited(Protocol):
    violations: int


Result = TypeVar("Result", bound=_Audited)


def _report(
    measure: Coroutine[Any, Any, Result], describe: Callable[[Result], str], as_json: bool
) -> None:
    import msgspec

    from sparelane_cli.stack.signals import run_interruptibly

    result = run_interruptibly(measure)
    print(msgspec.json.encode(result).decode() if as_json else describe(result))
    if result.violations:
        raise Failure("The audit found violations.")


@bench.command()
def lifecycle(
    bills: Size = 20_000,
    merchants: Size = 50,
    stored: Annotated[
        int, typer.Option(metavar="N", min=0, help="Bills to take through it beforehand.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Time bills from submission to reconciled payout, against a DBOS workflow."""
    from sparelane_cli.bench.lifecycle import bench_lifecycle
    from sparelane_cli.bench.result import describe

    _report(bench_lifecycle(bills, merchants, stored), describe, as_json)


@bench.command()
def telemetry(
    bills: Size = 5_000,
    pairs: Annotated[int, typer.Option(min=1, help="Of runs, one with and one without.")] = 6,
    as_json: AsJson = False,
) -> None:
    """Time the lifecycle with telemetry at its default sampling, against none."""
    from sparelane_cli.bench.telemetry import bench_telemetry, describe

    _report(bench_telemetry(bills, pairs), describe, as_json)


@bench.command()
def intake(bills: Size = 5_000, as_json: AsJson = False) -> None:
    """Time single bills against an empty route, and batches by REST, gRPC and file."""
    from sparelane_cli.bench.intake import bench_intake, describe

    _report(bench_intake(bills), describe, as_json)


@bench.command()
def latency(
    calls: Size = 100,
    bills: Annotated[int, typer.Option(metavar="N", min=1, help="In the bill run.")] = 10_000,
    as_json: AsJson = False,
) -> None:
    """Time one bill's collection on an idle stack, and submissions during a bill run."""
    from sparelane_cli.bench.latency import bench_latency, describe

    _report(bench_latency(calls, bills), describe, as_json)


@bench.command()
def idle(
    seconds: Annotated[float, typer.Option(min=0.1, max=600, help="To measure for.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Measure the CPU that a stack uses with nothing to do."""
    from sparelane_cli.bench.idle import bench_idle, describe

    _report(bench_idle(seconds), describe, as_json)


@bench.command()
def proposals(calls: Size = 2_000, as_json: AsJson = False) -> None:
    """Time agents' single proposals against single bill submissions."""
    from sparelane_cli.bench.proposals import bench_proposals, describe

    _report(bench_proposals(calls), describe, as_json)


@bench.command()
def webhooks(rows: Size = 20_000, as_json: AsJson = False) -> None:
    """Time the webhook sender alone, on one endpoint's backlog."""
    from sparelane_cli.bench.result import describe_webhooks
    from sparelane_cli.bench.webhooks import bench_webhooks

    _report(bench_webhooks(rows), describe_webhooks, as_json)


@bench.command()
def imports(rows: Size = 10_000, as_json: AsJson = False) -> None:
    """Time each import, with its memory, and paging through each list."""
    from sparelane_cli.bench.imports import bench_imports, describe

    _report(bench_imports(rows), describe, as_json)


@bench.command()
def fairness(bills: Size = 100_000, as_json: AsJson = False) -> None:
    """Time one merchant's single bills during another's bill run."""
    from sparelane_cli.bench.fairness import bench_fairness, describe

    _report(bench_fairness(bills), describe, as_json)


@bench.command()
def ledger(
    seconds: Annotated[float, typer.Option(min=0.1, max=60, help="For each side.")] = 5,
    entries: Annotated[
        int, typer.Option(metavar="N", min=0, help="Also time a balance at N/100 and N entries.")
    ] = 0,
    bills: Annotated[
        int, typer.Option(metavar="N", min=0, help="Also pay out N/100 and N bills, with memory.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Time postings through gRPC from one hot account, against bare SQL."""
    from sparelane_cli.bench.ledger import bench_ledger, describe

    _report(bench_ledger(seconds, entries, bills), describe, as_json)


@bench.command()
def faults(
    faults: Size = 200,
    seed: Annotated[int, typer.Option(metavar="N", help="Picks the faults and the load.")] = 1,
    bills: Annotated[int, typer.Option(metavar="N", min=1, max=4000, help="Each day.")] = 400,
    as_json: AsJson = False,
) -> None:
    """Kill, freeze and restore real processes under load, and account for every request."""
    from sparelane_cli.bench.faults.run import bench_faults, describe

    _report(bench_faults(faults, seed, bills), describe, as_json)


@bench.command()
def overload(
    seconds: Annotated[
        float, typer.Option(min=0.1, max=60, help="To measure for. The overload is four times so.")
    ] = 5,
    as_json: AsJson = False,
) -> None:
    """Offer ten times what the stack can serve, and watch it shed, hold its memory and recover."""
    from sparelane_cli.bench.overload import bench_overload, describe

    _report(bench_overload(seconds), describe, as_json)


@bench.command()
def outage(payments: Size = 10_000, as_json: AsJson = False) -> None:
    """Leave payments uncertain in an outage, and time its one incident until it clears."""
    from sparelane_cli.bench.outage import bench_outage, describe

    _report(bench_outage(payments), describe, as_json)


@bench.command()
def rate(
    bills: Size = 2_000,
    replicas: Annotated[int, typer.Option(min=1, help="That share the allowance.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Time a bill run under Stripe's limit of 25 calls a second for each endpoint."""
    from sparelane_cli.bench.rate import bench_rate, describe

    _report(bench_rate(bills, replicas), describe, as_json)


@bench.command()
def statements(
    lines: Annotated[
        int, typer.Option(metavar="N", min=1_000, help="It is timed at N/10 and at N.")
    ] = 1_000_000,
    file_format: Annotated[
        Literal["csv", "xml"], typer.Option("--format", help="xml is camt.053.")
    ] = "csv",
    as_json: AsJson = False,
) -> None:
    """Time the import and matching of a bank statement, with memory."""
    from sparelane_cli.bench.statements import bench_statements, describe

    _report(bench_statements(lines, file_format), describe, as_json)


@bench.command()
def reads(bills: Size = 1_000_000, repeats: Size = 7, as_json: AsJson = False) -> None:
    """Time every page and list with N/100 bills stored, and with N."""
    from sparelane_cli.bench.reads import bench_reads, describe

    _report(bench_reads(bills, repeats=repeats), describe, as_json)
