"""Refunds, transfers to connected accounts, and those accounts' payouts."""

from datetime import UTC, datetime
from typing import Annotated, Final, Literal

import sqlalchemy as sa
from msgspec import Meta, Struct, field

from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition, constant
from sparelane_sandbox.behaviours import NOT_REFUNDABLE, TOO_LARGE, behaviour_of, token_name
from sparelane_sandbox.records import Kind, Line, Order, Payment, Text
from sparelane_sandbox.store import PAYMENTS, append_lines
from sparelane_sandbox.stripe import shapes
from sparelane_sandbox.stripe.asking import (
    Amount,
    Asked,
    Json,
    Lost,
    Metadata,
    Paging,
    Params,
    Problem,
    broken,
    missing,
    order_of,
)
from sparelane_sandbox.stripe.lists import listing, page_of
from sparelane_sandbox.stripe.records import NAME, TRANSFERS, Transfer

_REFUSALS: Final = (NOT_REFUNDABLE, TOO_LARGE)


class Labelled(Params, kw_only=True):
    metadata: Metadata = field(default_factory=dict)


class CreateRefund(Labelled, kw_only=True):
    payment_intent: Text
    amount: Amount


class ListRefunds(Paging, kw_only=True):
    payment_intent: Text


class CreatePayout(Labelled, kw_only=True):
    amount: Annotated[int, Meta(gt=0, le=2**53)]
    currency: Literal["aud"]


class CreateTransfer(CreatePayout, kw_only=True):
    destination: Text
    transfer_group: Text = ""


class ListTransfers(Paging, kw_only=True):
    transfer_group: Text


class _Since(Struct, forbid_unknown_fields=True):
    gte: Annotated[int, Meta(ge=0, le=2**33)] = 0


class ListPayouts(Paging, kw_only=True):
    created: _Since = field(default_factory=_Since)


async def create_refund(asked: Asked, params: CreateRefund) -> Json:
    order = order_of(
        params.metadata,
        # The books take the rail from the charge.
        rail="card",
        token="",
        amount_cents=params.amount,
        currency="AUD",
        charge_reference=params.payment_intent,
    )
    refund = await _make(asked, "refund", f"re_{asked.serial}", order)
    if refund.behaviour in _REFUSALS:
        raise Problem(400, refund.behaviour, "The charge has not that much to refund.")
    return shapes.refund(refund)


async def list_refunds(asked: Asked, params: ListRefunds) -> Json:
    c = PAYMENTS.c
    where = _booked("refund"), c.charge_reference == params.payment_intent
    refunds, has_more = await asked.database.transact(
        lambda tx: page_of(tx, PAYMENTS, c.id, params, *where, c.behaviour.not_in(_REFUSALS))
    )
    _check_answerable(refunds)
    return listing(list(map(shapes.refund, refunds)), has_more)


async def create_transfer(asked: Asked, params: CreateTransfer) -> Json:
    """Any of the sandbox's tokens names a connected account."""
    if token_name(params.destination) == "invalid_token":
        raise missing("destination", params.destination, 400)
    transfer = Transfer(
        id=f"tr_{asked.serial}",
        destination=params.destination,
        transfer_group=params.transfer_group,
        payment_id=params.metadata.get("sparelane_payment", ""),
        merchant_id=params.metadata.get("sparelane_merchant", ""),
        amount_cents=params.amount,
        currency=params.currency.upper(),
        created_at=await asked.database.now(),
    )

    async def make(tx: Tx) -> None:
        if not await TRANSFERS.by_id(tx, [transfer.id]):
            await TRANSFERS.insert(tx, [transfer])
            await _note(tx, transfer, "transferred")

    await asked.database.transact(make)
    return shapes.transfer(transfer)


async def get_transfer(asked: Asked, params: Params) -> Json:
    return shapes.transfer(await asked.database.transact(lambda tx: _lock_transfer(tx, asked.id)))


async def list_transfers(asked: Asked, params: ListTransfers) -> Json:
    async def read(tx: Tx) -> Json:
        c = TRANSFERS.c
        found, more = await page_of(
            tx, TRANSFERS, c.id, params, c.transfer_group == params.transfer_group
        )
        for each in found:
            its = PAYMENTS.c.payment_id == each.payment_id
            _check_answerable(await PAYMENTS.select(tx, _paid_by(each.destination), its))
        return listing(list(map(shapes.transfer, found)), more)

    return await asked.database.transact(read)


async def reverse_transfer(asked: Asked, params: Labelled) -> Json:
    async def reverse(tx: Tx) -> Json:
        transfer = await _lock_transfer(tx, asked.id)
        if transfer.is_reversed:
            raise Problem(400, None, "The transfer is already fully reversed.")
        await _check_funds(tx, transfer.destination, transfer.amount_cents)
        await TRANSFERS.update(tx, [replace(transfer, is_reversed=True)])
        await _note(tx, transfer, "taken_back")
        return shapes.reversal(transfer, tx.now)

    return await asked.database.transact(reverse)


async def create_payout(asked: Asked, params: CreatePayout) -> Json:
    """The account `hard_decline` takes transfers, and is not allowed payouts."""
    if token_name(asked.account) in ("invalid_token", "hard_decline"):
        raise Problem(400, "payouts_not_allowed", "This account cannot make payouts.")
    payout_id = f"po_{asked.serial}"
    if not await asked.book("payout", payout_id, "look_up"):
        await asked.database.transact(lambda tx: _check_funds(tx, asked.account, params.amount))
    order = order_of(
        params.metadata,
        rail="becs",
        token=asked.account,
        amount_cents=params.amount,
        currency=params.currency.upper(),
    )
    return shapes.payout(await _make(asked, "payout", payout_id, order))


async def list_payouts(asked: Asked, params: ListPayouts) -> Json:
    since = PAYMENTS.c.created_at >= datetime.fromtimestamp(params.created.gte, UTC)
    payouts, has_more = await asked.database.transact(
        lambda tx: page_of(tx, PAYMENTS, PAYMENTS.c.id, params, _paid_by(asked.account), since)
    )
    return listing(list(map(shapes.payout, payouts)), has_more)


async def _make(asked: Asked, kind: Kind, payment_id: str, order: Order) -> Payment:
    if payment := await asked.book(kind, payment_id, order):
        return payment
    raise Lost


def _booked(kind: Kind) -> Condition:
    return (PAYMENTS.c.kind == constant(kind)) & (PAYMENTS.c.provider == NAME)


def _paid_by(account: str) -> Condition:
    return _booked("payout") & (PAYMENTS.c.token == account)


def _check_answerable(payments: list[Payment]) -> None:
    if any(behaviour_of(each).answer == "never" for each in payments):
        raise broken()


async def _lock_transfer(tx: Tx, transfer_id: str) -> Transfer:
    if found := await TRANSFERS.by_id(tx, [transfer_id], lock=True):
        return found[transfer_id]
    raise missing("transfer", transfer_id)


async def _check_funds(tx: Tx, account: str, cents: int) -> None:
    """A connected account holds its transfers, less its payouts that have not failed."""

    def total(amount: sa.ColumnElement[int], *where: Condition) -> sa.ScalarSelect[int]:
        return sa.select(sa.func.coalesce(sa.func.sum(amount), 0)).where(*where).scalar_subquery()

    t, p = TRANSFERS.c, PAYMENTS.c
    came = total(t.amount_cents, t.destination == account, ~t.is_reversed)
    left = total(p.amount_cents, _paid_by(account), p.status.in_(("pending", "succeeded")))
    if (await tx.db.scalar(sa.select(came - left)) or 0) < cents:
        raise Problem(400, "balance_insufficient", "The connected account has too little money.")


async def _note(tx: Tx, transfer: Transfer, status: Literal["transferred", "taken_back"]) -> None:
    line = Line(
        provider=NAME,
        kind="payout",
        status=status,
        id=transfer.id,
        payment_id=transfer.payment_id,
        merchant_id=transfer.merchant_id,
        amount_cents=transfer.amount_cents,
        fee_cents=0,
        net_cents=0,
        currency=transfer.currency,
        booked_at=tx.now,
    )
    await append_lines(tx, [line])
