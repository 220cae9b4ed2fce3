"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[Path, typer.Option(metavar="DIR", help="The stack's data directory.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Url = Annotated[
    str | None,
    typer.Option(envvar="SPARELANE_URL", help="The gateway, if not that of the stack in DIR."),
]
OperatorKey = Annotated[
    str | None,
    typer.Option(envvar="SPARELANE_API_KEY", help="An operator's key. By default, the stack's."),
]
OwnKey = Annotated[
    str | None,
    typer.Option(envvar="SPARELANE_API_KEY", help="Your key. By default, the stack's own."),
]
