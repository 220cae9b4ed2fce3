"""Refunds, payouts and disputes of a $100 charge."""

import pytest
from world import pick

from conformance.stories import DAY, DISPUTE_DAYS, END, story
from sparelane.provider.adapter import Contesting, PayingOut, Reporting

pytestmark = pytest.mark.needs(role=Reporting)

DISPUTE_FEE = 1_500


async def collected(merchant, token):
    """The money stays in the merchant's balance until it asks for a payout."""
    await merchant.post("/v1/settings", payouts={"interval": "manual"})
    return await merchant.pay_now(token, "ok")


async def net_of(merchant):
    """What the provider says that it kept of the merchant's one charge."""
    (charge,) = await merchant.world.books("charges", merchant_id=merchant.id)
    return charge["amount_cents"] - charge["fee_cents"]


@pytest.mark.parametrize(
    ("control", "cents", "state", "at_provider"),
    [
        ("ok", 10_000, "SUCCEEDED", "succeeded"),
        ("ok", 4_000, "SUCCEEDED", "succeeded"),
        ("drop_answer", 4_000, "SUCCEEDED", "succeeded"),
        ("fail", 4_000, "FAILED", "declined"),
        ("return", 4_000, "RETURNED", "reversed"),
    ],
)
@story
async def test_a_refund_is_made_once_and_ends_as_the_provider_says(
    world, merchant, control, cents, state, at_provider
):
    bill = await collected(merchant, "ok")
    yield DAY
    async with world.controlled(refunds=control):
        await merchant.refund(bill, cents)
        await world.advance()
    yield END - DAY

    repaid = cents if state == "SUCCEEDED" else 0
    assert await merchant.refunded() == [(at_provider, cents)]
    assert pick(await merchant.list("/v1/refunds"), "state") == [state]
    bill = await merchant.refresh(bill)
    assert (bill["state"], bill["refunded_cents"]) == ("COLLECTED", repaid)
    assert await merchant.balance() == {"available": await net_of(merchant) - repaid}
    assert await merchant.open_cases(bill) == (set() if repaid else {"REFUND_FAILED"})


@pytest.mark.needs(role=PayingOut)
@pytest.mark.parametrize(
    ("control", "state", "at_provider"),
    [
        ("ok", "COMPLETED", "succeeded"),
        ("drop_answer", "COMPLETED", "succeeded"),
        ("fail", "FAILED", "declined"),
        ("return", "RETURNED", "reversed"),
    ],
)
@story
async def test_a_payout_is_made_once_and_ends_as_the_provider_says(
    world, merchant, control, state, at_provider
):
    await collected(merchant, "ok")
    yield 8 * DAY
    async with world.controlled(payouts=control):
        await merchant.post("/v1/payouts")
        await world.advance()
    yield END - 8 * DAY

    net, arrived = await net_of(merchant), state == "COMPLETED"
    assert await merchant.paid_out() == [(at_provider, net)]
    assert pick(await merchant.list("/v1/payouts"), "state") == [state]
    assert await merchant.balance() == ({} if arrived else {"available": net})
    cases = await merchant.list("/v1/cases", state="OPEN")
    assert pick(cases, "kind") == ([] if arrived else ["PAYOUT_FAILED"])


@story
async def test_a_dispute_takes_the_money_and_has_a_deadline_if_it_can_be_contested(world, merchant):
    bill = await collected(merchant, "dispute")
    yield END

    (dispute,) = await merchant.list("/v1/disputes")
    assert (dispute["amount_cents"], dispute["fee_cents"]) == (10_000, DISPUTE_FEE)
    assert bool(dispute["evidence_due_at"]) == issubclass(world.entry.adapter, Contesting)
    assert await merchant.balance() == {"available": await net_of(merchant) - 10_000 - DISPUTE_FEE}
    assert await merchant.state(bill) == "EXCEPTION"
    assert await world.charges(bill) == [("reversed", 10_000)]


@pytest.mark.needs(role=Contesting)
@pytest.mark.parametrize(
    ("verb", "control", "state", "at_provider"),
    [
        ("evidence", "win", "WON", "won"),
        ("evidence", "lose", "LOST", "lost"),
        ("accept", "win", "ACCEPTED", "lost"),
    ],
)
@story
async def test_an_answer_to_a_dispute_reaches_the_provider_who_decides_it(
    world, merchant, verb, control, state, at_provider
):
    bill = await collected(merchant, "dispute")
    yield DISPUTE_DAYS * DAY
    (dispute,) = await merchant.list("/v1/disputes")
    body = {"statement": "The meter was read on site."} if verb == "evidence" else {}
    async with world.controlled(disputes=control):
        await merchant.post(f"/v1/disputes/{dispute['id']}/{verb}", **body)
        await world.advance()
    yield END - DISPUTE_DAYS * DAY

    (theirs,) = await world.books("disputes", merchant_id=merchant.id)
    assert (theirs["state"], "The meter" in theirs["evidence"]) == (at_provider, bool(body))
    assert pick(await merchant.list("/v1/disputes"), "state") == [state]
    taken = DISPUTE_FEE + (0 if state == "WON" else 10_000)
    assert await merchant.balance() == {"available": await net_of(merchant) - taken}
    assert await merchant.state(bill) == ("COLLECTED" if state == "WON" else "EXCEPTION")
