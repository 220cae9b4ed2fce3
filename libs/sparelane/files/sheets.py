"""A CSV or xlsx file as numbered lines of text cells."""

import csv
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import islice
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from sparelane.failure import Failure
from sparelane.files.rows import SEPARATORS, OpenQuoteError, split_cells, split_rows

# A workbook is held in memory whole, so the limit counts its unpacked size.
SIZE_MB_MAX = 200
HEADER_ROW_MAX = 100

Line = tuple[int, list[str]]


class DateCell(str):
    """A cell that the workbook stores as a date, in ISO form."""


class NumberCell(str):
    """A cell that the workbook stores as a number, and so without any leading zeros."""


@dataclass(frozen=True)
class Sheet:
    name: str
    lines: Callable[[], Iterator[Line]]
    separator: str | None = None


def read_sheets(path: Path, rank: Callable[[list[str]], tuple[int, int]]) -> list[Sheet]:
    """A workbook's visible sheets, or a CSV split so that some line has the best `rank`."""
    with _explained(path):
        if path.exists() and not path.is_file():
            raise Failure(f"{path} is a folder or a pipe. Name a CSV or xlsx file.")
        with path.open("rb") as file:
            is_workbook = file.read(4) == b"PK\x03\x04"
        if is_workbook:
            return _read_workbook(path)
        _check_size(path, path.stat().st_size)
        top = list(islice(_read_text(path), HEADER_ROW_MAX))
        separator = max(
            SEPARATORS,
            key=lambda each: max(map(rank, split_cells(iter(top), each)), default=(0, 0)),
        )
        return [Sheet(path.name, partial(_csv_lines, path, separator), separator)]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise Failure(
            f"{path} is not UTF-8 text. Open it in your spreadsheet and save it as "
            '"CSV UTF-8", or as .xlsx without a password.'
        ) from error
    except OpenQuoteError as error:
        raise Failure(f"{path}, row {error.line_number}: {error}") from error
    except (CalamineError, zipfile.BadZipFile, csv.Error) as error:
        raise Failure(
            f"{path} is damaged, or is neither CSV nor xlsx ({error}). Export it again."
        ) from error


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > SIZE_MB_MAX * 1_000_000:
        raise Failure(f"{path} holds more than the limit of {SIZE_MB_MAX} MB. Split it.")


def _read_text(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from file


def _csv_lines(path: Path, separator: str) -> Iterator[Line]:
    with _explained(path):
        yield from split_rows(_read_text(path), separator)


def _read_workbook(path: Path) -> list[Sheet]:
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheets = [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    return [Sheet(sheet.name, partial(_worksheet_lines, sheet)) for sheet in sheets]


def _worksheet_lines(sheet: CalamineSheet) -> Iterator[Line]:
    rows: Iterator[Iterable[object]] = sheet.iter_rows(preserve_errors=True)
    for number, cells in enumerate(rows, start=1):
        yield number, [_as_text(cell) for cell in cells]


def _as_text(cell: object) -> str:
    match cell:
        case float() if abs(cell) < 1e15:
            # Six places drop the noise that formulas leave, and keep a real fraction of a cent.
            return NumberCell(f"{cell:.6f}".rstrip("0").rstrip("."))
        case int() if abs(cell) < 1e15:
            return NumberCell(cell)
        case float() | int() if abs(cell) >= 1e15:
            # A spreadsheet keeps 15 digits, so the rest are already lost.
            return f"{cell:E}"
        case date():
            return DateCell(cell)
        case CellError():
            return cell.value
    return str(cell)
