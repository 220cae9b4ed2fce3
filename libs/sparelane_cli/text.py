"""Plain text for a terminal. Whatever users wrote passes through as text and nothing else."""

import json
from collections.abc import Sequence
from datetime import datetime

from sparelane.calendar import SYDNEY
from sparelane.failure import printable as printable


def sydney_time(at: datetime | None) -> str:
    return f"{at.astimezone(SYDNEY):%a %Y-%m-%d %H:%M:%S %Z}" if at else "-"


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    """Never wraps or cuts a cell, so that an id can be copied or searched for."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(value: object) -> None:
    """In ASCII, which is as safe on a terminal as in a pipe."""
    print(json.dumps(value, indent=2, default=datetime.isoformat))
