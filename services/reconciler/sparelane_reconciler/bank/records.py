"""What is kept of statements, and of what they should show. Money into the bank is positive."""

from datetime import date, datetime
from typing import Literal

from sparelane.rows import Row


class Account(Row):
    id: str
    # Each format writes the number in its own way.
    numbers: tuple[str, ...] = ()
    # What its statements reach, once their lines are matched.
    first_day: date | None = None
    last_day: date | None = None


class Statement(Row):
    id: str
    uploaded_by: str
    created_at: datetime
    account: str
    new_account: bool
    override_reason: str
    state: Literal["UPLOADING", "READING", "MATCHING", "IMPORTED", "REFUSED"] = "UPLOADING"
    code: str = ""
    detail: str = ""
    size_bytes: int = 0
    digest: str = ""
    format: str = ""
    accounts: tuple[str, ...] = ()
    # An account, and its first and last day. A notification vouches for none.
    periods: tuple[tuple[str, date, date], ...] = ()
    control_totals_agree: bool | None = None
    entries: int = 0
    new_lines: int = 0
    matched: int = 0
    suggested: int = 0
    unmatched: int = 0
    # The timer for its next step, and the last line that has been matched.
    work_at: datetime | None
    last_line: str = ""


class Part(Row):
    """Some bytes of a file, until it has been read."""

    statement_id: str
    start: int
    content: bytes


# One payment within a line: the key of its reference, its cents, and any return code.
Detail = tuple[str, int, str]


class Line(Row):
    id: str
    statement_id: str
    line_number: int
    account: str
    booking_date: date
    amount_cents: int
    bank_reference: str = ""
    reference: str = ""
    text: str = ""
    return_code: str = ""
    # Those that are not matched.
    details: tuple[Detail, ...] = ()
    # What tells it from its like within its own format, and what kind of thing that is.
    mark: str = ""
    mark_kind: str = ""

    state: Literal["NEW", "MATCHED", "SUGGESTED", "UNMATCHED", "EXPLAINED"] = "NEW"
    expected_ids: tuple[str, ...] = ()
    suggested_id: str = ""
    rest_cents: int
    cause: str = ""
    # The ledger has the rest in `bank`, against this account.
    booked_to: str = ""
    postings: int = 0
    # While there is a rest: by which a late arrival finds it.
    clues: tuple[str, ...] = ()
    decided_by: str = ""
    reason: str = ""


class Expected(Row):
    id: str
    # A file shows as one line, or else its lines show each by itself.
    kind: str
    amount_cents: int
    reference: str
    clue: str
    other_clue: str = ""
    day: date
    provider: str = ""
    file_id: str = ""
    due_day: date | None = None
    # Whether the ledger's `bank` counts it. A file's line is also booked with its file.
    is_booked: bool = True
    state: Literal["OPEN", "SUGGESTED", "MATCHED"] = "OPEN"
    line_id: str = ""
    is_overdue: bool = False
    # Of a file: whether any line has shown by itself, and those that did with the right amount.
    is_itemised: bool = False
    itemised_cents: int = 0
    report_lines: int = 0
    gross_cents: int = 0
    fee_cents: int = 0
