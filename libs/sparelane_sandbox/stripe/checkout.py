"""Customers, Checkout in set-up mode, and the methods that it saves."""

import hashlib
from datetime import datetime, timedelta
from typing import Annotated, Final, Literal
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from sparelane.ids import related_id
from sparelane.runtime.database import Database, Tx
from sparelane_sandbox.authenticate import page
from sparelane_sandbox.records import Text
from sparelane_sandbox.stripe import shapes
from sparelane_sandbox.stripe.asking import Amount, Asked, Json, Metadata, MethodType, Params
from sparelane_sandbox.stripe.events import announce
from sparelane_sandbox.stripe.money_out import Labelled
from sparelane_sandbox.stripe.records import Customer, Method, Session, keep, load

_FORM: Final = """<form method="post">
<label>Card or account, as a sandbox token <input name="token" value="ok" required></label>
<button>Set up</button>
</form>"""


class _Strict(Struct, forbid_unknown_fields=True):
    pass


class _IntentData(_Strict):
    metadata: Metadata = field(default_factory=dict)


class _Terms(_Strict):
    amount: Amount
    amount_type: Literal["fixed", "maximum"] = "maximum"


class _PayTo(_Strict):
    mandate_options: _Terms


class _Options(_Strict):
    payto: _PayTo


class CreateSession(Params, kw_only=True):
    mode: Literal["setup"]
    currency: Literal["aud"]
    customer: Text
    allowed_payment_method_types: Annotated[list[MethodType], Meta(min_length=1)]
    success_url: Annotated[str, Meta(pattern=r"^https?://[!-~]+$")]
    client_reference_id: Annotated[str, Meta(max_length=200)] = ""
    setup_intent_data: _IntentData | None = None
    payment_method_options: _Options | None = None


async def create_customer(asked: Asked, params: Labelled) -> Json:
    customer = Customer(id=f"cus_{asked.serial}")
    await asked.shelf.keep(customer)
    return {"id": customer.id, "object": "customer", "metadata": params.metadata}


async def create_session(asked: Asked, params: CreateSession) -> Json:
    session = Session(
        id=f"cs_{asked.serial}",
        customer=(await asked.get(Customer, params.customer, 400)).id,
        type=params.allowed_payment_method_types[0],
        success_url=params.success_url,
        expires_at=await asked.database.now() + timedelta(hours=24),
    )
    await asked.shelf.keep(session)
    return await get_session(replace(asked, id=session.id), params)


async def get_session(asked: Asked, params: Params) -> Json:
    session = await asked.get(Session, asked.id)
    saved = await asked.shelf.load(Method, related_id("pm", session.id))
    status = _status(session, await asked.database.now())
    expands = {part for path in params.expand for part in path.split(".")}
    intent = {
        "id": related_id("seti", session.id),
        "object": "setup_intent",
        "status": "succeeded" if saved else "requires_payment_method",
        "customer": session.customer,
        "mandate": shapes.mandate(saved)["id"] if saved and saved.type != "card" else None,
        "payment_method": saved and (_method(saved) if "payment_method" in expands else saved.id),
    }
    return {
        "id": session.id,
        "object": "checkout.session",
        "status": status,
        "url": f"{asked.url}/checkout/{session.id}" if status == "open" else None,
        "setup_intent": intent if "setup_intent" in expands else intent["id"],
    }


async def get_mandate(asked: Asked, params: Params) -> Json:
    return shapes.mandate(await asked.get(Method, related_id("pm", asked.id)))


async def detach(asked: Asked, params: Params) -> Json:
    method = replace(await asked.get(Method, asked.id), is_detached=True)

    async def store(tx: Tx) -> None:
        await keep(method, tx)
        await announce(tx, "payment_method.detached", _method(method))
        if method.type != "card":
            await announce(tx, "mandate.updated", shapes.mandate(method))

    await asked.database.transact(store)
    return _method(method)


def _status(session: Session, now: datetime) -> str:
    return "complete" if session.is_complete else "open" if now < session.expires_at else "expired"


def _method(method: Method) -> Json:
    digest = hashlib.sha256(method.token.encode()).hexdigest()
    details = {"last4": f"{int(digest, 16) % 10_000:04}"}
    return {
        "id": method.id,
        "object": "payment_method",
        "type": method.type,
        "customer": None if method.is_detached else method.customer,
        method.type: details | ({} if method.type == "payto" else {"fingerprint": digest[:16]}),
    }


async def serve_page(database: Database, request: Request) -> Response:
    """The payer's page. Its address is its key, and a token stands for the card or account."""
    session_id = msgspec.convert(request.path_params["id"], Text)
    fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
    token = msgspec.convert(fields.get("token", ""), Text)

    async def visit(tx: Tx) -> Response:
        await tx.lock([session_id])
        session = await load(Session, session_id, tx)
        if not session or _status(session, tx.now) != "open":
            return page("<p>This Checkout session is over.</p>", 404)
        if not token:
            return page(_FORM, form_action=f"'self' {urlsplit(session.success_url).scheme}:")
        method_id = related_id("pm", session.id)
        await keep(
            Method(id=method_id, token=token, customer=session.customer, type=session.type), tx
        )
        await keep(replace(session, is_complete=True), tx)
        done = {"id": session.id, "object": "checkout.session", "status": "complete"}
        await announce(tx, "checkout.session.completed", done)
        return RedirectResponse(session.success_url, 303)

    return await database.transact(visit)
