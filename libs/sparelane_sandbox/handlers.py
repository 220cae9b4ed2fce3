"""Carries out calls and timers: lock, decide, write."""

import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Final, Literal, NamedTuple, TypeVar

from sparelane.ids import new_id
from sparelane.runtime.batching import Batcher
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import wait
from sparelane.runtime.service import Service
from sparelane_sandbox import lifecycle, store, webhooks
from sparelane_sandbox.behaviours import DECLINES_ONCE, behaviour_of, charge_behaviour, token_name
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.decide import Call, Decision, Outcome, decide_call
from sparelane_sandbox.lifecycle import Change
from sparelane_sandbox.records import Kind, Order, Payment

T = TypeVar("T")

_ID_PREFIXES: Final = {"charge": "ch", "payout": "po"}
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
    def __init__(self, service: Service, panel: Panel, pages_url: str) -> None:
        self.pages_url = pages_url
        self._database = service.database
        self._session = service.session
        self._panel = panel
        self._calls: Batcher[Call, Decision] = Batcher(
            lambda calls: self._database.transact(partial(self._apply_calls, calls=calls))
        )

    async def call(
        self, kind: Kind, key: str, action: Order | Literal["look_up", "cancel"]
    ) -> Answer:
        """Whatever the call did is committed before it is answered."""
        reference = await self._borrow_reference(action) if kind == "charge" else ""
        present = isinstance(action, Order) and action.payer_present
        page = f"{self.pages_url}/{secrets.token_urlsafe(24)}" if present else ""
        call = Call(kind, key, action, new_id(_ID_PREFIXES[kind]), reference, page)
        outcome, change = await self._calls.submit(call)
        if outcome != "found" or change is None:
            return Answer(outcome, None)
        if isinstance(action, Order) and behaviour_of(change.payment).answer == "after_webhook":
            announced = partial(store.is_announced, payment=change.payment)
            await self._await_webhooks(announced, _WEBHOOK_WAIT_SECONDS)
        return Answer(outcome, change.payment)

    async def catch_up(self, tx: Tx, due: list[Payment]) -> None:
        changes = [lifecycle.catch_up(each, self._panel.controls, now=tx.now) for each in due]
        await store.PAYMENTS.update(tx, [change.payment for change in changes])
        await _publish(tx, changes)

    async def approve(self, page: str, tx: Tx) -> bool:
        """Whether the page's charge has been approved, now or before."""
        found = await store.PAYMENTS.lock(tx, store.has_page(page))
        changes = [lifecycle.approve(each, self._panel.controls, now=tx.now) for each in found]
        await store.PAYMENTS.update(tx, [change.payment for change in changes])
        await _publish(tx, changes)
        return any(change.payment.status == "succeeded" for change in changes)

    async def _apply_calls(self, tx: Tx, calls: list[Call]) -> list[Decision]:
        loaded = await store.PAYMENTS.by_id(tx, (call.scoped_key for call in calls), lock=True)
        payments = dict(loaded)
        orders = (call.action for call in calls if isinstance(call.action, Order))
        declined = await store.find_declined_once(
            tx, {order.merchant_id for order in orders if token_name(order.token) == DECLINES_ONCE}
        )
        decisions = []
        for call in calls:
            order = call.action
            decision = decide_call(
                call,
                payments.get(call.scoped_key),
                self._panel.controls,
                declined_once=isinstance(order, Order)
                and (order.merchant_id, order.token) in declined,
                now=tx.now,
            )
            decisions.append(decision)
            if decision.change:
                payment = payments[call.scoped_key] = decision.change.payment
                if payment.behaviour == DECLINES_ONCE:
                    declined.add((payment.merchant_id, payment.token))
        await store.PAYMENTS.save(tx, payments, loaded=loaded)
        await _publish(tx, [decision.change for decision in decisions if decision.change])
        return decisions

    async def _borrow_reference(self, order: Order | str) -> str:
        if isinstance(order, str):
            return ""
        if charge_behaviour(token_name(order.token)).misreports != "reference":
            return ""
        find = partial(store.find_announced_reference, order=order)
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


async def _publish(tx: Tx, changes: Sequence[Change]) -> None:
    await webhooks.enqueue(tx, [each for change in changes for each in change.announcements])
    await store.append_lines(tx, [line for change in changes for line in change.lines])
