"""A bill as AP2's checkout: the signed statement that a closed mandate names by its hash."""

from datetime import timedelta
from typing import Final

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.bills.v1.bills_pb2 import CheckPaymentsRequest
from sparelane.ids import new_id
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.reads import get
from sparelane.runtime.service import Service
from sparelane_attempts.agents.ap2.chain import hash_of
from sparelane_attempts.agents.ap2.signer import ISSUER, Signer
from sparelane_attempts.agents.methods import read_wallets
from sparelane_attempts.agents.proposing import check_payments
from sparelane_attempts.agents.store import AGENTS
from sparelane_attempts.agents.wording import BECAUSE

# It bounds the charge too, which may have to wait for the payer's approval or a bank file.
_LIFE: Final = timedelta(days=7)


async def get_checkout(
    service: Service, signer: Signer, request: pb.GetCheckoutRequest
) -> pb.Checkout:
    transact = service.database.transact
    agent = await transact(lambda tx: get(tx, AGENTS, "agent", request.agent_id, ""))
    payment = CheckPaymentsRequest.Payment(
        bill_id=request.bill_id, customer_id=agent.customer_id, amount_cents=request.amount_cents
    )
    (bill,) = await check_payments(service.client, [payment])
    if not bill.revision:
        raise not_found("bill", request.bill_id)
    if bill.objection:
        detail = f"There is nothing to sign, because {BECAUSE[bill.objection]}."
        raise Refusal("FAILED_PRECONDITION", bill.objection, detail)

    async def sign(tx: Tx) -> pb.Checkout:
        merchant = (await settings_of(tx, [agent.merchant_id]))[agent.merchant_id]
        payee = {"id": merchant.id, "name": merchant.name}
        item = {"id": agent.customer_id, "title": bill.external_id, "price": bill.amount_cents}
        claims = {
            "sub": agent.id,
            "jti": (nonce := new_id("chk")),
            "iat": int(tx.now.timestamp()),
            "exp": int((tx.now + _LIFE).timestamp()),
            "id": request.bill_id,
            "version": bill.version,
            "merchant": payee,
            "amount": bill.amount_cents,
            "outstanding": bill.outstanding_cents,
            "currency": agent.currency,
            "line_items": [{"id": request.bill_id, "item": item, "quantity": 1}],
        }
        instruments = {
            way.digest: {"id": way.digest, "type": way.rail, "description": mandate.masked(way)}
            for mandate, way in (await read_wallets(tx, [agent])).usable(agent, bill)
            if mandate.state_at(tx.now) == "ACTIVE"
        }
        return pb.Checkout(
            checkout_jwt=(signed := signer.sign("checkout", claims)),
            transaction_id=hash_of(signed),
            aud=ISSUER,
            nonce=nonce,
            version=bill.version,
            amount_cents=bill.amount_cents,
            currency=agent.currency,
            payee=payee,
            payment_instruments=instruments.values(),
            item_id=agent.customer_id,
            expires_at=tx.now + _LIFE,
        )

    return await transact(sign)
