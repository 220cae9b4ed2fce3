"""Opens one case for a profile whose queued lines nobody puts into a file."""

from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.provider.aba.file import Direction, Line
from sparelane.provider.aba.store import IS_QUEUED, LINES, first_lines
from sparelane.rows import replace
from sparelane.runtime.database import Tx

_CASE: Final = "BANK_FILE_NOT_ISSUED"


async def note_overdue(direction: Direction, tx: Tx, due: list[Line]) -> None:
    await LINES.update(tx, [replace(line, overdue_at=None) for line in due])
    for provider in sorted({line.provider for line in due}):
        name = f"{provider}/{direction}s"
        detail = f"Some {direction}s have waited two banking days for a file of {provider}."
        tx.raise_case(_CASE, name, Event(subject_id=name), detail, 0)


async def clear_if_caught_up(tx: Tx, provider: str, direction: Direction) -> None:
    """The oldest line is the first to be overdue."""
    oldest = await first_lines(tx, 1, IS_QUEUED, LINES.c.provider == provider, lock=False)
    if not oldest or oldest[0].overdue_at:
        name = f"{provider}/{direction}s"
        tx.clear_case(_CASE, name, Event(subject_id=name))
