"""Payments that one transaction has locked, and what it has done to them so far."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from functools import cache
from typing import Final, Generic, NamedTuple

import sqlalchemy as sa

from sparelane.messages import to_message
from sparelane.payments.v1.payments_pb2 import Observation, Watch
from sparelane.provider import chain, corrections, marks
from sparelane.provider.adapter import Adapter
from sparelane.provider.payment import ABANDONED, LIVE, Action, Move, P, unresolved
from sparelane.provider.store import CALLS, EVIDENCE, Call, lane_of, tell_missing
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.sql import Statement, among
from sparelane.runtime.tables import Table

_LINKS: Final = Statement(
    EVIDENCE.query(among(EVIDENCE.c.payment_id)).with_only_columns(
        *EVIDENCE.c["payment_id", "id", "hash", "event_id", "digest", "verdict"]
    )
)


@cache
def _locking(table: Table[P]) -> Statement:
    rows = table.query(among(table.c.subject_id)).with_only_columns(table.c.id).with_for_update()
    return Statement(sa.select(sa.func.count()).select_from(rows.subquery()))


class Desk(Generic[P]):
    def __init__(self, tx: Tx, payments: Iterable[P]) -> None:
        self.tx = tx
        # The earliest that what is sent from here can move money. A file's date puts it later.
        self.effective_at = tx.now
        self.payments: dict[str, P] = {}
        self.moves: list[Move[P]] = []
        self.calls: list[Call] = []
        # What was said of disputes, each with its charge's id.
        self.disputes: list[tuple[str, Observation]] = []
        # New evidence, and the ends of those chains that have been read.
        self.links: list[chain.Evidence] = []
        self.heads: dict[str, chain.Head] = {}
        self._ids: defaultdict[str, list[str]] = defaultdict(list)
        for payment in payments:
            self.put(payment)

    def of(self, subject_id: str) -> list[P]:
        """All the payments for one piece of money, oldest first."""
        return [self.payments[each] for each in self._ids[subject_id]]

    def put(self, payment: P) -> None:
        if payment.id not in self.payments:
            self._ids[payment.subject_id].append(payment.id)
        self.payments[payment.id] = payment

    def move(self, payment: P) -> None:
        """Like `put`, and the owner draws the consequences."""
        self.moves.append(Move(self.payments[payment.id], payment))
        self.put(payment)

    def withdraw(self, payment: P, reason: str) -> None:
        if payment.status != "CREATED":
            raise AssertionError(f"{payment.id} may have reached the provider")
        self.move(withdrawn := replace(payment, status="FAILED", code=reason))
        self._record("withdrawn", reason, payment, withdrawn)

    def recall(self, payment: P, reason: str) -> None:
        """Withdraws a live payment that is not sent, or asks the provider to cancel one that is."""
        self.put(payment := replace(payment, recalled=True))
        if payment.status == "CREATED":
            self.withdraw(payment, reason)
        else:
            self._record("recalled", reason, payment, payment)
            self.request(payment, "cancel")

    def _record(self, state: str, reason: str, before: P, after: P) -> None:
        done = Observation(state=state, source=chain.OWN, code=reason)
        self.links.append(chain.link_of(done, "apply", before, after, now=self.tx.now))

    async def read_chains(self, ids: Iterable[str]) -> dict[tuple[str, str, str], str]:
        """Finds their heads, and gives the verdict that each event got when it first came."""
        verdicts: dict[tuple[str, str, str], str] = {}
        # A payment with no anchor has no evidence, so a first answer needs no query.
        if wanted := {each for each in ids if self.payments[each].anchor} - self.heads.keys():
            rows = await _LINKS.rows(self.tx.db, values=wanted)
            for payment_id, place, link_hash, event_id, digest, verdict in rows:
                self.heads[payment_id] = chain.Head(place, link_hash)
                if event_id:
                    verdicts.setdefault((payment_id, event_id, digest), verdict)
        return verdicts

    async def append_links(self) -> None:
        await self.read_chains(link.payment_id for link in self.links)
        sealed = []
        for link in self.links:
            payment = self.payments[link.payment_id]
            sealed.append(last := chain.seal(link, self.heads.get(payment.id, chain.Head())))
            self.heads[payment.id] = chain.Head(last.id, last.hash)
            # Most payments get a webhook that only repeats. It should not rewrite their rows.
            if link.verdict != "duplicate" or not payment.anchor:
                self.put(replace(payment, anchor=last.hash))
        await EVIDENCE.insert(self.tx, sealed)

    def send(self, payment: P, adapter: Adapter | None) -> None:
        """With no adapter, as when a profile has been removed, the call waits for its return."""
        if adapter is None and payment.kind != "charge":
            # No mandate would have foretold a refund.
            tell_missing(self.tx, "payouts", payment.provider, f"{payment.id} is waiting.")
        self.request(payment, "prepare" if adapter and payment.kind in adapter.prepares else "send")

    def request(self, payment: P, action: Action, at: datetime | None = None) -> None:
        """The dispatcher makes the call after this transaction commits."""
        self.tx.woken.add(lane := lane_of(payment.provider, action))
        self.calls.append(
            Call(
                payment_id=payment.id,
                subject_id=payment.subject_id,
                merchant_id=payment.merchant_id,
                action=action,
                lane=lane,
                due_at=at or self.tx.now,
            )
        )


class Owner(NamedTuple, Generic[P]):
    """A service's part in the provider call."""

    table: Table[P]
    # Why each of these payments must not be sent now, by id. It is asked just before each send.
    objections: Callable[[Desk[P], Sequence[P]], Awaitable[Mapping[str, str]]]
    # Draws the consequences of the desk's moves.
    moved: Callable[[Desk[P]], Awaitable[None]]
    # Money that goes out rests on all of a merchant's events, and a charge only on its bill's.
    pays_out: bool = False

    @asynccontextmanager
    async def desk(self, tx: Tx, subject_ids: Iterable[str]) -> AsyncIterator[Desk[P]]:
        """Locks all the payments of those subjects, and writes what is done to them."""
        if subjects := set(subject_ids):
            await _locking(self.table).rows(tx.db, values=subjects)
        # Read afresh: the last holder of a subject's locks may have added a payment to it.
        desk = Desk(tx, await self.table.having(tx, "subject_id", subjects))
        loaded = dict(desk.payments)
        yield desk
        await self.moved(desk)
        await _follow_marks(desk, loaded)
        await desk.append_links()
        abandoned = {link.payment_id for link in desk.links if link.code == ABANDONED}
        for payment_id, before in loaded.items():
            self._tell_reconciler(tx, before, desk.payments[payment_id], abandoned)
        await self.table.save(tx, desk.payments, loaded=loaded)
        await CALLS.insert(tx, desk.calls)

    def _tell_reconciler(self, tx: Tx, before: P, after: P, abandoned: set[str]) -> None:
        if (reason := unresolved(after)) != unresolved(before):
            event = "payment.unresolved" if reason else "payment.resolved"
        elif before.status != after.status and before.status not in LIVE:
            event = "payment.changed"
        else:
            return
        is_ours = reason == "UNKNOWN" and after.id in abandoned
        watch = to_message(Watch, after, payment_id=after.id, reason=reason, abandoned=is_ours)
        tx.emit(event, watch, after)


async def _follow_marks(desk: Desk[P], loaded: Mapping[str, P]) -> None:
    overtaken = []
    for payment in [each for each in desk.payments.values() if each.marks]:
        kinds = dict(payment.marks)
        if marks.LATE in kinds and payment.is_counted:
            desk.put(payment := marks.unmark(payment, marks.LATE))
            desk.tx.clear_case(marks.LATE, payment.id, payment)
        if marks.NEEDS_APPROVAL in kinds and payment.status != loaded[payment.id].status:
            desk.put(marks.unmark(payment, marks.NEEDS_APPROVAL))
            overtaken.append(payment.id)
    await corrections.overtake(desk.tx, overtaken, was="WAITING", becomes="VOID")
