"""The `import` commands. Each imports its own work, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from sparelane_cli.options import AsJson, Data, Url
from sparelane_cli.stack.files import DEFAULT_DATA

File = Annotated[Path, typer.Argument(help="A CSV or xlsx file.")]
Column = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=TITLE", help="What the file calls a column. Repeatable."),
]
Count = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Import nothing unless there are N rows.")
]
Total = Annotated[
    str | None,
    typer.Option(metavar="DOLLARS", help="Import nothing unless the amounts come to this."),
]
Rejects = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write rejected rows here, and not beside the input."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Report what would happen. Store nothing.")]
Amend = Annotated[bool, typer.Option("--amend", help="Update those that exist and differ.")]
Draft = Annotated[bool, typer.Option("--draft", help="Hold new bills until they are released.")]
Key = Annotated[
    str | None, typer.Option(envvar="SPARELANE_API_KEY", help="The merchant's API key.")
]

import_commands = typer.Typer()


def _group(name: str, about: str) -> typer.Typer:
    group = typer.Typer(help=f"Work with {about}.", no_args_is_help=True)
    import_commands.add_typer(group, name=name)
    return group


@_group("customers", "a merchant's customers").command("import")
def import_customers(
    file: File,
    amend: Amend = False,
    column: Column = None,
    expect_count: Count = None,
    rejects: Rejects = None,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Add customers from the columns reference, name and, optionally, email."""
    from sparelane.importing.kinds import Customers
    from sparelane_cli.importing.run import run_import

    run_import(
        Customers(amend=amend),
        file,
        column=column,
        expect_count=expect_count,
        rejects=rejects,
        data=data,
        url=url,
        key=key,
        as_json=as_json,
    )


@_group("mandates", "a merchant's mandates").command("import")
def import_mandates(
    file: File,
    dry_run: DryRun = False,
    column: Column = None,
    expect_count: Count = None,
    expect_total: Total = None,
    rejects: Rejects = None,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Record mandates that customers have already given.

    The file needs customer_reference, max_amount, rail, token, consent_date and consent_evidence.
    """
    from sparelane.importing.kinds import Mandates
    from sparelane_cli.importing.run import run_import

    run_import(
        Mandates(dry_run=dry_run),
        file,
        column=column,
        expect_count=expect_count,
        expect_total=expect_total,
        rejects=rejects,
        dry_run=dry_run,
        data=data,
        url=url,
        key=key,
        as_json=as_json,
    )


@_group("bills", "a merchant's bills").command("import")
def import_bills(
    file: File,
    dry_run: DryRun = False,
    amend: Amend = False,
    draft: Draft = False,
    column: Column = None,
    expect_count: Count = None,
    expect_total: Total = None,
    rejects: Rejects = None,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Submit bills from the columns external_id, customer_reference, amount and due_date."""
    from sparelane.importing.kinds import Bills
    from sparelane_cli.importing.run import run_import

    run_import(
        Bills(dry_run=dry_run, amend=amend, draft=draft),
        file,
        column=column,
        expect_count=expect_count,
        expect_total=expect_total,
        rejects=rejects,
        dry_run=dry_run,
        data=data,
        url=url,
        key=key,
        as_json=as_json,
    )


@_group("payments", "payments made elsewhere, such as by BPAY or in cash").command("import")
def import_payments(
    file: File,
    column: Column = None,
    expect_count: Count = None,
    expect_total: Total = None,
    rejects: Rejects = None,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Record payments from the columns external_id (the bill's), amount and reference."""
    from sparelane.importing.kinds import Payments
    from sparelane_cli.importing.run import run_import

    run_import(
        Payments(),
        file,
        column=column,
        expect_count=expect_count,
        expect_total=expect_total,
        rejects=rejects,
        data=data,
        url=url,
        key=key,
        as_json=as_json,
    )
