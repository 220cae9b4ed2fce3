"""Delivers notices: claim a batch, send with no transaction open, and record each try."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Final
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from sparelane.attempts.v1.agents_pb2 import Approval, FindApprovalsRequest, FindApprovalsResponse
from sparelane.bills.v1.bills_pb2 import GetAddresseesRequest, GetAddresseesResponse
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.ids import related_id
from sparelane.rows import replace
from sparelane.runtime import logs
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import log, wait
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.service import Service
from sparelane.runtime.session import is_abandoned
from sparelane.runtime.sql import Statement
from sparelane.runtime.timers import Due, sleep_seconds
from sparelane_notifier.mail import Person, is_address
from sparelane_notifier.mail_server import Mail, MailServer, MailSettings
from sparelane_notifier.notices import NOTICES, QUEUE, TRIES
from sparelane_notifier.notices_rules import (
    NoticeRecord,
    Queued,
    Result,
    after_try,
    why_superseded,
)
from sparelane_notifier.notices_text import Addressee, address_mail, write_notice

# Bounds what a crash can send twice, and how long another merchant waits for its turn.
MAILS_MAX: Final = 100

_OLDEST_CLAIM: Final = sa.select(sa.func.min(QUEUE.c.was_due_at)).scalar_subquery()
_RIVAL_CHECK_SECONDS: Final = 1.0
_NO_ADDRESS: Final = Result("NO_ADDRESS")


def send_notices(service: Service, gateway: Consumer) -> None:
    """`gateway` keeps the service's copy of merchants' settings."""
    sender = Sender(service, gateway, MailServer(MailSettings()))
    service.history += [NOTICES, TRIES]
    service.loops[sender.due.name] = sender.run
    # A claimed notice counts as due, so the service is not at rest while mail is on its way.
    service.next_due |= {sender.due.name: sender.due.earliest, "notices_claimed": _OLDEST_CLAIM}
    service.on_drain.append(sender.drain)


class Sender:
    """One batch at a time on each replica."""

    def __init__(self, service: Service, gateway: Consumer, server: MailServer) -> None:
        self.due = Due(QUEUE, "send_at")
        self._times = Statement(sa.select(self.due.earliest, _OLDEST_CLAIM))
        self._service = service
        self._transact = service.database.transact
        self._gateway = gateway
        self._server = server
        self._limit = MAILS_MAX
        self._working = asyncio.Lock()
        # Outlasts a failure of the database, so that what has been sent is not sent again.
        self._unrecorded: list[tuple[Queued, Result]] = []

    async def run(self) -> None:
        with self._service.session.listen(self.due.name) as woken:
            while True:
                # Without its session, this replica's claims would count as abandoned.
                await self._service.session.connected.wait()
                woken.clear()
                async with self._working:
                    seconds = await self._step()
                if seconds and not await wait(woken, seconds) and seconds > _RIVAL_CHECK_SECONDS:
                    await self._server.close()

    async def drain(self) -> None:
        """Finishes the batch in hand and claims no more, so that a stop repeats no mail."""
        await self._working.acquire()
        await self._server.close()

    async def _step(self) -> float:
        """Does one batch, or says how long there is nothing to do."""
        seconds = 0.0
        await self._record()
        async with self.due.isolating(self._service.database):
            claimed, now, seconds = await self._transact(self._claim)
            if claimed:
                results = await self._deliver(claimed, now)
                self._unrecorded = [(q, results[q.id]) for q in claimed if q.id in results]
        await self._record()
        return seconds

    async def _claim(self, tx: Tx) -> tuple[list[Queued], datetime, float]:
        next_at, any_claimed = await self._times.row(tx.db)
        if any_claimed and await self._release_abandoned(tx):
            next_at = tx.now
        due = await self.due.draw(tx, self._limit) if next_at and next_at <= tx.now else []
        if not due:
            seconds = sleep_seconds(self._service.database, now=tx.now, next_at=next_at)
            return [], tx.now, min(seconds, _RIVAL_CHECK_SECONDS) if any_claimed else seconds
        mine = partial(replace, send_at=None, claimed_by=self._service.session.replica)
        claimed = [mine(each, was_due_at=each.send_at) for each in due]
        await QUEUE.update(tx, claimed, were=due)
        return claimed, tx.now, 0

    async def _release_abandoned(self, tx: Tx) -> bool:
        """Puts back what a dead replica had claimed, and what this one left of its last batch."""
        c = QUEUE.c
        abandoned = is_abandoned(c.claimed_by, self._service.session.replica, in_hand=sa.false())
        query = sa.select(QUEUE.sql).where(c.was_due_at.is_not(None), abandoned)
        rows = await QUEUE.fetch(tx, query.with_for_update(skip_locked=True, key_share=True))
        free = partial(replace, claimed_by=None, was_due_at=None)
        await QUEUE.update(tx, [free(each, send_at=each.was_due_at) for each in rows])
        return bool(rows)

    async def _deliver(self, claimed: list[Queued], now: datetime) -> dict[str, Result]:
        """Notices beyond the first MAILS_MAX with an address get no result."""
        request = GetAddresseesRequest(bill_ids={each.subject_id for each in claimed})
        found = (await self._service.client.call(request, GetAddresseesResponse)).addressees
        addressees = {key: each for key, each in found.items() if each.customer.email}
        results = {each.id: _NO_ADDRESS for each in claimed if each.subject_id not in addressees}
        # Notices that need no mail cost little, so batches grow to take in more of them.
        self._limit = MAILS_MAX + len(results)
        addressed = [each for each in claimed if each.id not in results][:MAILS_MAX]
        if not addressed:
            return results

        notices, merchants = await self._transact(partial(_load, addressed))
        if any(each.merchant_id not in merchants for each in addressed):
            # A merchant's first notice can arrive before the event that announces the merchant.
            await self._gateway.catch_up()
            notices, merchants = await self._transact(partial(_load, addressed))
        approvals = await self._approvals(notices[each.subject_id][each.id] for each in addressed)
        mails = []
        for each in addressed:
            of_bill, addressee = notices[each.subject_id], addressees[each.subject_id]
            try:
                made = self._compose(
                    each.id,
                    of_bill,
                    addressee,
                    merchants[each.merchant_id],
                    approvals.get(each.id),
                    now,
                )
            except Exception:
                log.exception("notice %s cannot be written", each.id, extra=logs.about(each))
                made = Result("RETRYING", "INTERNAL_ERROR")
            if isinstance(made, Mail):
                mails.append(made)
            else:
                results[each.id] = made
        return results | await self._server.send(mails, now=now)

    async def _approvals(self, notices: Iterable[NoticeRecord]) -> dict[str, Approval]:
        """By notice. No event or table holds the link that approves a proposal."""
        if not (bill_ids := [each.bill_id for each in notices if each.kind == "APPROVAL_NEEDED"]):
            return {}
        request = FindApprovalsRequest(bill_ids=bill_ids)
        found = await self._service.client.call(request, FindApprovalsResponse)
        return {related_id("ntc", each.proposal.id): each for each in found.approvals}

    def _compose(
        self,
        notice_id: str,
        of_bill: dict[str, NoticeRecord],
        addressee: Addressee,
        merchant: MerchantSettings,
        approval: Approval | None,
        now: datetime,
    ) -> Mail | Result:
        notice, customer = of_bill[notice_id], addressee.customer
        local = now.astimezone(ZoneInfo(merchant.time_zone))
        if reason := why_superseded(
            notice,
            of_bill.values(),
            addressee.bill,
            today=local.date(),
            is_awaited=approval is not None,
        ):
            return Result("SUPERSEDED", reason)
        if not is_address(customer.email):
            return Result("FAILED", "BAD_ADDRESS")
        return address_mail(
            write_notice(notice, addressee, merchant, approval),
            merchant,
            sender=self._server.sender,
            to=Person(customer.name, customer.email),
            key=notice.id,
            at=local,
        )

    async def _record(self) -> None:
        if self._unrecorded:
            await self._transact(partial(_store, self._unrecorded))
            self._unrecorded = []


async def _load(
    queued: list[Queued], tx: Tx
) -> tuple[dict[str, dict[str, NoticeRecord]], dict[str, MerchantSettings]]:
    """Each bill's notices by id, and the merchants."""
    notices: defaultdict[str, dict[str, NoticeRecord]] = defaultdict(dict)
    bill_ids = {each.subject_id for each in queued}
    for notice in await NOTICES.having(tx, "bill_id", bill_ids):
        notices[notice.bill_id][notice.id] = notice
    return notices, await settings_of(tx, (each.merchant_id for each in queued))


async def _store(results: list[tuple[Queued, Result]], tx: Tx) -> None:
    made = [after_try(queued, result, now=tx.now) for queued, result in results]
    await TRIES.insert(tx, [each for each, _ in made])
    await QUEUE.update(tx, [again for _, again in made if again])
    await QUEUE.delete(tx, [each.notice_id for each, again in made if not again])
