"""Counts what became of a file's rows."""

from typing import Final

import msgspec

from sparelane.files.records import Record, Skipped
from sparelane.files.table import Rejected
from sparelane.importing.api import Json
from sparelane.importing.spool import Repeat

# Keeps memory flat when every row is bad.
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

    def breakdown(self) -> list[tuple[int, str]]:
        """How many of the accepted rows each remark applies to."""
        remarks = (
            (self.created, "created"),
            (self.amended, "amended"),
            (self.unchanged, "unchanged"),
            (self.drafts, "held as drafts: not charged until released"),
            (self.uncovered, "that no mandate covers: not charged until one does"),
            (self.overdue, "overdue: not charged until retried, or amended with a later due date"),
            (self.unchecked, "not yet checked against a mandate"),
        )
        return [(number, what) for number, what in remarks if number]
