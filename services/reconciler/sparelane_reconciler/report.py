"""Reads the provider's settlement report each morning, and takes each line to its owner."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from sparelane.calendar import DAY, SYDNEY, at_hour
from sparelane.core.v1.core_pb2 import Event
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import Adapter, Report
from sparelane.provider.connect import tell_owners
from sparelane.provider.payment import Kind
from sparelane.reconciler.v1.reconciler_pb2 import UnmatchedLine
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import log
from sparelane_reconciler.policy import REPORT_HOUR
from sparelane_reconciler.store import LINES, READERS, ReportLine, ReportReader

_RETRY: Final = timedelta(hours=1)
# Whether a line's amount adds to the balance at the provider or takes from it.
_SIGNS: Final[Mapping[tuple[Kind, str], int]] = {
    ("charge", "succeeded"): 1,
    ("charge", "returned"): -1,
    ("charge", "charged_back"): -1,
    ("payout", "succeeded"): -1,
    ("payout", "returned"): 1,
}


class Page(NamedTuple):
    reader: ReportReader
    # None if the provider could not be reached.
    report: Report | None
    verdicts: list[str]


def _next_morning(now: datetime) -> datetime:
    today = now.astimezone(SYDNEY).date()
    times = (at_hour(day, REPORT_HOUR, SYDNEY) for day in (today, today + DAY))
    return next(at for at in times if at > now)


async def start_reading(provider: str, tx: Tx) -> None:
    reader = ReportReader(provider=provider, cursor="", read_at=_next_morning(tx.now))
    await READERS.insert(tx, [reader], on_conflict="DO NOTHING")


async def read_page(adapter: Adapter, client: Client, readers: list[ReportReader]) -> Page:
    """The owners know a line that comes again, so a crash before `store_page` does no harm."""
    (reader,) = readers
    try:
        report = await adapter.read_report(reader.cursor)
    except Refusal as refusal:
        log.warning("%s", refusal.detail)
        return Page(reader, None, [])
    return Page(reader, report, await tell_owners(client, report.lines))


async def store_page(tx: Tx, page: Page) -> None:
    reader, report, verdicts = page
    if await READERS.by_id(tx, [reader.provider], lock=True) != {reader.provider: reader}:
        return  # Another replica has stored it.
    if report is None:
        await READERS.update(tx, [replace(reader, read_at=tx.now + _RETRY)])
        return
    lines = [
        _line(kind, seen, verdict, now=tx.now)
        for (kind, seen), verdict in zip(report.lines, verdicts, strict=True)
    ]
    await LINES.insert(tx, lines)
    for (kind, _), line in zip(report.lines, lines, strict=True):
        sign = _SIGNS.get((kind, line.state), 0)
        # A reversal may be known already from its webhook. A settlement can be news only once.
        fitting = ("apply",) if line.state == "succeeded" else ("apply", "duplicate")
        if not sign or line.verdict not in fitting:
            _send_to_suspense(tx, line, sign * line.amount_cents - line.fee_cents)
    read_at = _next_morning(tx.now) if report.is_last else tx.now
    await READERS.update(tx, [replace(reader, cursor=report.cursor, read_at=read_at)])


def _line(kind: Kind, seen: Observation, verdict: str, *, now: datetime) -> ReportLine:
    return ReportLine(
        id=f"{seen.provider}/{seen.event_id}",
        kind=kind,
        state=seen.state,
        payment_id=seen.payment_id,
        reference=seen.reference,
        amount_cents=seen.amount_cents,
        fee_cents=seen.fee_cents,
        currency=seen.currency,
        verdict=verdict,
        read_at=now,
    )


def _send_to_suspense(tx: Tx, line: ReportLine, cents: int) -> None:
    about = Event(subject_id=line.id)
    unmatched = UnmatchedLine(id=line.id, provider_reference=line.reference, amount_cents=cents)
    tx.emit("report.line_unmatched", unmatched, about)
    detail = f"The provider's report has {line.kind} {line.reference!r}, which fits no payment."
    tx.raise_case("UNMATCHED_MONEY", line.id, about, detail, cents)
