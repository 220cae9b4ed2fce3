"""`sparelane statements`. Each command imports its own work, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from sparelane_cli.options import AsJson

statements = typer.Typer(help="Read bank statements.", no_args_is_help=True)

StatementFile = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="camt.053, camt.054, BAI2, NAI, Direct Entry or CSV."),
]


@statements.callback()
def _group() -> None:
    """Keeps the commands' names, however few they are."""


@statements.command()
def parse(file: StatementFile, as_json: AsJson = False) -> None:
    """Read a statement and check its control totals. Needs no stack, and imports nothing."""
    from sparelane_cli.statements.parse import print_summary, summarise

    print_summary(summarise(file), as_json=as_json)
