"""Reads each provider's settlement report every morning, and takes each line to its owner."""

import asyncio
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from sparelane.calendar import DAY, SYDNEY, at_hour
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import to_message
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import Report, Reporting
from sparelane.provider.evidence import is_accounted_for
from sparelane.provider.relay import tell_owners
from sparelane.provider.remittance import item_of, remittance_of
from sparelane.reconciler.v1 import reconciler_pb2 as pb
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime import reads
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane_reconciler.policy import REPORT_HOUR
from sparelane_reconciler.store import LINES, READERS, ReportLine, ReportReader

_RETRY: Final = timedelta(hours=1)
# Of failed reads, an hour apart, after which a person is told.
_FAILURES_MAX: Final = 24


class Page(NamedTuple):
    reader: ReportReader
    # Or why it could not be read.
    report: Report | str
    verdicts: list[str]


def _next_morning(now: datetime) -> datetime:
    today = now.astimezone(SYDNEY).date()
    times = (at_hour(day, REPORT_HOUR, SYDNEY) for day in (today, today + DAY))
    return next(at for at in times if at > now)


async def start_reading(providers: Iterable[str], tx: Tx) -> None:
    readers = [ReportReader(provider=name, read_at=_next_morning(tx.now)) for name in providers]
    await READERS.insert(tx, readers, on_conflict="DO NOTHING")


async def read_pages(
    adapters: Mapping[str, Reporting], client: Client, readers: list[ReportReader]
) -> list[Page]:
    """The owners know a line that comes again, so a crash before `store_pages` does no harm."""

    async def read(reader: ReportReader) -> Page:
        if reader.provider not in adapters:
            return Page(reader, "Its profile is no longer in SPARELANE_PROVIDERS.", [])
        try:
            report = await adapters[reader.provider].read_report(reader.cursor)
        except Refusal as refusal:
            return Page(reader, refusal.detail, [])
        return Page(reader, report, await tell_owners(client, report.lines))

    return await asyncio.gather(*map(read, readers))


async def store_pages(tx: Tx, pages: list[Page]) -> None:
    loaded = await READERS.by_id(tx, (page.reader.provider for page in pages), lock=True)
    readers: list[ReportReader] = []
    lines: list[ReportLine] = []
    for reader, report, verdicts in pages:
        if loaded[reader.provider] != reader:
            continue  # Another replica has stored it.
        name, about = reader.provider, Event(subject_id=reader.provider)
        if isinstance(report, str):
            readers.append(replace(reader, read_at=tx.now + _RETRY, failures=reader.failures + 1))
            if reader.failures + 1 == _FAILURES_MAX:
                detail = f"Nothing at {name} settles while its report is unread. {report}"
                tx.raise_case("REPORT_UNREAD", name, about, detail, 0, provider=name)
            continue
        if reader.failures >= _FAILURES_MAX:
            tx.clear_case("REPORT_UNREAD", name, about)
        lines += (_take(tx, *each) for each in zip(report.lines, verdicts, strict=True))
        read_at = _next_morning(tx.now) if report.is_last else tx.now
        readers.append(ReportReader(provider=name, cursor=report.cursor, read_at=read_at))
    await LINES.insert(tx, lines)
    await READERS.update(tx, readers)


async def list_lines(tx: Tx, request: pb.ListReadLinesRequest) -> pb.ListReadLinesResponse:
    lines, cursor = await reads.page(tx, LINES, request)
    data = [to_message(pb.ReadLine, line) for line in lines]
    return pb.ListReadLinesResponse(data=data, next_cursor=cursor)


def _take(tx: Tx, seen: Observation, verdict: str) -> ReportLine:
    line = ReportLine(
        id=f"{seen.provider}/{seen.event_id}",
        kind=seen.kind,
        state=seen.state,
        payment_id=seen.payment_id,
        reference=seen.reference,
        amount_cents=seen.amount_cents,
        fee_cents=seen.fee_cents,
        currency=seen.currency,
        verdict=verdict,
        read_at=tx.now,
    )
    if seen.kind == "sweep":
        _follow_bounce(tx, seen)
    if seen.payout_reference and not is_accounted_for(seen, verdict):
        _tell_of_remittance(tx, seen, line)
    elif not is_accounted_for(seen, verdict):
        about, cents = Event(subject_id=line.id), seen.net_cents
        told = pb.ReportLine(
            id=line.id,
            provider_reference=line.reference,
            amount_cents=cents,
            fee_cents=seen.fee_cents,
        )
        tx.emit("report.swept" if seen.kind == "sweep" else "report.line_unmatched", told, about)
        if seen.kind != "sweep":
            what = line.kind or seen.code
            detail = f"The provider's report has {what} {line.reference!r}, which fits no payment."
            tx.raise_case("UNMATCHED_MONEY", line.id, about, detail, cents, provider=seen.provider)
    return line


def _follow_bounce(tx: Tx, seen: Observation) -> None:
    name = f"{seen.provider}/{seen.reference}"
    about = Event(merchant_id=seen.merchant_id, subject_id=name)
    if seen.state == "returned":
        detail = f"The bank has sent {seen.provider}'s payout {seen.reference!r} back to it."
        tx.raise_case("PAYOUT_BOUNCED", name, about, detail, seen.amount_cents)
    else:
        tx.clear_case("PAYOUT_BOUNCED", name, about)


def _tell_of_remittance(tx: Tx, seen: Observation, line: ReportLine) -> None:
    """The money is the merchant's own, so what fits no payment is listed, and not in suspense."""
    item = item_of(seen, None)
    about = Event(merchant_id=seen.merchant_id, subject_id=item.payout_id)
    if item.gross_cents or item.fee_cents:
        tx.emit("remittance.itemised", item, about)
    if seen.kind == "sweep":
        tx.emit("remittance.reported", remittance_of(seen), about)
    else:
        detail = f"A payout has {seen.code} {line.reference!r}, which fits no payment."
        tx.raise_case("UNMATCHED_PAYOUT_ITEM", line.id, about, detail, seen.net_cents)
