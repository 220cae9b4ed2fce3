"""Reads a statement through, and says what it holds."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final

from msgspec import to_builtins

from sparelane.statements.currencies import show_amount
from sparelane.statements.model import Kind, StatementError, Summary
from sparelane.statements.read import read_statement
from sparelane_cli.errors import Failure
from sparelane_cli.text import print_columns, print_json, printable

_KINDS: Final[dict[Kind, str]] = {
    "statement": "a statement",
    "notification": "a notification of entries that a statement will repeat",
    "instructions": "instructions to a bank, not proof that money moved",
    "returns": "returned payments, not proof that money moved",
}
_VERDICTS: Final = {True: "agree", False: "DO NOT AGREE", None: "none in the file"}


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():
            raise Failure(f"{path} is a folder or a pipe. Name a file.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror or error}.") from error
    except StatementError as error:
        raise Failure(printable(f"Cannot read {path}: {error}.")) from error


def summarise(path: Path) -> Summary:
    with opened(path) as file:
        (summary,) = deque(read_statement(file), maxlen=1)
    assert isinstance(summary, Summary)
    return summary


def print_summary(summary: Summary, *, as_json: bool) -> None:
    if as_json:
        print_json(to_builtins(summary) | {"kind": summary.kind})
        return
    rows = [
        ("Format", f"{summary.format}: {_KINDS[summary.kind]}"),
        ("Entries", f"{summary.entries:,}"),
    ]
    if summary.unbooked:
        rows.append(("Not booked", f"{summary.unbooked:,}, left out"))
    for total in summary.totals:
        for name, minor in (("Credits", total.credits_minor), ("Debits", total.debits_minor)):
            rows.append((name, f"{show_amount(minor, total.currency)} {total.currency or ''}"))
    rows.append(("Control totals", _VERDICTS[summary.control_totals_agree]))
    rows += [(f"  line {each.line_number}", each.message) for each in summary.disagreements]
    if more := summary.disagreement_count - len(summary.disagreements):
        rows.append(("", f"and {more:,} more"))
    print_columns(rows)
