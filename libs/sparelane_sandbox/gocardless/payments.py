"""The calls about payments, refunds and their events."""

import asyncio
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Final, Literal
from weakref import WeakValueDictionary

from msgspec import Meta, field
from starlette.requests import Request
from starlette.responses import Response

from sparelane.runtime.database import Database, Tx
from sparelane.runtime.tables import Condition, constant
from sparelane_sandbox import store
from sparelane_sandbox.behaviours import behaviour_of, token_name
from sparelane_sandbox.gocardless import protocol as api
from sparelane_sandbox.gocardless.objects import Json, history, status_of, transaction_object
from sparelane_sandbox.gocardless.protocol import Cents, Metadata, Strict, Words
from sparelane_sandbox.gocardless.store import KEY_LIFETIME, MANDATES, NAME, Mandate
from sparelane_sandbox.handlers import Provider
from sparelane_sandbox.http import Dropped, json
from sparelane_sandbox.records import UNBOOKED, Kind, Order, Payment
from sparelane_sandbox.store import DISPUTES, PAYMENTS

_NAMES: Final = {"charge": "payments", "refund": "refunds"}
_REFUNDS_MAX: Final = 5
_Reference = Annotated[str, Meta(max_length=30)]


class _MandateLink(Strict):
    mandate: Words


class _NewPayment(Strict, kw_only=True):
    amount: Cents
    currency: Literal["AUD"]
    links: _MandateLink
    metadata: Metadata = field(default_factory=dict)
    description: Words = ""
    reference: _Reference = ""
    # It needs Success+, which this account lacks.
    retry_if_possible: bool = False


class _PaymentLink(Strict):
    payment: Words


class _NewRefund(Strict, kw_only=True):
    amount: Cents
    total_amount_confirmation: Cents
    links: _PaymentLink
    metadata: Metadata = field(default_factory=dict)
    reference: _Reference = ""


class _Filters(api.DatedQuery, kw_only=True):
    mandate: Words = ""
    payment: Words = ""


class _EventFilters(api.DatedQuery, kw_only=True):
    payment: Words = ""
    refund: Words = ""
    resource_type: Words = ""
    action: Words = ""


async def find(tx: Tx, *where: Condition, limit: int | None = None) -> list[Payment]:
    """This wire's, newest first."""
    c = PAYMENTS.c
    query = PAYMENTS.query(c.provider == constant(NAME), c.status.not_in(UNBOOKED), *where)
    return await PAYMENTS.fetch(tx, query.order_by(None).order_by(c.id.desc()).limit(limit))


async def find_one(kind: Kind, wanted: str, tx: Tx) -> Payment:
    return api.only(await find(tx, PAYMENTS.c.id == wanted, PAYMENTS.c.kind == kind))


async def _show(payments: Sequence[Payment], tx: Tx) -> list[Json]:
    if any(behaviour_of(each).answer == "never" for each in payments):
        raise api.internal()
    disputes = await DISPUTES.by_id(tx, (each.dispute_id for each in payments if each.dispute_id))
    refunded = await store.sum_refunded_cents(tx, [each.id for each in payments])
    return [
        transaction_object(p, status_of(p, disputes.get(p.dispute_id), now=tx.now), refunded[p.id])
        for p in payments
    ]


async def _free_key(tx: Tx, kind: Kind, key: str) -> str:
    """The books never forget a key, so each new life of one has a number."""
    for life in itertools.count():
        used = await find(tx, PAYMENTS.c.scoped_key == f"{NAME}/{kind}/{life}/{key}")
        if not used:
            break
        if behaviour_of(used[0]).answer == "never":
            raise api.internal()
        if tx.now - used[0].created_at < KEY_LIFETIME:
            raise api.conflict(used[0].reference)
    return f"{life}/{key}"


def _order(
    metadata: dict[str, str], cents: int, token: str, scheme: str, charge: str = ""
) -> Order:
    """A token has no scheme until it has been set up here, so the metadata may give one."""
    merchant_id, _, rail = metadata.get("merchant_rail", "").partition("/")
    return Order(
        payment_id=metadata.get("payment_id", ""),
        merchant_id=merchant_id,
        bill_id=metadata.get("bill_id", ""),
        payer_id="",
        rail="payto" if (rail or scheme) in ("payto", "pay_to") else "becs",
        token=token,
        amount_cents=cents,
        currency="AUD",
        charge_reference=charge,
    )


class Payments:
    def __init__(self, database: Database, provider: Provider) -> None:
        self._transact = database.transact
        self._provider = provider
        # The sandbox is one process. Each is held from a request's checks until its commit.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def create_payment(self, request: Request) -> Response:
        asked, key = await api.read_body(request, "payments", _NewPayment), api.read_key(request)
        token = asked.links.mandate

        async def check(tx: Tx) -> tuple[str, Order]:
            free_key = await _free_key(tx, "charge", key)
            mandate = (await MANDATES.by_id(tx, [token])).get(token, Mandate(id=token))
            if token_name(token) == "invalid_token":
                raise api.misuse("link_not_found")
            if mandate.status != "active":
                raise api.wrong_state("mandate_is_inactive")
            if asked.retry_if_possible:
                raise api.invalid("retry_if_possible", "feature_disabled")
            return free_key, _order(asked.metadata, asked.amount, token, mandate.scheme)

        async with self._locks.setdefault(key, asyncio.Lock()):
            return await self._make("charge", *await self._transact(check))

    async def create_refund(self, request: Request) -> Response:
        asked, key = await api.read_body(request, "refunds", _NewRefund), api.read_key(request)
        charge_id, c = asked.links.payment, PAYMENTS.c

        async def check(tx: Tx) -> tuple[str, Order]:
            free_key = await _free_key(tx, "refund", key)
            if not (charges := await find(tx, c.id == charge_id, c.kind == "charge")):
                raise api.misuse("link_not_found")
            (charge,) = await _show(charges, tx)
            total_cents = charge["amount_refunded"] + asked.amount
            earlier = await find(tx, c.charge_reference == charge_id, c.kind == constant("refund"))
            if charge["status"] not in ("confirmed", "paid_out"):
                raise api.wrong_state("refund_payment_invalid_state")
            if asked.total_amount_confirmation != total_cents:
                raise api.wrong_state("total_amount_confirmation_invalid")
            if total_cents > charge["amount"]:
                raise api.invalid("amount", "above_payment_amount")
            if len(earlier) >= _REFUNDS_MAX:
                raise api.wrong_state("number_of_refunds_exceeded")
            return free_key, _order(asked.metadata, asked.amount, charges[0].token, "", charge_id)

        async with self._locks.setdefault(charge_id, asyncio.Lock()):
            return await self._make("refund", *await self._transact(check))

    async def _make(self, kind: Kind, key: str, order: Order) -> Response:
        outcome, payment = await self._provider.call(kind, key, order, wire=NAME)
        if outcome == "dropped":
            return Dropped()
        if payment is None:
            raise api.internal()
        # Every result comes later, even one that the books have at once.
        return json({_NAMES[kind]: transaction_object(payment, "pending_submission")}, 201)

    async def get(self, kind: Kind, request: Request) -> Response:
        async def read(tx: Tx) -> list[Json]:
            return await _show([await find_one(kind, request.path_params["id"], tx)], tx)

        return json({_NAMES[kind]: (await self._transact(read))[0]})

    async def cancel(self, request: Request) -> Response:
        found = await self._transact(partial(find_one, "charge", request.path_params["id"]))
        if found.status != "pending" or not await self.withdraw(found):
            await self._transact(partial(_show, [found]))
            raise api.wrong_state("cancellation_failed")
        return await self.get("charge", request)

    async def withdraw(self, charge: Payment) -> bool:
        """Whether it was still in time."""
        key = charge.scoped_key.removeprefix(f"{NAME}/charge/")
        _, after = await self._provider.call("charge", key, "cancel", wire=NAME)
        return after is not None and after.status == "cancelled"

    async def list_all(self, kind: Kind, request: Request) -> Response:
        asked = api.read_query(request, _Filters)
        where = asked.conditions(PAYMENTS.sql, token=asked.mandate, charge_reference=asked.payment)

        async def read(tx: Tx) -> Response:
            rows = await find(tx, PAYMENTS.c.kind == constant(kind), *where, limit=asked.limit + 1)
            return api.page(_NAMES[kind], rows, asked.limit, lambda p: p.id, await _show(rows, tx))

        return await self._transact(read)

    async def list_events(self, request: Request) -> Response:
        asked, c = api.read_query(request, _EventFilters), PAYMENTS.c
        where = [c.id == wanted for wanted in (asked.payment, asked.refund) if wanted]
        if where and asked.resource_type:
            raise api.misuse("invalid_filters")
        if asked.action.startswith("charge"):
            where.append(c.dispute_id != constant(""))

        async def read(tx: Tx) -> list[Json]:
            payments = await find(tx, *where)
            disputes = await DISPUTES.by_id(tx, (each.dispute_id for each in payments))
            return [
                event
                for payment in payments
                for at, event in history(payment, disputes.get(payment.dispute_id))
                if asked.admits(at)
                and asked.action in ("", event["action"])
                and asked.resource_type in ("", event["resource_type"])
            ]

        def place(event: Json) -> str:
            return f"{event['created_at']}{event['id']}"

        events = sorted(await self._transact(read), key=place, reverse=True)
        events = [each for each in events if not asked.after or place(each) < asked.after]
        return api.page("events", events, asked.limit, place, events)
