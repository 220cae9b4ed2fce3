"""The `bank-files` commands. Each imports its own work, so that `--help` answers at once."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sparelane_cli.options import AsJson, Data, OperatorKey, Url
from sparelane_cli.stack.files import DEFAULT_DATA

if TYPE_CHECKING:
    from sparelane_cli.bank_files.work import Work

FileId = Annotated[str, typer.Argument(metavar="ID", help="A file's id, as `list` shows it.")]
Folder = Annotated[Path, typer.Option("--to", metavar="DIR", help="Where to write ID.aba.")]
Evidence = Annotated[str, typer.Option(metavar="TEXT", help="What shows that this is so.")]

bank_files = typer.Typer(
    help="Issue ABA files, and record what the bank did.", no_args_is_help=True
)


def _work() -> "type[Work]":
    from sparelane_cli.bank_files.work import Work

    return Work


@bank_files.command("list")
def list_files(
    every: Annotated[bool, typer.Option("--all", help="Finished files too.")] = False,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Show the files that are yet to be lodged or confirmed."""
    _work().run(data, url, key, as_json, lambda work: work.list_files(every=every))


@bank_files.command()
def issue(
    kind: Annotated[Literal["debits", "credits"], typer.Argument(help="Credits pay money out.")],
    to: Folder = Path(),
    provider: Annotated[str, typer.Option(help="The profile, if there are several.")] = "",
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Put all that is queued into as many files as it takes, and download them."""
    direction = kind.removesuffix("s")
    _work().run(data, url, key, as_json, lambda work: work.issue(direction, provider, to))


@bank_files.command()
def download(
    file_id: FileId,
    to: Folder = Path(),
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Get the same file again. Lodge only one copy."""
    _work().run(data, url, key, as_json, lambda work: work.download(file_id, to))


@bank_files.command()
def lodge(
    file_id: FileId,
    evidence: Evidence,
    despite_repeats: Annotated[
        bool, typer.Option("--despite-repeats", help="The bank has it, though it repeats another.")
    ] = False,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Record that the bank has accepted the upload."""
    flags = {"despite_repeats": despite_repeats}
    _work().run(data, url, key, as_json, lambda w: w.move(file_id, "lodge", evidence, **flags))


def _add_move(verb: str, about: str) -> None:
    @bank_files.command(verb, help=about)
    def move(
        file_id: FileId,
        evidence: Evidence,
        data: Data = DEFAULT_DATA,
        url: Url = None,
        key: OperatorKey = None,
        as_json: AsJson = False,
    ) -> None:
        _work().run(data, url, key, as_json, lambda work: work.move(file_id, verb, evidence))


_add_move("confirm", "Record that the statement shows the money. Its lines succeed.")
_add_move("cancel", "Record that the file was not lodged, and never will be. Its lines fail.")
_add_move("refused", "Record that the bank has refused the whole file. Its lines fail.")


@bank_files.command()
def returns(
    file: Annotated[Path, typer.Argument(help="The bank's Direct Entry returns file.")],
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Apply a returns file. Reading it again changes nothing."""
    _work().run(data, url, key, as_json, lambda work: work.import_returns(file))


@bank_files.command("return")
def return_line(
    reference: Annotated[str, typer.Argument(help="The line's lodgement reference.")],
    code: Annotated[int, typer.Option(min=1, max=9, help="The BECS return code.")],
    evidence: Evidence,
    data: Data = DEFAULT_DATA,
    url: Url = None,
    key: OperatorKey = None,
    as_json: AsJson = False,
) -> None:
    """Record one return that the bank has told of by mail or report."""
    _work().run(data, url, key, as_json, lambda work: work.return_line(reference, code, evidence))
