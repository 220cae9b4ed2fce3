"""Turns each lease into an attempt or an answer, and acts on recalls.

One replica at a time runs this, which is what reserves ceilings and cards' retries safely.
"""

from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.bills.v1.bills_pb2 import Lease, Recall
from sparelane.calendar import at_hour
from sparelane.core.v1.core_pb2 import Event
from sparelane.ids import related_id
from sparelane.messages import data_of, instant
from sparelane.provider.desk import Desk
from sparelane.provider.payment import LIVE
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane_attempts import decisions, policy, store
from sparelane_attempts.attempt import Attempt, collected_cents
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.policy import OBJECTIONS, POLICY, Decision, Facts
from sparelane_attempts.store import DECISIONS, DecisionRecord
from sparelane_attempts.views import attempt_message


async def take_leases(provider: str, tx: Tx, events: list[Event]) -> None:
    """The attempt, its key and the call to the provider commit together."""
    mandate_ids = [data_of(e, Lease).mandate_id for e in events if e.type == "lease.issued"]
    async with CHARGES.desk(tx, (event.subject_id for event in events)) as desk:
        facts, card_tries = await decisions.load_facts(tx, mandate_ids, cards=True)
        capped = [each for each in facts if facts[each].mandate.max_monthly_cents]
        taker = _Taker(desk, provider, card_tries, await store.spent_by_month(tx, capped))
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
        provider: str,
        card_tries: dict[str, list[datetime]],
        spent_cents: Counter[tuple[str, datetime]],
    ) -> None:
        self.records: list[DecisionRecord] = []
        self._desk = desk
        self._now = desk.tx.now
        self._provider = provider
        self._card_tries = card_tries
        self._spent_cents = spent_cents

    def take(self, lease: Lease, facts: Facts, event: Event) -> None:
        earlier = self._desk.of(lease.bill_id)
        month_ends_at = _month_end(self._now, lease) if facts.mandate.max_monthly_cents else None
        decision = self._decide(lease, facts, earlier, month_ends_at)
        self.records.append(
            decisions.record(decision, "lease", lease, facts, earlier, now=self._now)
        )
        if decision.action == "CHARGE":
            self._create(lease, facts, decision, month_ends_at, event)
            return
        objection = OBJECTIONS.get(decision.reason)
        answer = Answer(
            bill_id=lease.bill_id,
            lease_number=lease.number,
            kind=objection.answer if objection else "WITHDRAWN" if decision.retry_at else "FAILED",
            reason=decision.reason,
            retry_at=decision.retry_at,
            collected_cents=collected_cents(earlier),
        )
        self._desk.tx.emit("lease.answered", answer, event)

    def _decide(
        self, lease: Lease, facts: Facts, earlier: list[Attempt], month_ends_at: datetime | None
    ) -> Decision:
        objection = policy.object_to_lease(
            facts,
            earlier,
            amount_cents=lease.amount_cents,
            collected_before_cents=lease.collected_cents,
            expires_at=instant(lease.expires_at),
            now=self._now,
        )
        if objection:
            return policy.decide_objection(objection, now=self._now)
        if month_ends_at and (ceiling := facts.mandate.max_monthly_cents):
            spent = self._spent_cents[lease.mandate_id, month_ends_at]
            if spent + lease.amount_cents > ceiling:
                return Decision("WAIT", "ABOVE_MONTHLY_LIMIT", month_ends_at)
        return policy.choose_method(POLICY, facts, earlier, now=self._now)

    def _create(
        self,
        lease: Lease,
        facts: Facts,
        decision: Decision,
        month_ends_at: datetime | None,
        event: Event,
    ) -> None:
        method = decision.method
        if method is None or facts.mandate.merchant_id != event.merchant_id:
            raise AssertionError(f"lease {lease.number} of {lease.bill_id} has no method to charge")
        card_tries = self._card_tries.get(method.token) if method.rail == "card" else None
        if card_tries:
            card_tries.append(self._now)
        if month_ends_at:
            self._spent_cents[lease.mandate_id, month_ends_at] += lease.amount_cents
        attempt = Attempt(
            # Derived, so that one lease can never make two keys.
            id=f"{related_id('att', lease.bill_id)}_{lease.number:04}",
            merchant_id=event.merchant_id,
            subject_id=lease.bill_id,
            payer_id=facts.mandate.customer_id,
            provider=self._provider,
            rail=method.rail,
            destination=method.token,
            amount_cents=lease.amount_cents,
            currency=lease.currency,
            traceparent=event.traceparent,
            created_at=self._now,
            external_id=lease.external_id,
            lease_number=lease.number,
            mandate_id=lease.mandate_id,
            purpose=decision.reason,
            policy_version=POLICY.version,
            collected_before_cents=lease.collected_cents,
            expires_at=instant(lease.expires_at),
            owed_cents=lease.owed_cents,
            period_ends_at=month_ends_at,
            counts_against_card=bool(card_tries),
        )
        if attempt.id in self._desk.payments:
            raise AssertionError(f"lease {lease.number} of {lease.bill_id} has come twice")
        self._desk.put(attempt)
        self._desk.request(attempt, "send")
        self._desk.tx.emit("attempt.created", attempt_message(attempt), attempt)


def _month_end(now: datetime, lease: Lease) -> datetime:
    zone = ZoneInfo(lease.time_zone)
    in_next_month = now.astimezone(zone).date().replace(day=28) + timedelta(days=4)
    return at_hour(in_next_month.replace(day=1), 0, zone)
