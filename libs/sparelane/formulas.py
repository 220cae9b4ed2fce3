"""Keeps a cell of a CSV from being run as a formula, in a way that can be undone exactly."""

import re

# Text that already begins with apostrophes gets one more, so that no two cells become the same.
_RISKY = re.compile(r"'*(\s*[=+\-@]| *[\t\r\n])")


def guard(cell: str) -> str:
    return f"'{cell}" if _RISKY.match(cell) else cell


def is_guarded(cell: str) -> bool:
    return cell.startswith("'") and bool(_RISKY.match(cell))


def unguard(cell: str) -> str:
    return cell[1:] if is_guarded(cell) else cell
