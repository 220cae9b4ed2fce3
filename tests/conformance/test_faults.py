"""An outage, a key that expires during one, and a webhook that the provider did not sign."""

from datetime import timedelta

import pytest
from webhooks import evidence
from world import pick, refusal

from conformance.drivers import ONE_CHARGE
from sparelane.provider.adapter import Reporting
from sparelane_cli.stack.keys import load_keys
from sparelane_sandbox.records import Webhook

pytestmark = pytest.mark.needs(role=Reporting)


async def test_an_outage_delays_a_charge_and_uses_up_no_try(world, merchant):
    async with world.controlled(outage=True):
        bill = await merchant.pay_now("ok", "ok")
        await world.advance(minutes=5)
        assert (await merchant.state(bill), await world.charges(bill)) == ("COLLECTING", [])
    await world.advance(minutes=10)

    assert pick(await merchant.attempts(bill), "state") == ["SUCCEEDED"]
    assert await world.charges(bill) == ONE_CHARGE


async def test_only_a_webhook_that_the_provider_signed_is_heard(world, merchant):
    bill = await merchant.pay_now("timeout_then_success")
    await world.advance()
    (attempt,) = await merchant.attempts(bill)
    (charge,) = await world.books("charges", bill_id=bill["id"])
    # The provider's own webhook, which is not due for an hour.
    async with world.database("sandbox") as db:
        row = await db.fetchrow("SELECT * FROM webhooks WHERE subject_id = $1", charge["id"])
    wire = world.entry.wire(load_keys(world.stack.data).webhook)
    stranger = world.entry.wire("whsec_" + "A" * 32)
    webhook = wire.bundle([Webhook(**row)])

    async def post(body, headers):
        path = f"/v1/webhooks/{world.entry.name}"
        return await world.http.post(path, content=body, headers=headers)

    async def sources():
        await world.advance()
        return pick(await evidence(world, attempt), "source")

    for forged in (
        (webhook.body, {}),
        (webhook.body, stranger.sign(webhook)),
        (webhook.body + b" ", wire.sign(webhook)),
    ):
        assert refusal(await post(*forged)) == (401, "BAD_SIGNATURE")
    assert "provider_webhook" not in await sources()
    assert await merchant.state(bill) == "COLLECTING"

    assert (await post(webhook.body, wire.sign(webhook))).is_success
    assert "provider_webhook" in await sources()
    assert await merchant.state(bill) == "COLLECTED"


@pytest.mark.needs(expiring_keys=True)
async def test_nothing_is_sent_again_once_its_key_has_expired(world, merchant):
    await merchant.post("/v1/settings", payouts={"paused": True})
    tokens = [("ok",), ("timeout_no_webhook",), ("timeout_not_received",)]
    paid, taken, lost = await merchant.bills(tokens, due_date=world.soon)
    await world.advance(to=paid["collect_at"])
    async with world.controlled(refunds="unknown_reference"):
        await merchant.refund(paid, 4_000)
        await world.advance()
    assert pick(await merchant.list("/v1/refunds"), "state") == ["UNKNOWN"]

    # An adapter gives up on a key as much as a day before its provider does.
    over_at = world.now + world.entry.adapter.key_lifetime + timedelta(days=1, hours=1)
    # Spares the clock a failed read of the report for every hour of the outage.
    async with world.database("reconciler") as db:
        await db.execute("UPDATE report_readers SET read_at = $1", over_at + timedelta(days=1))
    async with world.controlled(outage=True):
        await world.advance(to=over_at.isoformat())
    assert pick(await merchant.attempts(taken), "state") == ["UNKNOWN"]
    await world.advance(days=2)

    assert (await merchant.state(taken), await world.charges(taken)) == ("COLLECTED", ONE_CHARGE)
    assert pick(await merchant.list("/v1/refunds"), "state") == ["SUCCEEDED"]
    assert await merchant.refunded() == [("succeeded", 4_000)]
    first = (await merchant.attempts(lost))[0]
    assert first["state"] == world.entry.never_arrived
    assert first["id"] not in pick(await world.books("charges", bill_id=lost["id"]), "payment_id")
