"""`sparelane statements`. Each command imports its own work, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from sparelane_cli.options import AsJson, Data, OperatorKey, Url
from sparelane_cli.stack.files import DEFAULT_DATA

statements = typer.Typer(help="Read and reconcile bank statements.", no_args_is_help=True)

StatementFile = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="camt.053, camt.054, BAI2, NAI, Direct Entry or CSV."),
]


@statements.command()
def parse(file: StatementFile, as_json: AsJson = False) -> None:
    """Read a statement and check its control totals. Needs no stack, and imports nothing."""
    from sparelane_cli.statements.parse import print_summary, summarise

    print_summary(summarise(file), as_json=as_json)


@statements.command("import")
def import_file(
    file: StatementFile,
    account: Annotated[
        str, typer.Option(metavar="NAME", help="Which of the platform's accounts it is for.")
    ] = "",
    new_account: Annotated[
        bool, typer.Option("--new-account", help="Nothing has been imported for it yet.")
    ] = False,
    override: Annotated[
        str, typer.Option(metavar="REASON", help="Import it even if it fails its control totals.")
    ] = "",
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Import a statement and match its lines. Importing it again adds nothing."""
    from sparelane_cli.operating import run_as_operator
    from sparelane_cli.rest import Api
    from sparelane_cli.statements.upload import import_statement, print_statement

    async def work(api: Api) -> None:
        options = {"account": account, "new_account": str(new_account), "override_reason": override}
        print_statement(await import_statement(api, file, **options), as_json=as_json)

    run_as_operator(data, url, key, work)
