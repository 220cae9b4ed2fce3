"""Refunds and payouts. Stripe makes each in one step, so only a key stands against a second one.

Anything but a first send lists what there is before it makes anything. Nothing can cancel a request
that may still arrive, so the fence is a list that is empty once the key has expired.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Final

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.payment import Action, Payment
from sparelane.provider.stripe.client import Client, Fault, find, labels, read, under_way
from sparelane.provider.stripe.meanings import UNDONE, about, of_payout, of_refund
from sparelane.provider.stripe.objects import Money, Page, Payout, Refund, Transfer

Now = Callable[[], Awaitable[datetime]]

# Stripe keeps a key for 24 hours. The hour between outlasts the last request that is sent.
KEY_LIFETIME: Final = timedelta(hours=23)
_KEY_EXPIRY: Final = timedelta(hours=24)


class _Outgoing(ABC):
    def __init__(self, client: Client, now: Now) -> None:
        self._client = client
        self._now = now

    async def call(self, action: Action, payment: Payment) -> Observation:
        # A dispatcher may wake from a long pause with a first send that another has since made.
        is_first = action == "send" and payment.status == "SUBMITTED"
        if is_first and await self._age(payment) < KEY_LIFETIME:
            return await self._make(payment)
        with under_way():
            seen = await self._find(payment)
            if seen.state == "not_found" and action != "look_up":
                age = await self._age(payment)
                if age >= _KEY_EXPIRY:
                    return await self._give_up(payment)
                if action == "send" and age < KEY_LIFETIME:
                    seen = await self._make(payment)
        # Stripe says `failed` whether or not it had said `paid`.
        if seen.state in UNDONE and payment.status in ("SUCCEEDED", "RETURNED"):
            seen.state = "returned"
        return seen

    async def _age(self, payment: Payment) -> timedelta:
        return await self._now() - (payment.submitted_at or payment.created_at)

    @abstractmethod
    async def _make(self, payment: Payment) -> Observation: ...

    @abstractmethod
    async def _find(self, payment: Payment) -> Observation: ...

    async def _give_up(self, payment: Payment) -> Observation:
        return Observation(state="cancelled", code="never_made")


class Refunds(_Outgoing):
    async def _make(self, payment: Payment) -> Observation:
        request = self._client.v1.refunds.create_async(
            {
                "payment_intent": payment.charge_reference,
                "amount": payment.amount_cents,
                "metadata": labels(payment),
            },
            {"idempotency_key": payment.id},
        )
        return of_refund(await read(Refund, request))

    async def _find(self, payment: Payment) -> Observation:
        refunds, theirs = self._client.v1.refunds, {"payment_intent": payment.charge_reference}
        found = await find(Page[Refund], payment.id, lambda p: refunds.list_async(p | theirs))
        return of_refund(found) if found else Observation(state="not_found")


class Payouts(_Outgoing):
    """A transfer to the merchant's connected account, then a payout from there to its bank.

    A payout that fails leaves the money in the connected account. The ledger will offer that money
    to the next payout, so no failure is told until the transfer has been reversed.
    """

    async def _make(self, payment: Payment) -> Observation:
        # The key may hold an error, for a transfer that Stripe made all the same.
        made = None if payment.status == "SUBMITTED" else await self._transfer(payment)
        transfer = made or await self._make_transfer(payment)
        with under_way():
            return await self._pay_out(payment, transfer)

    async def _make_transfer(self, payment: Payment) -> Transfer:
        request = self._client.v1.transfers.create_async(
            {
                "amount": payment.amount_cents,
                "currency": payment.currency.lower(),
                "destination": payment.destination,
                "transfer_group": payment.id,
                "metadata": labels(payment),
            },
            {"idempotency_key": f"{payment.id}/transfer"},
        )
        return await read(Transfer, request)

    async def _pay_out(self, payment: Payment, transfer: Transfer) -> Observation:
        request = self._client.v1.payouts.create_async(
            {
                "amount": payment.amount_cents,
                "currency": payment.currency.lower(),
                "metadata": labels(payment),
            },
            {"idempotency_key": f"{payment.id}/payout", "stripe_account": payment.destination},
        )
        try:
            return await self._outcome(transfer, await read(Payout, request))
        except Fault as fault:
            # The refusal of a re-send says nothing of the sends before it.
            if fault.seen.state != "rejected" or payment.status != "SUBMITTED":
                raise
            await self._take_back(transfer)
            return fault.seen

    async def _find(self, payment: Payment) -> Observation:
        transfer = await self._transfer(payment)
        return await self.follow(transfer) if transfer else Observation(state="not_found")

    async def follow(self, transfer: Transfer) -> Observation:
        """What has become of a transfer's money."""
        payouts, since = self._client.v1.payouts, {"created": {"gte": transfer.created}}
        payout = await find(
            Page[Payout],
            transfer.payment_id,
            lambda p: payouts.list_async(p | since, {"stripe_account": transfer.destination}),
        )
        if payout:
            return await self._outcome(transfer, payout)
        states = {0: "not_found", transfer.amount: "cancelled"}
        state = states.get(transfer.amount_reversed, "unrecognised")
        seen = about("payout", transfer, state, "not_paid_out")
        # A payout's reference is the one that the merchant sees.
        seen.reference = ""
        return seen

    async def _give_up(self, payment: Payment) -> Observation:
        if transfer := await self._transfer(payment):
            await self._take_back(transfer)
        return await super()._give_up(payment)

    async def _transfer(self, payment: Payment) -> Transfer | None:
        transfers, its = self._client.v1.transfers, {"transfer_group": payment.id}
        return await find(Page[Transfer], payment.id, lambda p: transfers.list_async(p | its))

    async def _outcome(self, transfer: Transfer, payout: Payout) -> Observation:
        seen = of_payout(payout, transfer.destination or "")
        if seen.state in UNDONE:
            with under_way():
                await self._take_back(transfer)
        return seen

    async def _take_back(self, transfer: Transfer) -> None:
        """Stripe never reverses more than was transferred, so each try may have a new key."""
        if transfer.amount_reversed == transfer.amount:
            return
        transfers = self._client.v1.transfers
        request = transfers.reversals.create_async(
            transfer.id, {"metadata": transfer.metadata or {}}
        )
        try:
            await read(Money, request)
        except Fault:
            # Another call may have done it meanwhile.
            after = await read(Transfer, transfers.retrieve_async(transfer.id))
            if after.amount_reversed != after.amount:
                raise
