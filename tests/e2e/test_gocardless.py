"""A stack with the GoCardless adapter: first the platform's account, and then a merchant's own."""

from collections import Counter

import pytest
from servers import fresh_servers
from world import pick, run_world

from sparelane_cli.stack import profiles
from sparelane_cli.stack.keys import load_keys


async def gocardless(world, path, **body):
    """A GET, or with a body a POST, as the account's owner would make it."""
    headers = {"Authorization": f"Bearer {world.token}", "GoCardless-Version": "2015-07-06"}
    url = world.stack.ready.sandbox + path
    response = await world.http.request(
        "POST" if body else "GET", url, json=body or None, headers=headers
    )
    return response.raise_for_status().json()


async def simulate(world, name, resource):
    data = {"links": {"resource": resource}}
    await gocardless(world, f"/scenario_simulators/{name}/actions/run", data=data)


async def account(world, name):
    accounts = (await world.operator.get("/v1/trial-balance"))["accounts"]
    return dict(pick(accounts, "name", "balance_cents")).get(name, 0)


async def open_cases(caller):
    return set(pick(await caller.list("/v1/cases", state="OPEN"), "kind"))


@pytest.mark.slow
async def test_the_money_is_followed_whoever_gocardless_pays(tmp_path, monkeypatch):
    async with fresh_servers() as servers:
        stack = {"data": tmp_path, "servers": servers, "provider": "gocardless"}
        async with run_world(**stack) as world:
            world.token = load_keys(tmp_path).provider
            await world.control(dispute_days=4)
            await the_platforms_account_is_swept_to_its_bank(world)
            merchant = await world.merchant()

        def own_account(url):
            own = {"settles_to": "merchant", "merchants": [merchant.id]}
            return profiles.gocardless_profile(url) | own

        monkeypatch.setitem(profiles.PROFILES, "gocardless", own_account)
        async with run_world(**stack, start=world.now) as merchant.world:
            merchant.world.token = world.token
            await a_merchants_own_payouts_are_observed(merchant.world, merchant)


async def the_platforms_account_is_swept_to_its_bank(world):
    merchant = await world.merchant()
    tokens = ("ok", "late_return", "dispute", "timeout_not_received")
    _, returned, disputed, lost = [
        await merchant.pay_now(token, rail="payto", amount_cents=10_090) for token in tokens
    ]
    # Its request has not arrived, and still might.
    await world.advance()
    await merchant.cancel(lost)
    await world.advance(days=2)
    (swept,) = (await gocardless(world, "/payouts"))["payouts"]
    # Each fee is 100.9 cents. The merchant pays the whole cents, and the platform the rest.
    assert (swept["amount"], await account(world, "bank")) == (29_967, 29_967)
    assert await account(world, "provider_fees") == 3
    assert pick(await merchant.list("/v1/payouts"), "amount_cents") == [29_970]

    await simulate(world, "payout_bounced", swept["id"])
    await world.advance(days=2)
    assert await account(world, "bank") == 0
    assert "PAYOUT_BOUNCED" in await open_cases(world.operator)
    assert pick(await merchant.attempts(returned), "outcome") == ["RETURNED"]
    assert await world.violations() == []

    await simulate(world, "payout_retried", swept["id"])
    (charge,) = await world.books("charges", bill_id=disputed["id"])
    await simulate(world, "payment_chargeback_cancelled", charge["id"])
    await merchant.pay_now("ok", rail="payto", amount_cents=50_000)
    await world.advance(days=7)
    await merchant.pay_now("ok", rail="payto")
    await world.advance(days=5)
    assert pick(await merchant.list("/v1/disputes"), "state", "fee_cents") == [("WON", 1500)]
    assert await merchant.state(disputed) == "COLLECTED"
    payouts = (await gocardless(world, "/payouts"))["payouts"]
    assert await account(world, "bank") == sum(pick(payouts, "amount"))
    assert not {"PAYOUT_BOUNCED", "UNMATCHED_MONEY"} & await open_cases(world.operator)

    assert await world.charges(lost) == []
    (attempt,) = await merchant.attempts(lost)
    assert attempt["state"] == "UNKNOWN"
    decision = {"state": "FAILED", "reason": "Never arrived.", "evidence": "The dashboard"}
    await world.operator.post(f"/v1/attempts/{attempt['id']}/resolve", **decision)
    await world.advance()
    assert (await merchant.state(lost), await world.charges(lost)) == ("CANCELLED", [])
    assert await world.violations() == []


async def a_merchants_own_payouts_are_observed(world, merchant):
    bank_cents = await account(world, "bank")
    first, second = [
        await merchant.pay_now("ok", rail="payto", amount_cents=cents) for cents in (10_090, 20_090)
    ]
    await world.advance(days=2)
    await merchant.refund(first, 1000)
    third = await merchant.pay_now("ok", rail="payto", amount_cents=5000)
    await world.advance(days=4)

    theirs = (await gocardless(world, "/payouts?limit=2"))["payouts"][::-1]
    ours = await merchant.list("/v1/payouts")
    assert pick(ours, "provider_reference", "bank_reference", "amount_cents") == pick(
        theirs, "id", "reference", "amount"
    )
    assert pick(ours, "state", "observed") == [("COMPLETED", True)] * 2
    allocations = [await merchant.list(f"/v1/payouts/{each['id']}/allocations") for each in ours]
    assert [Counter(pick(each, "kind", "bill_id", "net_cents")) for each in allocations] == [
        {
            ("collection", first["id"], 9990): 1,
            ("collection", second["id"], 19_890): 1,
            ("rounding", "", -2): 1,
        },
        {("refund", first["id"], -1000): 1, ("collection", third["id"], 4950): 1},
    ]

    await simulate(world, "payout_bounced", theirs[1]["id"])
    await world.advance(days=1)
    assert pick(await merchant.list("/v1/payouts"), "state") == ["COMPLETED", "RETURNED"]
    assert await merchant.told("payout.*") == ["payout.completed"] * 2 + ["payout.returned"]
    assert (await merchant.paid_out(), await merchant.balance()) == ([], {})
    assert (await account(world, "bank"), await account(world, "merchant_direct")) == (
        bank_cents,
        0,
    )
    assert await world.violations() == []
