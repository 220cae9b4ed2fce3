"""A statement's bytes as text, within the limits."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Final, TextIO

from sparelane.statements.model import StatementError

# A million camt entries with their details take about half of this.
FILE_BYTES_MAX: Final = 2_000_000_000
TOO_LARGE: Final = (
    f"the file is larger than the limit of {FILE_BYTES_MAX // 10**6:,} MB; export a shorter period"
)
LINE_CHARACTERS_MAX: Final = 100_000
# DOS programs end a file with Ctrl-Z.
END_MARK: Final = "\x1a"

_OTHER_FILES: Final = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"%PDF": "a PDF; export the statement from the bank as CSV, BAI2 or camt.053",
}
_DECLARED = re.compile(
    rb"""\s*<\?xml[^>]*encoding=["']((?i:iso-8859-(?:[2-9]|15)|windows-125[0-8]))["']"""
)


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# A statement is evidence, so an accent in a payer's name must not force anyone to edit it.
codecs.register_error("windows-1252", _as_windows)


@contextmanager
def open_text(file: BinaryIO) -> Iterator[TextIO]:
    """Every kind of line ending reads as a newline. The file stays open."""
    if file.seek(0, io.SEEK_END) > FILE_BYTES_MAX:
        raise StatementError(TOO_LARGE)
    file.seek(0)
    head = file.read(200)
    file.seek(0)
    for magic, kind in _OTHER_FILES.items():
        if head.startswith(magic):
            raise StatementError(f"the file is {kind}")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = io.TextIOWrapper(file, "utf-16", "replace")
    elif declared := _DECLARED.match(head):
        text = io.TextIOWrapper(file, declared[1].decode(), "replace")
    else:
        text = io.TextIOWrapper(file, "utf-8-sig", "windows-1252")
    try:
        yield text
    finally:
        # The caller may have closed the file before dropping a reader that it did not finish.
        with suppress(ValueError):
            text.detach()


def read_lines(text: TextIO) -> Iterator[str]:
    """From the start. Only a last line that the file does not end lacks its newline."""
    text.seek(0)
    for number, line in enumerate(iter(lambda: text.readline(LINE_CHARACTERS_MAX + 1), ""), 1):
        if len(line) > LINE_CHARACTERS_MAX:
            raise StatementError(
                f"the line is longer than the limit of {LINE_CHARACTERS_MAX:,} characters", number
            )
        check_is_text(line, number)
        # Joined files have a byte order mark in the middle.
        yield line.lstrip("\ufeff").replace(END_MARK, "")


def check_is_text(text: str, line_number: int) -> None:
    if "\0" in text:
        raise StatementError(
            "there are NUL bytes, so the file is damaged, binary, or in an encoding other than "
            "UTF-8, Windows-1252 and UTF-16 with a byte order mark",
            line_number,
        )


def shown(value: str) -> str:
    """A value from the file, short and safe to print."""
    return repr(value if len(value) <= 40 else value[:40] + "…")
