"""Counts what became of a file's rows, and says so."""

from typing import Final

import msgspec

from sparelane.money import dollars
from sparelane_cli.files.records import Record, Skipped
from sparelane_cli.files.table import Rejected
from sparelane_cli.importing.spool import Repeat
from sparelane_cli.progress import count, say
from sparelane_cli.rest import Json
from sparelane_cli.text import printable

# Keeps memory flat when every row is bad. Standard error gets them all.
NOTES_KEPT_MAX: Final = 1000


class Note(msgspec.Struct):
    row: int
    reason: str


class Imported(msgspec.Struct):
    """Every row is accepted, repeated, skipped or rejected."""

    dry_run: bool = False
    accepted: int = 0
    accepted_cents: int = 0
    # Of those accepted, as far as the API tells.
    created: int = 0
    amended: int = 0
    unchanged: int = 0
    drafts: int = 0
    uncovered: int = 0
    overdue: int = 0
    # Accepted while the mandates could not be read. The service checks them later.
    unchecked: int = 0
    repeated: int = 0
    skipped: int = 0
    skipped_cents: int = 0
    skips: list[Note] = []
    rejected: int = 0
    rejections: list[Note] = []
    rejects_file: str | None = None

    def accept(self, record: Record, result: Json) -> None:
        self.accepted += 1
        self.accepted_cents += record.body.get("amount_cents", 0)
        change = result.get("change")
        self.created += change == "CREATED"
        self.amended += change == "AMENDED"
        self.unchanged += change == "UNCHANGED"
        match result.get("bill"):
            case {"state": "DRAFT"}:
                self.drafts += 1
            case {"reason": "MANDATE_CHECK_PENDING"}:
                self.unchecked += 1
            case {"state": "RECEIVED"}:
                self.uncovered += 1
            case {"reason": "OVERDUE"}:
                self.overdue += 1

    def leave_out(self, line: Rejected | Skipped | Repeat) -> None:
        tell(line)
        if isinstance(line, Repeat):
            self.repeated += 1
            return
        if isinstance(line, Skipped):
            self.skipped += 1
            self.skipped_cents += line.cents
        else:
            self.rejected += 1
        notes = self.skips if isinstance(line, Skipped) else self.rejections
        if len(notes) < NOTES_KEPT_MAX:
            notes.append(Note(line.row, line.reason))


def tell(line: Rejected | Skipped | Repeat) -> None:
    say(f"Row {line.row}: {line.reason}")


def describe(imported: Imported) -> str:
    verb = "Dry run: nothing was stored. Would accept" if imported.dry_run else "Accepted"
    money = f", for {dollars(imported.accepted_cents)}" if imported.accepted_cents else ""
    lines = [f"{verb} {count(imported.accepted, 'row')}{money}."]
    for number, what in (
        (imported.created, "created"),
        (imported.amended, "amended"),
        (imported.unchanged, "unchanged"),
        (imported.drafts, "held as drafts: not charged until released"),
        (imported.uncovered, "that no mandate covers: not charged until one does"),
        (imported.overdue, "overdue: not charged until retried, or amended with a later due date"),
        (imported.unchecked, "not yet checked against a mandate"),
    ):
        if number:
            lines.append(f"  {number:,} {what}")
    if imported.repeated:
        lines.append(f"Left out {count(imported.repeated, 'repeated row')}.")
    if imported.skipped:
        rows = count(imported.skipped, "zero or credit row")
        lines.append(
            f"Left out {rows}, for {dollars(imported.skipped_cents)}. "
            "Such a row is never charged, and an earlier bill of its id still stands."
        )
    if imported.rejected and imported.rejects_file:
        where = printable(imported.rejects_file)
        lines.append(f"Correct {count(imported.rejected, 'row')} in {where}, and import that file.")
    return "\n".join(lines)
