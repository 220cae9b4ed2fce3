"""PaymentIntents, and the disputes of their charges."""

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from sparelane.ids import related_id
from sparelane_sandbox.disputes import Reply
from sparelane_sandbox.records import Payment, Text
from sparelane_sandbox.stripe import shapes
from sparelane_sandbox.stripe.asking import (
    Amount,
    Asked,
    Json,
    Lost,
    Metadata,
    MethodType,
    Params,
    Problem,
    missing,
    order_of,
)
from sparelane_sandbox.stripe.records import NAME, Intent, Method

_AMOUNT_MIN_CENTS: Final = 50
_RAILS: Final = {kind: rail for rail, kind in shapes.TYPES.items()}


class Create(Params, kw_only=True):
    """What is valid only with `confirm` is refused, and so is `confirm`."""

    amount: Amount
    currency: Literal["aud"]
    payment_method: Text
    allowed_payment_method_types: Annotated[list[MethodType], Meta(min_length=1)]
    customer: Text = ""
    metadata: Metadata = field(default_factory=dict)


class Confirm(Params, kw_only=True):
    off_session: bool = False
    mandate: Text = ""
    return_url: str = ""


class Cancel(Params, kw_only=True):
    cancellation_reason: (
        Literal["abandoned", "duplicate", "fraudulent", "requested_by_customer"] | None
    ) = None


async def create(asked: Asked, params: Create) -> Json:
    if params.amount < _AMOUNT_MIN_CENTS:
        raise Problem(400, "amount_too_small", "The amount must be at least $0.50.")
    saved = await asked.shelf.load(Method, params.payment_method)
    if saved and saved.customer != params.customer:
        raise Problem(400, "parameter_missing", "Give the customer that the method belongs to.")
    kind = saved.type if saved else params.allowed_payment_method_types[0]
    order = order_of(
        params.metadata,
        rail=_RAILS[kind],
        token=saved.token if saved else params.payment_method,
        amount_cents=params.amount,
        currency=params.currency.upper(),
    )
    intent = Intent(
        id=f"pi_{asked.serial}",
        order=order,
        method=params.payment_method,
        types=[each for each in params.allowed_payment_method_types if each == kind],
        created_at=await asked.database.now(),
    )
    await asked.shelf.keep(intent)
    return shapes.unconfirmed_intent(intent)


async def get(asked: Asked, params: Params) -> Json:
    intent = await asked.get(Intent, asked.id)
    return _shown(intent, await asked.book("charge", intent.id, "look_up"), params)


async def confirm(asked: Asked, params: Confirm) -> Json:
    before = await get(asked, params)
    if before["status"] != "requires_confirmation":
        raise _wrong_state(before)
    intent = await asked.get(Intent, asked.id)
    if saved := await asked.shelf.load(Method, intent.method):
        if saved.is_detached:
            raise Problem(400, "payment_method_unexpected_state", "The method is detached.")
        if saved.type == "payto" and params.mandate != related_id("mandate", saved.id):
            raise Problem(400, "payment_intent_mandate_invalid", "PayTo needs its mandate.")
    order = replace(intent.order, payer_present=bool(params.return_url and not params.off_session))
    if not (payment := await asked.book("charge", intent.id, order)):
        raise Lost
    after = _shown(intent, payment, params)
    if payment.status == "fenced":
        raise _wrong_state(after)
    if payment.status == "declined":
        error = shapes.payment_error(payment)
        raise Problem(402, error.pop("code"), "It was declined.", payment_intent=after, **error)
    return after


async def cancel(asked: Asked, params: Cancel) -> Json:
    before = await get(asked, params)
    if before["status"] in ("succeeded", "canceled"):
        raise _wrong_state(before)
    intent = await asked.get(Intent, asked.id)
    payment = await asked.book("charge", intent.id, "cancel")
    if payment and payment.status not in ("fenced", "cancelled", "declined"):
        raise _wrong_state(_shown(intent, payment, params))
    await asked.shelf.keep(intent := replace(intent, is_cancelled=True))
    return _shown(intent, payment, params)


def _shown(intent: Intent, payment: Payment | None, params: Params) -> Json:
    if payment is None or payment.status == "fenced":
        return shapes.unconfirmed_intent(replace(intent, is_cancelled=payment is not None))
    return shapes.intent(payment, params.expand, is_cancelled=intent.is_cancelled)


def _wrong_state(intent: Json) -> Problem:
    message = f"This PaymentIntent's status is {intent['status']}."
    return Problem(400, "payment_intent_unexpected_state", message, payment_intent=intent)


class _Evidence(Struct, forbid_unknown_fields=True):
    uncategorized_text: Annotated[str, Meta(max_length=20_000, pattern=r"^[^\x00]*$")]


class Contest(Params, kw_only=True):
    evidence: _Evidence
    submit: bool = True


async def get_dispute(asked: Asked, params: Params) -> Json:
    return await _answer(asked, "look_up")


async def close_dispute(asked: Asked, params: Params) -> Json:
    return await _answer(asked, "accept")


async def contest_dispute(asked: Asked, params: Contest) -> Json:
    reply: Reply = "submit" if params.submit else "look_up"
    return await _answer(asked, reply, params.evidence.uncategorized_text)


async def _answer(asked: Asked, reply: Reply, evidence: str = "") -> Json:
    if reply != "look_up" and (await _answer(asked, "look_up"))["status"] != "needs_response":
        raise Problem(400, None, "This dispute has been answered or closed.")
    if found := await asked.provider.answer_dispute(asked.id, reply, evidence, wire=NAME):
        return shapes.dispute(*found)
    raise missing("dispute", asked.id)
