"""Stores what a provider says, by any road, together with its consequences."""

from collections.abc import Sequence
from functools import cache
from typing import Generic, NamedTuple

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import to_message
from sparelane.payments.v1.payments_pb2 import Fee, Observation
from sparelane.provider import breaker, corrections, marks
from sparelane.provider.chain import link_of
from sparelane.provider.desk import Desk, Owner
from sparelane.provider.evidence import Finding, is_accounted_for, next_call, weigh
from sparelane.provider.payment import ABANDONED, RESTORED, Action, P, unresolved
from sparelane.provider.remittance import item_of
from sparelane.provider.store import STRAYS, Stray
from sparelane.runtime.database import Tx
from sparelane.runtime.sql import Statement, among
from sparelane.runtime.tables import Table, constant


class Heard(NamedTuple):
    seen: Observation
    # The call that it answers, and the doubt that stood when that call began.
    after: Action | None = None
    checking: str = ""


@cache
def _finding(table: Table[P]) -> Statement:
    reference = table.c.provider_reference
    # The last condition is that of a partial index, so that PostgreSQL can use it.
    is_named = among(table.c.id) | among(reference, "references") & (reference != constant(""))
    return Statement(sa.select(table.c.id, table.c.subject_id).where(is_named))


async def observe(tx: Tx, owner: Owner[P], batch: Sequence[Heard]) -> list[str]:
    """Gives a verdict for each. An event that comes again gets the verdict that it got first."""
    references = {heard.seen.reference for heard in batch} - {""}
    strays = await STRAYS.having(tx, "reference", references, lock=True)
    ids = {heard.seen.payment_id for heard in batch}
    known = await _finding(owner.table).rows(tx.db, values=ids, references=references)

    async with owner.desk(tx, (subject_id for _, subject_id in known)) as desk:
        hearing = _Hearing(desk, await desk.read_chains(each for each, _ in known))
        verdicts = [hearing.hear(heard) for heard in batch]
        matched = hearing.match_again([*strays, *hearing.strays])
    await corrections.overtake(tx, hearing.contradicted, was="APPLIED", becomes="CONTRADICTED")
    await STRAYS.insert(tx, hearing.strays, on_conflict="DO NOTHING")
    await STRAYS.delete(tx, matched)
    return verdicts


class _Hearing(Generic[P]):
    """Folds observations over a desk, so that each sees what the one before it did."""

    def __init__(self, desk: Desk[P], first_verdicts: dict[tuple[str, str, str], str]) -> None:
        # The payments whose outcome the provider has spoken against.
        self.contradicted: set[str] = set()
        self.strays: list[Stray] = []
        self._desk = desk
        self._tx = desk.tx
        self._first_verdicts = first_verdicts
        self._holders = {
            (p.provider, p.provider_reference): p.id
            for p in desk.payments.values()
            if p.provider_reference
        }

    def hear(self, heard: Heard) -> str:
        seen, desk = heard.seen, self._desk
        before = desk.payments.get(
            seen.payment_id or self._holders.get((seen.provider, seen.reference), "")
        )
        if before is None:
            self._keep_stray(seen)
            return "unmatched"
        event = (before.id, seen.event_id, seen.digest)
        if (seen.source, seen.state) == ("statement", "succeeded"):
            # The line itself may be read again, and must not pass for a second settlement.
            restored = (before.id, RESTORED, "")
            event = restored if restored in self._first_verdicts else event
        self._count(seen, before.provider, is_repeat=event in self._first_verdicts)
        if first_verdict := self._first_verdicts.get(event):
            desk.links.append(link_of(seen, "duplicate", before, before, now=self._tx.now))
            self._trace(seen, "duplicate", before, before)
            return first_verdict

        holder = self._holders.get((before.provider, seen.reference))
        found = weigh(
            before, seen, reference_holder=holder, checking=heard.checking, now=self._tx.now
        )
        for moved in found.moves:
            desk.move(moved)
        desk.put(payment := self._follow_cases(seen, found))
        self._trace(seen, found.verdict, before, payment)
        if payment.provider_reference:
            self._holders[payment.provider, payment.provider_reference] = payment.id
        if seen.event_id:
            self._first_verdicts[event] = found.verdict
        if action := next_call(payment, seen, found.verdict, heard.after, now=self._tx.now):
            turned_away = payment.status == "CREATED" and seen.state != "prepared"
            desk.request(
                payment, action, self._tx.now + breaker.FIRST_WAIT if turned_away else None
            )
        if seen.state == "disputed" and found.verdict in ("apply", "noted"):
            desk.disputes.append((payment.id, seen))
        self._pass_on_fee(seen, found.verdict, payment)
        if seen.payout_reference and is_accounted_for(seen, found.verdict):
            self._tx.emit("remittance.itemised", item_of(seen, payment), payment)
        known = {
            "checking": heard.checking,
            "reference_holder": holder if holder != before.id else None,
        }
        desk.links.append(link_of(seen, found.verdict, before, payment, now=self._tx.now, **known))
        return found.verdict

    def _trace(self, seen: Observation, verdict: str, before: P, after: P) -> None:
        if (reason := unresolved(after)) in ("UNKNOWN", "DOUBTED") and reason != unresolved(before):
            self._tx.report(reason, after.id, after)
        facts = {"payment_id": after.id, "state": seen.state, "verdict": verdict}
        self._tx.trace.record(f"observe {seen.source}", after, (), **facts)

    def _count(self, seen: Observation, provider: str, *, is_repeat: bool) -> None:
        if seen.source == "provider_webhook":
            self._tx.count("webhooks", provider, "duplicate" if is_repeat else "first")
        elif seen.state in ("no_answer", "unavailable") and not seen.throttled:
            cause = "own" if seen.code == ABANDONED else "provider"
            self._tx.count("failed_calls", provider, cause)

    def _pass_on_fee(self, seen: Observation, verdict: str, payment: P) -> None:
        """The fee for taking a charge is told with its settlement. Any other comes by itself."""
        settles_charge = (payment.kind, seen.state) == ("charge", "succeeded")
        is_fee = seen.source == "statement" and seen.fee_cents and not settles_charge
        if is_fee and is_accounted_for(seen, verdict):
            line_id = f"{payment.provider}/{seen.event_id}"
            fee = to_message(
                Fee, payment, id=line_id, payment_id=payment.id, amount_cents=seen.fee_cents
            )
            self._tx.emit("fee.charged", fee, payment)

    def match_again(self, strays: Sequence[Stray]) -> list[str]:
        """Hears the strays whose reference is now a payment's, and gives their ids."""
        matched = []
        for stray in strays:
            seen = Observation.FromString(stray.observation)
            if not seen.payment_id and (seen.provider, seen.reference) in self._holders:
                self.hear(Heard(seen))
                self._tx.clear_case("UNMATCHED_EVENT", stray.id, Event(subject_id=stray.id))
                matched.append(stray.id)
        return matched

    def _keep_stray(self, seen: Observation) -> None:
        # The reconciler keeps a report's unmatched lines itself.
        if seen.source == "provider_webhook":
            stray_id = f"{seen.provider}/{seen.reference}/{seen.event_id}"
            observation = seen.SerializeToString()
            self.strays.append(
                Stray(id=stray_id, reference=seen.reference, observation=observation)
            )
            detail = (
                f"A webhook says {seen.state} of {seen.reference!r}, which is no known payment."
            )
            about = Event(subject_id=stray_id)
            cents, provider = seen.amount_cents, seen.provider
            self._tx.raise_case(
                "UNMATCHED_EVENT", stray_id, about, detail, cents, provider=provider
            )

    def _follow_cases(self, seen: Observation, found: Finding[P]) -> P:
        tx, payment = self._tx, found.payment
        if kind := found.case:
            cents = payment.amount_cents
            tx.raise_case(kind, payment.id, payment, found.detail, cents, cause=found.field)
            payment = marks.note_case(payment, kind, seen.source)
            if kind in (marks.LATE, marks.CONFLICT):
                self.contradicted.add(payment.id)
        for kind in marks.agreed(payment, seen, found.verdict):
            tx.clear_case(kind, payment.id, payment)
            payment = marks.unmark(payment, kind)
        return payment
