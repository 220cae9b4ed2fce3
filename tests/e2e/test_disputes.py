"""Money that the payer's bank takes back. A $100 charge nets $98.30, and a dispute costs $15."""

from datetime import timedelta

import pytest
from world import CONSENT, pick, refusal

NET, FEE = 9_830, 1_500


async def dispute_of(merchant):
    (dispute,) = await merchant.list("/v1/disputes")
    return dispute


async def answer(merchant, verb, **body):
    return await merchant.post(f"/v1/disputes/{(await dispute_of(merchant))['id']}/{verb}", **body)


# Each story's token and rail, and how its dispute ends: state, amount, the bill, and the balance.
STORIES = {
    "won": ("dispute", "card", ("WON", 10_000, "COLLECTED", 10_000, -FEE)),
    "lost": ("dispute", "card", ("LOST", 10_000, "EXCEPTION", 0, -10_000 - FEE)),
    "accepted": ("dispute", "card", ("ACCEPTED", 10_000, "EXCEPTION", 0, -10_000 - FEE)),
    "ignored": ("dispute", "card", ("LOST", 10_000, "EXCEPTION", 0, -10_000 - FEE)),
    "part": ("dispute_part", "card", ("LOST", 5_000, "EXCEPTION", 5_000, -5_000 - FEE)),
    "more": ("dispute_more", "card", ("LOST", 11_000, "EXCEPTION", 0, -11_000 - FEE)),
    "debit": ("dispute", "becs", ("LOST", 10_000, "EXCEPTION", 0, -10_000 - FEE)),
    "refunded": ("dispute", "card", ("LOST", 10_000, "EXCEPTION", 0, -10_000 - FEE)),
}


@pytest.fixture(scope="module")
async def stories(module_world):
    """Each is paid out, and then disputed. All go through one run of the clock."""
    world, told = module_world, {}
    async with world.controlled(dispute_days=8):
        for name, (token, rail, _) in STORIES.items():
            merchant = await world.merchant()
            told[name] = merchant, await merchant.pay_now(token, "ok", rail=rail)
        await world.advance()
        await told["refunded"][0].refund(told["refunded"][1], 4_000)
        await world.advance(days=9)
        await answer(told["accepted"][0], "accept")
        await answer(told["won"][0], "evidence", statement="The meter was read on site.")
        await world.advance(days=8)
    async with world.controlled(disputes="lose"):
        await answer(told["lost"][0], "evidence", statement="Ours.", without_records=True)
        await world.advance(days=14)
    yield told
    assert await world.violations() == []


@pytest.mark.parametrize("name", STORIES)
async def test_a_dispute_ends_in_the_books_and_nothing_is_charged_again(stories, name):
    merchant, bill = stories[name]
    dispute, bill = await dispute_of(merchant), await merchant.refresh(bill)
    ended = (dispute["state"], dispute["amount_cents"], bill["state"], bill["collected_cents"])

    # What a win gives back has been paid out, less the fee.
    later = sum(cents for _, cents in (await merchant.paid_out())[1:])
    assert (*ended, (await merchant.balance()).get("available", 0) + later) == STORIES[name][2]
    assert dispute["fee_cents"] == FEE
    assert len(await merchant.world.charges(bill)) == 1
    assert "PAYMENT_REVERSED" in pick(await merchant.of(bill, "notices"), "kind")
    assert await merchant.open_cases(bill) == ({"REPAID_TWICE"} if name == "refunded" else set())


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("won", ["opened", "evidence_submitted", "won", "reinstated"]),
        ("accepted", ["opened", "accepted"]),
        ("ignored", ["opened", *["deadline_near"] * 3, "lost"]),
    ],
)
async def test_the_merchant_is_told_and_reminded(stories, name, events):
    assert await stories[name][0].told("dispute.*") == [f"dispute.{each}" for each in events]


async def test_the_provider_gets_the_statement_and_the_ready_made_records(stories):
    merchant, bill = stories["won"]
    (theirs,) = await merchant.world.books("disputes", merchant_id=merchant.id)
    ours = await merchant.get(f"/v1/disputes/{(await dispute_of(merchant))['id']}/evidence")

    assert theirs["evidence"] == ours["text"]
    assert ours["text"].startswith("The meter was read on site.")
    for fact in CONSENT["evidence"], bill["external_id"], "UPCOMING: $100.00", "attempt.succeeded":
        assert fact in ours["text"]
    (plain,) = await merchant.world.books("disputes", merchant_id=stories["lost"][0].id)
    assert plain["evidence"] == "Ours."


async def test_disputed_money_cannot_be_refunded_and_a_decided_dispute_not_answered(stories):
    merchant, bill = stories["part"]
    refund = {"bill_id": bill["id"], "amount_cents": 5_001}
    accept = f"/v1/disputes/{(await dispute_of(merchant))['id']}/accept"

    assert refusal(await merchant.send("POST", "/v1/refunds", json=refund)) == (
        409,
        "ABOVE_REFUNDABLE",
    )
    assert refusal(await merchant.send("POST", accept)) == (409, "DISPUTE_NOT_OPEN")


async def test_a_dispute_stops_a_refund_that_is_reserved_and_not_yet_sent(world, merchant):
    async with world.controlled(dispute_days=1):
        bill = await merchant.pay_now("dispute")
        await world.advance()
    await world.advance(to=(world.now + timedelta(days=1, seconds=-20)).isoformat())
    async with world.controlled(outage=True):
        refund = await merchant.refund(bill, 10_000)
        await world.advance()
        assert await merchant.balance() == {"in_transit": 10_000}
        await world.advance(seconds=20)
    await world.advance(hours=1)

    refund = await merchant.get(f"/v1/refunds/{refund['id']}")
    assert (refund["state"], refund["reason"]) == ("FAILED", "NOT_REFUNDABLE")
    assert await merchant.refunded() == []


async def test_a_dispute_between_reservation_and_sending_leaves_only_the_rest_to_be_paid(
    world, merchant
):
    await merchant.agree(approval_above_cents=25_000)
    async with world.controlled(dispute_days=7):
        await merchant.pay_now("dispute")
        await merchant.pay_now("ok", amount_cents=20_000)
        await world.advance(days=6)
    assert pick(await merchant.list("/v1/payouts"), "reason") == ["NEEDS_APPROVAL"]
    await world.advance(days=5)

    payouts = await merchant.list("/v1/payouts")
    assert pick(payouts, "state", "reason") == [("FAILED", "BALANCE_CHANGED"), ("COMPLETED", "")]
    assert await merchant.paid_out() == [("succeeded", 19_680 + NET - 10_000)]
    assert await merchant.list("/v1/cases", kind="PAYOUT_NEEDS_APPROVAL", state="OPEN") == []


async def test_a_debit_dishonoured_after_payout_is_a_debt_and_waits_for_a_decision(world, merchant):
    async with world.controlled(dispute_days=9):
        bill = await merchant.pay_now("late_return", "ok", rail="becs")
        await world.advance(days=14)

    assert await merchant.paid_out() == [("succeeded", 9_900)]
    assert pick(await merchant.collections(bill), "state") == ["REVERSED"]
    assert (await merchant.state(bill), await merchant.balance()) == (
        "EXCEPTION",
        {"available": -10_000},
    )
    assert await merchant.told("bill.reversed") == ["bill.reversed"]
    assert await world.charges(bill) == [("reversed", 10_000)]
    debts = await merchant.list("/v1/cases", kind="MERCHANT_DEBT", state="OPEN")
    assert pick(debts, "amount_cents") == [10_000]
