"""Recognises a statement's format by its content, and reads it."""

from collections.abc import Iterator
from typing import BinaryIO

from sparelane.statements.model import Item, StatementError


def read_statement(file: BinaryIO) -> Iterator[Item]:
    """Yields `Start`, its `Line`s in the file's order and `End` for each account, then `Summary`.

    The file must be seekable. StatementError can come at any point, so keep nothing until the
    summary has arrived.
    """
    raise StatementError("the format is not one that can be read")
