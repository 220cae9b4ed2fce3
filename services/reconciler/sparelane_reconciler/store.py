"""The tables."""

from datetime import datetime
from typing import Final

from sparelane.rows import Row
from sparelane.runtime.tables import Table
from sparelane_reconciler.case import Case, Incident


class Watch(Row):
    """A payment that has to be looked up until it is resolved."""

    payment_id: str
    kind: str
    reason: str
    provider: str
    amount_cents: int
    merchant_id: str
    subject_id: str
    traceparent: str
    checks: int
    check_at: datetime
    # The event's data, for when it has taken too long.
    told: bytes


class Note(Row):
    id: str
    case_id: str
    about_id: str
    kind: str
    person: str
    operator: bool
    agent: bool = False
    created_at: datetime
    text: str = ""
    reference: str = ""
    digest: str = ""
    outcome: str = ""


class Chapter(Row):
    """The events of a few subjects that came in one batch. Together they compress well."""

    id: int = 0
    subject_ids: tuple[str, ...]
    service: str
    # Of the last of them.
    sequence: int
    events: bytes


class ReportReader(Row):
    provider: str
    cursor: str = ""
    read_at: datetime
    failures: int = 0
    # Since the last sweep.
    lines: int = 0
    gross_cents: int = 0
    fee_cents: int = 0


class ReportLine(Row):
    id: str
    kind: str
    state: str
    payment_id: str
    reference: str
    amount_cents: int
    fee_cents: int
    currency: str
    verdict: str
    read_at: datetime


class Stray(Row):
    """A report's line that fits no payment."""

    id: str
    # The profile, a slash, and the provider's reference.
    reference: str
    amount_cents: int
    observation: bytes
    verdict: str
    # Where its money is booked. Empty once another line has undone it.
    account: str = "suspense"
    postings: int = 0
    retry_at: datetime | None


class Awaited(Row):
    """A payout or refund that the provider's report has yet to show."""

    id: str
    kind: str
    provider: str
    amount_cents: int
    merchant_id: str
    subject_id: str
    traceparent: str
    # Empty once it has a case.
    due_at: datetime | None


WATCHES: Final = Table("watches", Watch, key=["payment_id"])
CASES: Final = Table("cases", Case)
INCIDENTS: Final = Table("incidents", Incident)
NOTES: Final = Table("case_notes", Note)
CHAPTERS: Final = Table("timeline", Chapter, serial=True)
READERS: Final = Table("report_readers", ReportReader, key=["provider"])
LINES: Final = Table("report_lines", ReportLine)
STRAYS: Final = Table("stray_lines", Stray)
AWAITED: Final = Table("awaited", Awaited)
