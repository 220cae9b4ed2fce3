"""Reads each provider's settlement report every morning, and takes each line to its owner."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Final, NamedTuple

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import optional_instant, to_message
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
from sparelane_reconciler import strays
from sparelane_reconciler.bank.clues import clue_of
from sparelane_reconciler.bank.expecting import day_of, due_day, expect
from sparelane_reconciler.bank.records import Expected
from sparelane_reconciler.policy import next_morning
from sparelane_reconciler.report_checks import check_sweep
from sparelane_reconciler.store import LINES, READERS, STRAYS, ReportLine, ReportReader, Stray

_RETRY: Final = timedelta(hours=1)
# Of failed reads, an hour apart, after which a person is told.
_FAILURES_MAX: Final = 24
# What is read is stored once it comes to this many.
_LINES_MAX: Final = 5000


class Page(NamedTuple):
    reader: ReportReader
    # Or why it could not be read.
    report: Report | str
    verdicts: list[str]


async def start_reading(providers: Iterable[str], tx: Tx) -> None:
    readers = [ReportReader(provider=name, read_at=next_morning(tx.now)) for name in providers]
    await READERS.insert(tx, readers, on_conflict="DO NOTHING")


async def read_pages(
    adapters: Mapping[str, Reporting], client: Client, readers: list[ReportReader]
) -> list[Page]:
    """The owners know a line that comes again, so a crash before `store_pages` does no harm."""

    async def read(reader: ReportReader) -> Page:
        if reader.provider not in adapters:
            return Page(reader, "Its profile is no longer in SPARELANE_PROVIDERS.", [])
        adapter = adapters[reader.provider]
        try:
            report = await adapter.read_report(reader.cursor)
        except Refusal as refusal:
            return Page(reader, refusal.detail, [])
        return Page(reader, *await _tell_and_read_on(adapter, client, report))

    return await asyncio.gather(*map(read, readers))


async def _tell_and_read_on(
    adapter: Reporting, client: Client, part: Report
) -> tuple[Report, list[str]]:
    """The owners hear each part while the next is read. Gives all the parts as one."""
    lines: list[Observation] = []
    verdicts: list[str] = []

    async def following() -> Report | None:
        # A failure is met again, and counted, once these lines are stored.
        with suppress(Refusal):
            if part.lines and not part.is_last and len(lines) < _LINES_MAX:
                return await adapter.read_report(part.cursor)
        return None

    while True:
        lines += part.lines
        reading = asyncio.create_task(following())
        try:
            verdicts += await tell_owners(client, part.lines)
            after = await reading
        finally:
            reading.cancel()
        if after is None:
            return part._replace(lines=lines), verdicts
        part = after


async def store_pages(tx: Tx, pages: list[Page]) -> None:
    loaded = await READERS.by_id(tx, (page.reader.provider for page in pages), lock=True)
    readers: list[ReportReader] = []
    taken = _Taken(tx)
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
        for seen, verdict in zip(report.lines, verdicts, strict=True):
            reader = taken.take(reader, seen, verdict)
        read_at = next_morning(tx.now) if report.is_last else tx.now
        readers.append(replace(reader, cursor=report.cursor, read_at=read_at, failures=0))
    await LINES.insert(tx, taken.lines)
    await expect(tx, taken.sweeps)
    await strays.suspend(tx, taken.strays)
    await READERS.update(tx, readers)


async def list_lines(tx: Tx, request: pb.ListReadLinesRequest) -> pb.ListReadLinesResponse:
    lines, cursor = await reads.page(tx, LINES, request)
    found = await STRAYS.by_id(tx, (line.id for line in lines if line.verdict != "apply"))
    data = [to_message(pb.ReadLine, line) for line in lines]
    for each in data:
        if stray := found.get(each.id):
            each.is_stray, each.is_explained = True, stray.account != "suspense"
    return pb.ListReadLinesResponse(data=data, next_cursor=cursor)


class _Taken:
    """What some pages' lines lead to."""

    def __init__(self, tx: Tx) -> None:
        self.lines: list[ReportLine] = []
        self.strays: list[Stray] = []
        self.sweeps: list[Expected] = []
        self._tx = tx

    def take(self, reader: ReportReader, seen: Observation, verdict: str) -> ReportReader:
        tx = self._tx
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
        self.lines.append(line)
        if seen.kind == "sweep":
            _follow_bounce(tx, seen)
        if seen.payout_reference:
            if not is_accounted_for(seen, verdict):
                _tell_of_remittance(tx, seen, line)
            return reader
        if seen.kind == "sweep":
            return self._sweep(reader, seen, line.id)
        if not is_accounted_for(seen, verdict):
            self.strays.append(strays.stray_of(line.id, seen, verdict, now=tx.now))
        return replace(
            reader,
            lines=reader.lines + 1,
            gross_cents=reader.gross_cents + seen.net_cents + seen.fee_cents,
            fee_cents=reader.fee_cents + seen.fee_cents,
        )

    def _sweep(self, reader: ReportReader, seen: Observation, line_id: str) -> ReportReader:
        tx, net, fee = self._tx, seen.net_cents, seen.fee_cents
        told = pb.ReportLine(
            id=line_id, provider_reference=seen.reference, amount_cents=net, fee_cents=fee
        )
        tx.emit("report.swept", told, Event(subject_id=line_id))
        day = day_of(optional_instant(seen, "effective_at") or tx.now)
        item = Expected(
            id=line_id,
            kind="sweep",
            amount_cents=-net - fee,
            reference=seen.bank_reference or seen.reference,
            clue=clue_of(seen.reference),
            other_clue=clue_of(seen.bank_reference),
            day=day,
            due_day=due_day(day),
            provider=seen.provider,
        )
        # One that comes back has no lines behind it.
        if net < 0:
            check_sweep(tx, line_id, seen, reader)
            item = replace(
                item,
                report_lines=reader.lines,
                gross_cents=reader.gross_cents,
                fee_cents=reader.fee_cents,
            )
            reader = replace(reader, lines=0, gross_cents=0, fee_cents=0)
        if item.amount_cents:
            self.sweeps.append(item)
        return reader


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
