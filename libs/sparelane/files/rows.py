"""Lines of CSV text as numbered rows of cells."""

import csv
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, islice

SEPARATORS = ",;\t|"
_ROW_LINES_MAX = 1_000


class OpenQuoteError(ValueError):
    def __init__(self, line_number: int) -> None:
        super().__init__(
            'a quote (") is not closed, and would swallow the rows after it. Close it or remove it.'
        )
        self.line_number = line_number


def split_cells(
    text: Iterable[str], separator: str, *, strict: bool = False
) -> Iterator[list[str]]:
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


def split_rows(text: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on. The lines must keep their endings."""
    lines = enumerate(text, start=1)
    for number, line in lines:
        # A stray quote or padding harms no other row, until a cell runs past its line.
        cells = next(split_cells([line], separator))
        if cells and cells[-1].endswith(("\n", "\r")):
            rest = (more for _, more in islice(lines, _ROW_LINES_MAX))
            if not (cells := _split_multiline(chain([line], rest), separator)):
                raise OpenQuoteError(number)
        yield number, cells


def _split_multiline(text: Iterator[str], separator: str) -> list[str]:
    """One row whose quoted cell spans lines, or nothing if the quote was left open by mistake."""
    try:
        cells = next(split_cells(text, separator, strict=True))
    except csv.Error:
        return []
    # A later stray quote, such as an inch mark, can close it. The cell then holds a whole row's
    # separators. Those that a space follows are prose.
    spanning = "".join(cell for cell in cells if "\n" in cell or "\r" in cell)
    separators = spanning.count(separator) - spanning.count(separator + " ")
    return [] if separators >= max(len(cells) - 1, 1) else cells


def tidy(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip(" \u200b\ufeff")
    # Exports write ="007" to stop a spreadsheet from dropping the zeros.
    if cell.startswith('="') and cell.endswith('"'):
        cell = cell[2:-1]
    # An untouched cell is returned as it came, so that a DateCell stays one.
    return cell if cell == cell.strip() else cell.strip()
