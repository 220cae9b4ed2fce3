"""Webhooks that a test sends in the provider's place."""

import json
import uuid
from datetime import UTC, datetime

from standardwebhooks import Webhook

from sparelane_cli.stack.keys import load_keys

PATH = "/v1/webhooks/sandbox"


def event(entry, status, kind="charge", **changes):
    """The body that says so of an entry in the provider's books."""
    names = ("id", "payment_id", "merchant_id", "token", "amount_cents")
    data = {name: entry[name] for name in names} | {"kind": kind, "status": status, **changes}
    return json.dumps({"type": f"{kind}.{status}", "data": {"currency": "AUD", **data}})


def signed(world, body, *, secret=None, at=None):
    """The headers of a new event with that body."""
    event_id, at = f"evt_{uuid.uuid4().hex}", at or datetime.now(UTC)
    signer = Webhook(secret or load_keys(world.stack.data).webhook)
    return {
        "webhook-id": event_id,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": signer.sign(event_id, at, body),
    }


async def deliver(world, body, headers=None):
    response = await world.http.post(PATH, content=body, headers=headers or signed(world, body))
    assert response.is_success, response.text


async def evidence(world, attempt):
    return await world.operator.list(f"/v1/attempts/{attempt['id']}/evidence")
