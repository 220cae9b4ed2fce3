"""Stripe's events and their signatures."""

import hmac
import time
from datetime import datetime
from typing import Final

import msgspec

from sparelane.ids import new_id
from sparelane.runtime.database import Tx
from sparelane_sandbox.records import Announcement, Webhook
from sparelane_sandbox.store import WEBHOOKS
from sparelane_sandbox.stripe import shapes
from sparelane_sandbox.stripe.asking import Json
from sparelane_sandbox.stripe.records import NAME
from sparelane_sandbox.wire import Wire

_INTENT_EVENTS: Final = {"requires_payment_method": "payment_failed"}
_DISPUTE_EVENTS: Final = {"needs_response": "created", "under_review": "updated"}


class _Routing(msgspec.Struct):
    account: str = ""


class StripeWire(Wire):
    name = NAME

    def __init__(self, secret: str) -> None:
        self._secret = secret

    def webhook_body(self, event_id: str, news: Announcement) -> bytes:
        payment, account = news.payment, ""
        if payment.kind == "payout":
            thing, account = shapes.payout(payment), payment.token
            kind = f"payout.{thing['status']}"
        elif payment.kind == "refund":
            thing = shapes.refund(payment)
            kind = "refund.failed" if thing["status"] == "failed" else "refund.updated"
        elif news.dispute or payment.status == "returned":
            thing = shapes.dispute(payment, news.dispute)
            kind = f"charge.dispute.{_DISPUTE_EVENTS.get(thing['status'], 'closed')}"
        else:
            thing = shapes.intent(payment)
            kind = f"payment_intent.{_INTENT_EVENTS.get(thing['status'], thing['status'])}"
        return _event(event_id, kind, thing, (news.dispute or payment).updated_at, account)

    def sign(self, webhook: Webhook) -> dict[str, str]:
        """Connected accounts' events go to an endpoint of their own, which has its own secret."""
        is_connect = msgspec.json.decode(webhook.body, type=_Routing).account
        secret, now = self._secret + ("_connect" if is_connect else ""), int(time.time())
        signature = hmac.new(secret.encode(), b"%d.%b" % (now, webhook.body), "sha256")
        return {"stripe-signature": f"t={now},v1={signature.hexdigest()}"}


async def announce(tx: Tx, kind: str, thing: Json) -> None:
    """For what the books know nothing of."""
    event_id = new_id("evt")
    body = _event(event_id, kind, thing, tx.now)
    webhook = Webhook(
        provider=NAME, event_id=event_id, subject_id=thing["id"], body=body, due_at=tx.now
    )
    await WEBHOOKS.insert(tx, [webhook])


def _event(event_id: str, kind: str, thing: Json, at: datetime, account: str = "") -> bytes:
    event = {
        "id": event_id,
        "object": "event",
        "type": kind,
        "created": shapes.seconds(at),
        "livemode": False,
        "data": {"object": thing},
    }
    return msgspec.json.encode(event | ({"account": account} if account else {}))
