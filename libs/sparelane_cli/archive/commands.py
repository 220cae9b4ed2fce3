"""The `archive` commands. Each imports its own work, so that `--help` answers at once."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sparelane_cli.stack.names import ServiceName

archive = typer.Typer(
    help="Move one service's old events to files. It takes that service's SPARELANE_* variables.",
    no_args_is_help=True,
)

Service = Annotated[ServiceName, typer.Argument(help="The service.")]
Folder = Annotated[
    Path, typer.Argument(exists=True, file_okay=False, help="Where the archive is kept.")
]


@archive.command()
def write(
    name: Service,
    folder: Folder,
    keep_days: Annotated[
        int, typer.Option(min=1, max=36_500, help="At least the age of your oldest backup.")
    ] = 90,
) -> None:
    """Archive what is old enough. Run it daily."""
    from sparelane_cli.archive import work

    work.run(name, folder, partial(work.write, keep_days=keep_days))


@archive.command()
def check(name: Service, folder: Folder) -> None:
    """Check each file against the receipt that the database has for it."""
    from sparelane_cli.archive import work

    work.run(name, folder, work.check)


@archive.command()
def bring_back(name: Service, folder: Folder) -> None:
    """Put the archived event log back, for a reader that needs it."""
    from sparelane_cli.archive import work

    work.run(name, folder, work.bring_back)
