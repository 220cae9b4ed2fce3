"""The life of a bank file and of its lines."""

import base64
import hashlib
import re
from collections.abc import Mapping
from datetime import date, datetime, time
from typing import ClassVar, Final, Literal, NamedTuple

from sparelane.calendar import SYDNEY, Calendar, at_hour
from sparelane.rows import Row

Direction = Literal["debit", "credit"]
State = Literal["PREPARING", "EMPTY", "ISSUED", "LODGED", "CONFIRMED", "CANCELLED"]
Trigger = Literal["lodge", "confirm", "cancel", "refuse"]
# WITHDRAWN never reached a file. CANCELLED did, and can still be confirmed.
LineState = Literal["QUEUED", "WITHDRAWN", "FILED", "CANCELLED", "CONFIRMED", "RETURNED"]


class Line(Row):
    id: int = 0
    reference: str
    payment_id: str
    subject_id: str
    merchant_id: str
    provider: str
    amount_cents: int
    queued_at: datetime
    state: LineState = "QUEUED"
    # The timer for a case, while it is queued.
    overdue_at: datetime | None = None
    file_id: str = ""
    return_code: str = ""


class BankFile(Row):
    id: str
    provider: str
    processing_date: date
    # Both are the profile's, when the file was made.
    cut_off_at: datetime
    return_days: int
    issued_by: str
    created_at: datetime
    state: State = "PREPARING"
    # Without a balancing record.
    line_count: int = 0
    total_cents: int = 0
    withdrawn_count: int = 0
    is_full: bool = False

    lodged_by: str = ""
    lodged_at: datetime | None = None
    confirmed_by: str = ""
    confirmed_at: datetime | None = None
    cancelled_by: str = ""
    cancelled_at: datetime | None = None
    # Who made the last move, and on what evidence.
    note: str = ""
    eligible_at: datetime | None = None
    # Someone's word that the bank has refused it, which waits for a second person's.
    refusal_by: str = ""
    refusal_hands: tuple[str, ...] = ()
    refusal_evidence: str = ""
    # Cancelled files that have reached the bank, and whose payments this one may make again.
    repeats: tuple[str, ...] = ()

    # The timer that brings its lines up to date, a batch at a time, and the last one done.
    work_at: datetime | None
    last_line: int = 0
    # The timer for a case.
    overdue_at: datetime | None = None

    # As the subject of events, it is no one merchant's.
    merchant_id: ClassVar[str] = ""
    traceparent: ClassVar[str] = ""

    @property
    def subject_id(self) -> str:
        return self.id

    @property
    def is_busy(self) -> bool:
        return self.work_at is not None

    @property
    def is_revived(self) -> bool:
        """It was lodged though cancelled, and its payments may have been queued again."""
        unsettled = self.state == "LODGED" or (self.state == "CONFIRMED" and self.is_busy)
        return self.cancelled_at is not None and unsettled


# An absent pair is refused.
MOVES: Final[Mapping[tuple[State, Trigger], State]] = {
    ("ISSUED", "lodge"): "LODGED",
    ("ISSUED", "confirm"): "CONFIRMED",
    ("LODGED", "confirm"): "CONFIRMED",
    ("ISSUED", "cancel"): "CANCELLED",
    # The bank has refused the whole file.
    ("ISSUED", "refuse"): "CANCELLED",
    ("LODGED", "refuse"): "CANCELLED",
    # A copy was uploaded all the same. The books must follow the money.
    ("CANCELLED", "lodge"): "LODGED",
    ("CANCELLED", "confirm"): "CONFIRMED",
}

# By a file's state: the lines that are behind it, and what they become.
FOLLOWERS: Final[Mapping[State, tuple[tuple[LineState, ...], LineState]]] = {
    "LODGED": (("CANCELLED",), "FILED"),
    "CONFIRMED": (("FILED", "CANCELLED"), "CONFIRMED"),
    "CANCELLED": (("FILED",), "CANCELLED"),
}

# What a line says of its payment.
SAYS: Final[Mapping[LineState, str]] = {
    "QUEUED": "pending",
    "FILED": "pending",
    "WITHDRAWN": "cancelled",
    "CANCELLED": "cancelled",
    "CONFIRMED": "succeeded",
    "RETURNED": "declined",
}

# In the place of a person, where the bank's statement has made a move.
STATEMENT: Final = "The bank's statement"
# The code of a return that a statement shows with no reason.
UNSTATED: Final = "0"
RETURN_REASONS: Final[Mapping[str, str]] = {
    "1": "invalid_bsb",
    "2": "payment_stopped",
    "3": "account_closed",
    "4": "customer_deceased",
    "5": "no_account",
    "6": "refer_to_customer",
    "8": "invalid_user_id",
    "9": "technically_invalid",
}


class Lateness(NamedTuple):
    case: str
    banking_days: int
    detail: str


# By state. The days count from the day on which the bank was to process it.
LATE: Final[Mapping[State, Lateness]] = {
    "ISSUED": Lateness("BANK_FILE_NOT_LODGED", 0, "is not recorded as lodged. Lodge or cancel it."),
    "LODGED": Lateness("BANK_FILE_UNCONFIRMED", 3, "is not confirmed. Check the bank's statement."),
}

ID_KINDS: Final[Mapping[Direction, str]] = {"debit": "dbf", "credit": "crf"}
_LETTERS: Final[Mapping[Direction, str]] = {"debit": "D", "credit": "C"}
_MORNING_HOUR: Final = 9


def reference_of(payment_id: str, direction: Direction) -> str:
    """Derived, so that one payment can never have two, even after a restore from backup."""
    digest = base64.b32encode(hashlib.sha256(payment_id.encode()).digest()).decode()
    return _LETTERS[direction] + digest[:17]


def name_of(file_id: str) -> str:
    """The statement shows it beside the file's total."""
    return file_id[-12:].upper()


def direction_of(reference: str) -> Direction | None:
    """None if it is not one of ours."""
    ours = (d for d, letter in _LETTERS.items() if re.fullmatch(letter + "[A-Z2-7]{17}", reference))
    return next(ours, None)


def processing_date(calendar: Calendar, cut_off: time, *, now: datetime) -> date:
    local = now.astimezone(SYDNEY)
    in_time = calendar.is_banking_day(local.date()) and local.time() < cut_off
    return local.date() if in_time else calendar.add_banking_days(local.date(), 1)


def morning_after(calendar: Calendar, day: date, banking_days: int) -> datetime:
    """Once that many whole banking days have followed `day`."""
    return at_hour(calendar.add_banking_days(day, banking_days + 1), _MORNING_HOUR, SYDNEY)


def hold_ends_at(calendar: Calendar, file: BankFile) -> datetime:
    return morning_after(calendar, bank_day(calendar, file), file.return_days)


def bank_day(calendar: Calendar, file: BankFile) -> date:
    """A file that is lodged late is processed late."""
    cut_off, lodged_at = (
        file.cut_off_at.astimezone(SYDNEY).time(),
        file.lodged_at or file.created_at,
    )
    return max(file.processing_date, processing_date(calendar, cut_off, now=lodged_at))
