"""Carries out calls and timers: lock, decide, write."""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Final, Literal, NamedTuple, TypeVar

from sparelane.runtime.batching import Batcher
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import wait
from sparelane.runtime.service import Service
from sparelane_sandbox import disputes, lifecycle, store, webhooks
from sparelane_sandbox.behaviours import (
    DECLINES_ONCE,
    Turn,
    behaviour_of,
    charge_behaviour,
    token_name,
)
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.decide import Call, Decision, Outcome, Refundable, decide_call
from sparelane_sandbox.records import OWN_WIRE, REFUNDING, Change, Dispute, Kind, Order, Payment
from sparelane_sandbox.wire import Wire

T = TypeVar("T")

# Borrowed when there is no earlier charge to borrow from.
_FALLBACK_REFERENCE: Final = "ch_reused"
# Both are real time, and short enough that the caller is still listening.
_LENDER_WAIT_SECONDS: Final = 2
_WEBHOOK_WAIT_SECONDS: Final = 5


class Answer(NamedTuple):
    outcome: Outcome
    # Given only when found.
    payment: Payment | None


class Provider:
    def __init__(
        self, service: Service, panel: Panel, wires: Mapping[str, Wire], pages_url: str
    ) -> None:
        self.pages_url = pages_url
        self._database = service.database
        self._session = service.session
        self._panel = panel
        self._wires = wires
        self._calls: Batcher[Call, Decision] = Batcher(
            lambda calls: self._database.transact(partial(self._apply_calls, calls=calls))
        )

    async def call(
        self,
        kind: Kind,
        key: str,
        action: Order | Literal["look_up", "cancel"],
        *,
        wire: str = OWN_WIRE,
        given_id: str = "",
    ) -> Answer:
        """Whatever the call did is committed before it is answered.

        `given_id` is for a wire that names a payment before it is made.
        """
        reference = await self._borrow_reference(action, wire) if kind == "charge" else ""
        present = isinstance(action, Order) and action.payer_present
        page = f"{self.pages_url}/{secrets.token_urlsafe(24)}" if present else ""
        new_id = self._wires[wire].new_id
        dispute_id = new_id("dispute") if kind == "charge" and _is_disputed(action) else ""
        call = Call(kind, key, action, given_id or new_id(kind), reference, page, dispute_id, wire)
        outcome, change = await self._calls.submit(call)
        if outcome != "found" or change is None:
            return Answer(outcome, None)
        if isinstance(action, Order) and behaviour_of(change.payment).answer == "after_webhook":
            announced = partial(store.is_announced, payment=change.payment)
            await self._await_webhooks(announced, _WEBHOOK_WAIT_SECONDS)
        return Answer(outcome, change.payment)

    async def catch_up(self, tx: Tx, due: list[Payment]) -> None:
        changes = [lifecycle.catch_up(each, self._panel.controls, now=tx.now) for each in due]
        await store.PAYMENTS.update(tx, [change.payment for change in changes], were=due)
        await self._publish(tx, changes)

    async def answer_dispute(
        self, dispute_id: str, reply: disputes.Reply, evidence: str = "", *, wire: str = OWN_WIRE
    ) -> tuple[Payment, Dispute] | None:
        """The charge and its dispute as that leaves them, if the wire has such a dispute."""

        async def answer(tx: Tx) -> tuple[Payment, Dispute] | None:
            for dispute in (await store.DISPUTES.by_id(tx, [dispute_id], lock=True)).values():
                charge = (await store.find_charges(tx, [dispute.charge_id]))[dispute.charge_id]
                if charge.provider == wire:
                    controls = self._panel.controls
                    change = disputes.answer(charge, dispute, reply, evidence, controls, now=tx.now)
                    if change.dispute != dispute:
                        await self._publish(tx, [change])
                    return charge, change.dispute or dispute
            return None

        return await self._database.transact(answer)

    async def decide_disputes(self, tx: Tx, due: list[Dispute]) -> None:
        charges = await store.find_charges(tx, [each.charge_id for each in due])
        changes = [disputes.decide(charges[d.charge_id], d, at=d.due_at or tx.now) for d in due]
        await self._publish(tx, changes)

    async def approve(self, page: str, tx: Tx) -> bool:
        """Whether the page's charge has been approved, now or before."""
        found = await store.PAYMENTS.lock(tx, store.has_page(page))
        changes = [lifecycle.approve(each, self._panel.controls, now=tx.now) for each in found]
        await store.PAYMENTS.update(tx, [change.payment for change in changes])
        await self._publish(tx, changes)
        return any(change.payment.status == "succeeded" for change in changes)

    async def _apply_calls(self, tx: Tx, calls: list[Call]) -> list[Decision]:
        loaded = await store.PAYMENTS.by_id(tx, (call.scoped_key for call in calls), lock=True)
        payments = dict(loaded)
        orders = [call.action for call in calls if isinstance(call.action, Order)]
        references = {order.charge_reference for order in orders} - {""}
        charges = await store.find_charges(tx, references, lock=True)
        refunded = await store.sum_refunded_cents(tx, references)
        declined = await store.find_declined_once(
            tx, {order.merchant_id for order in orders if token_name(order.token) == DECLINES_ONCE}
        )
        decisions = []
        for call in calls:
            order = call.action
            known, refundable = payments.get(call.scoped_key), None
            if call.kind == "refund" and isinstance(order, Order):
                charge = charges.get(order.charge_reference)
                if charge and charge.provider == call.provider:
                    refundable = Refundable(charge, refunded[charge.id])
            decision = decide_call(
                call,
                known,
                self._panel.controls,
                declined_once=isinstance(order, Order)
                and (order.merchant_id, order.token) in declined,
                refundable=refundable,
                now=tx.now,
            )
            decisions.append(decision)
            if decision.change:
                payment = payments[call.scoped_key] = decision.change.payment
                if payment.behaviour == DECLINES_ONCE:
                    declined.add((payment.merchant_id, payment.token))
                if refundable and not known and payment.status in REFUNDING:
                    refunded[payment.charge_reference] += payment.amount_cents
        await store.PAYMENTS.save(tx, payments, loaded=loaded)
        await self._publish(tx, [decision.change for decision in decisions if decision.change])
        return decisions

    async def _borrow_reference(self, order: Order | str, wire: str) -> str:
        if isinstance(order, str):
            return ""
        if charge_behaviour(token_name(order.token)).misreports != "reference":
            return ""
        find = partial(store.find_announced_reference, order=order, provider=wire)
        return await self._await_webhooks(find, _LENDER_WAIT_SECONDS) or _FALLBACK_REFERENCE

    async def _await_webhooks(self, find: Callable[[Tx], Awaitable[T]], seconds: float) -> T:
        """Tries `find` after each round of deliveries, until it succeeds or the time is up."""
        deadline = time.monotonic() + seconds
        with self._session.listen(webhooks.DELIVERED) as delivered:
            while not (found := await self._database.transact(find)):
                left_seconds = deadline - time.monotonic()
                if left_seconds <= 0 or not await wait(delivered, left_seconds):
                    break
        return found

    async def _publish(self, tx: Tx, changes: Sequence[Change]) -> None:
        await store.save_disputes(tx, [change.dispute for change in changes if change.dispute])
        announcements = [each for change in changes for each in change.announcements]
        await webhooks.enqueue(tx, self._wires, announcements)
        await store.append_lines(tx, [line for change in changes for line in change.lines])


def _is_disputed(order: Order | str) -> bool:
    turn = isinstance(order, Order) and charge_behaviour(token_name(order.token)).afterwards
    return isinstance(turn, Turn) and turn.status == "disputed"
