"""Turns each lease into an attempt or an answer, and acts on recalls.

One replica at a time runs this, which is what reserves ceilings and cards' retries safely.
"""

from collections import Counter
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.bills.v1.bills_pb2 import Lease, Recall
from sparelane.calendar import at_hour
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, instant
from sparelane.provider.desk import Desk
from sparelane.provider.payment import LIVE
from sparelane.provider.profiles import Providers
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.restore import RESTORES
from sparelane_attempts import decisions, forgotten, policy, store
from sparelane_attempts.agents.book import Book, budgets_of
from sparelane_attempts.attempt import Attempt, Grant, attempt_id, backup_cents, collected_cents
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.policy import OBJECTIONS, Decision, Facts
from sparelane_attempts.store import DECISIONS, DecisionRecord
from sparelane_attempts.views import attempt_message


async def take_leases(providers: Providers, tx: Tx, events: list[Event]) -> None:
    """The attempt, its key and the call to the provider commit together."""
    issued = [(e.merchant_id, data_of(e, Lease)) for e in events if e.type == "lease.issued"]
    leases = [lease for _, lease in issued]
    async with CHARGES.desk(tx, (event.subject_id for event in events)) as desk:
        # Only a restore brings a lease before the last has been answered. It may have been charged
        # already, so no answer is safe until the look-up has come: it is parked.
        is_early = any(a.status in LIVE for lease in leases for a in desk.of(lease.bill_id))
        if is_early and await RESTORES.select(tx):
            raise AssertionError("a lease follows an attempt whose outcome a restore has lost")
        facts = await decisions.load_facts(tx, (lease.mandate_id for lease in leases), cards=True)
        capped = (lease for lease in leases if facts[lease.mandate_id].mandate.max_monthly_cents)
        since = {lease.mandate_id: _month(tx.now, lease)[0] for lease in capped}
        async with budgets_of(tx, (lease.proposal_id for lease in leases)) as book:
            spent_cents = await store.spent_cents(tx, since)
            charged = await forgotten.charged_already(tx, issued)
            taker = _Taker(desk, book, providers, spent_cents, charged)
            for event in events:
                if event.type == "lease.issued":
                    lease = data_of(event, Lease)
                    taker.take(lease, facts[lease.mandate_id], event)
                else:
                    _recall(desk, data_of(event, Recall))
        await DECISIONS.insert(tx, taker.records)


def _recall(desk: Desk[Attempt], recall: Recall) -> None:
    for attempt in desk.of(recall.bill_id):
        desk.put(attempt := replace(attempt, owed_cents=recall.owed_cents))
        if attempt.status in LIVE:
            desk.recall(attempt, "RECALLED")


class _Taker:
    """Each lease sees what the ones before it reserved."""

    def __init__(
        self,
        desk: Desk[Attempt],
        book: Book,
        providers: Providers,
        spent_cents: Counter[str],
        charged_already: set[str],
    ) -> None:
        self.records: list[DecisionRecord] = []
        self._desk = desk
        self._book = book
        self._now = desk.tx.now
        self._providers = providers
        self._spent_cents = spent_cents
        self._charged_already = charged_already

    def take(self, lease: Lease, facts: Facts, event: Event) -> None:
        earlier = self._desk.of(lease.bill_id)
        if proposal := self._book.proposals.get(lease.proposal_id):
            facts = facts._replace(only=proposal.methods)
        opens_at, grant = _grant(lease, facts)
        decision = self._decide(lease, grant, facts, earlier, opens_at)
        self.records.append(
            decisions.record(decision, "lease", lease, facts, earlier, now=self._now)
        )
        if decision.action == "CHARGE":
            self._create(lease, grant, facts, decision, event)
            return
        if proposal and proposal.stage == "AUTHORIZED":
            self._book.move(proposal, "void", decision.reason)
        objection = OBJECTIONS.get(decision.reason)
        answer = Answer(
            bill_id=lease.bill_id,
            lease_number=lease.number,
            kind=objection.answer if objection else "WITHDRAWN" if decision.retry_at else "FAILED",
            reason=decision.reason,
            retry_at=decision.retry_at,
            collected_cents=collected_cents(earlier),
            backup_cents=backup_cents(earlier),
        )
        self._desk.tx.emit("lease.answered", answer, event)

    def _decide(
        self,
        lease: Lease,
        grant: Grant,
        facts: Facts,
        earlier: list[Attempt],
        opens_at: datetime | None,
    ) -> Decision:
        if lease.bill_id in self._charged_already:
            return policy.decide_objection(grant, "CHARGED_BEFORE_RESTORE", now=self._now)
        ended = self._book.object_to_charge(lease.proposal_id, at=self._now)
        if objection := ended or policy.object_to_lease(grant, facts, earlier, now=self._now):
            return policy.decide_objection(grant, objection, now=self._now)
        if opens_at and self._now < opens_at:
            return policy.put_off(grant, "BEFORE_MANDATE_WINDOW", opens_at)
        ceiling = facts.mandate.max_monthly_cents
        if ceiling and self._spent_cents[lease.mandate_id] + lease.amount_cents > ceiling:
            return policy.put_off(grant, "ABOVE_MONTHLY_LIMIT", _month(self._now, lease)[1])
        return policy.choose_method(grant, facts, earlier, now=self._now)

    def _create(
        self, lease: Lease, grant: Grant, facts: Facts, decision: Decision, event: Event
    ) -> None:
        method = decision.method
        if method is None or facts.mandate.merchant_id != event.merchant_id:
            raise AssertionError(f"lease {lease.number} of {lease.bill_id} has no method to charge")
        card = facts.mandate.card(method)
        card_tries = facts.cards.tries.get(card) if method.rail == "card" else None
        if card_tries:
            card_tries.append(self._now)
        self._spent_cents[lease.mandate_id] += lease.amount_cents
        capped = facts.mandate.max_monthly_cents
        attempt = Attempt(
            id=attempt_id(lease.bill_id, lease.number),
            merchant_id=event.merchant_id,
            subject_id=lease.bill_id,
            payer_id=facts.mandate.customer_id,
            kind="charge",
            provider=method.provider,
            settles_to=self._providers.settles_to(method.provider),
            rail=method.rail,
            destination=method.token,
            amount_cents=lease.amount_cents,
            currency=lease.currency,
            traceparent=event.traceparent,
            created_at=self._now,
            external_id=lease.external_id,
            lease_number=lease.number,
            mandate_id=lease.mandate_id,
            mandate_version=facts.mandate.version,
            method=facts.mandate.masked(method),
            payer_present=lease.payer_present,
            proposal_id=lease.proposal_id,
            purpose=decision.reason,
            policy_version=facts.policy.version,
            owed_cents=lease.owed_cents,
            period_ends_at=_month(self._now, lease)[1] if capped else None,
            counts_against_card=bool(card_tries),
            fingerprint=facts.mandate.saved_as(method).fingerprint,
            **grant._asdict(),
        )
        if attempt.id in self._desk.payments:
            raise AssertionError(f"lease {lease.number} of {lease.bill_id} has come twice")
        self._desk.put(attempt)
        self._desk.send(attempt, self._providers.by_name.get(method.provider))
        self._desk.tx.emit("attempt.created", attempt_message(attempt), attempt)


def _grant(lease: Lease, facts: Facts) -> tuple[datetime | None, Grant]:
    """When the mandate's window opens, if one applies, and what the lease allows."""
    window = facts.mandate.window(date.fromisoformat(lease.due_date), ZoneInfo(lease.time_zone))
    opens_at, ends_at = (None, None) if lease.pay_now else window
    return opens_at, Grant(
        round=lease.round,
        pay_now=lease.pay_now,
        cover_cents=lease.cover_cents,
        collected_before_cents=lease.collected_cents,
        expires_at=instant(lease.expires_at),
        window_ends_at=ends_at,
    )


def _month(now: datetime, lease: Lease) -> tuple[datetime, datetime]:
    """Its start and its end, in the merchant's time zone."""
    zone = ZoneInfo(lease.time_zone)
    first = now.astimezone(zone).date().replace(day=1)
    return at_hour(first, 0, zone), at_hour((first + timedelta(days=31)).replace(day=1), 0, zone)
