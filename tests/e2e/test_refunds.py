"""Money that goes back to the payer. A $100 card charge nets $98.30."""

import asyncio

import pytest
from world import pick, refusal

NET = 9_830


async def collected(merchant, *tokens, days=0, **terms):
    bill = await merchant.pay_now(*tokens or ["ok"], **terms)
    await merchant.world.advance(days=days)
    return bill


async def shown(merchant, refund, *names):
    return pick([await merchant.get(f"/v1/refunds/{refund['id']}")], *names)[0]


def ask(merchant, bill, cents, **options):
    body = {"bill_id": bill["id"], "amount_cents": cents}
    return merchant.send("POST", "/v1/refunds", json=body, **options)


async def test_refunds_before_payout_come_out_of_it_and_the_bill_stays_paid(world, merchant):
    part, whole = [await merchant.pay_now("ok") for _ in range(2)]
    await world.advance()
    first = await merchant.refund(part, 3_000)
    await merchant.refund(whole, 10_000)
    await world.advance()
    assert (first["state"], await shown(merchant, first, "state")) == ("REQUESTED", "SUCCEEDED")
    assert await merchant.balance() == {"pending": 7_000}

    await world.advance(days=6)
    assert await merchant.refunded() == [("succeeded", 3_000), ("succeeded", 10_000)]
    assert await merchant.paid_out() == [("succeeded", 2 * NET - 13_000)]
    bills = [await merchant.refresh(bill) for bill in (part, whole)]
    assert pick(bills, "state", "refunded_cents") == [("COLLECTED", 3_000), ("COLLECTED", 10_000)]
    assert await world.charges(whole) == [("succeeded", 10_000)]
    assert pick(await merchant.of(part, "notices"), "kind", "amount_cents")[-1] == ("REFUND", 3_000)
    (traced,) = (await merchant.get("/v1/trace", reference=first["id"]))["timelines"]
    assert "refund.succeeded" in pick(traced["data"], "type")


async def test_refunds_at_once_never_repay_more_than_was_collected(world, merchant):
    bill, unpaid = await collected(merchant), await merchant.bill("ok")
    answers = await asyncio.gather(*(ask(merchant, bill, 3_000) for _ in range(20)))
    once = {"headers": {"Idempotency-Key": "the rest"}}
    repeats = await asyncio.gather(*(ask(merchant, bill, 1_000, **once) for _ in range(5)))
    await world.advance()

    assert [refusal(a) for a in answers if a.is_error] == [(409, "ABOVE_REFUNDABLE")] * 17
    assert len({answer.json()["id"] for answer in repeats}) == 1
    assert sorted(cents for _, cents in await merchant.refunded()) == [1_000, *[3_000] * 3]
    assert refusal(await ask(merchant, bill, 1)) == (409, "ABOVE_REFUNDABLE")
    assert refusal(await ask(merchant, unpaid, 1)) == (409, "ABOVE_REFUNDABLE")
    assert refusal(await ask(merchant, {"id": "bill_none"}, 1)) == (404, "BILL_NOT_FOUND")
    await merchant.cancel(unpaid)


async def test_a_refund_with_no_funds_waits_says_so_and_goes_ahead_of_the_next_payout(
    world, merchant
):
    bill = await collected(merchant, days=6)
    waiting, unwanted = await merchant.refund(bill, 9_000), await merchant.refund(bill, 1_000)
    await world.advance()
    await merchant.post(f"/v1/refunds/{unwanted['id']}/cancel")
    await collected(merchant, amount_cents=5_000, days=6)
    assert await shown(merchant, waiting, "state", "reason") == ("REQUESTED", "NO_FUNDS")
    assert await merchant.open_cases(bill) == {"REFUND_UNFUNDED"}
    assert (await merchant.refunded(), await merchant.paid_out()) == ([], [("succeeded", NET)])

    await collected(merchant, days=6)
    assert await merchant.refunded() == [("succeeded", 9_000)]
    assert (await merchant.paid_out())[1:] == [("succeeded", 4_905 + NET - 9_000)]
    assert await merchant.open_cases(bill) == set()
    assert set(await merchant.told("refund.*")) == {
        "refund.waiting",
        "refund.failed",
        "refund.succeeded",
    }


async def test_a_top_up_funds_a_refund_that_waits(world, merchant):
    refund = await merchant.refund(await collected(merchant, days=6), 10_000)
    await world.operator.post(
        "/v1/top-ups", merchant_id=merchant.id, amount_cents=10_000, bank_reference="1"
    )
    await world.advance()

    assert (await shown(merchant, refund, "state"), await merchant.balance()) == ("SUCCEEDED", {})


# The provider's control: the refund's state at once and a week on, and the provider's own record.
OUTCOMES = {
    "ok": ("PENDING", "SUCCEEDED", "succeeded"),
    "fail": ("PENDING", "FAILED", "declined"),
    "return": ("PENDING", "RETURNED", "reversed"),
    "drop_answer": ("UNKNOWN", "SUCCEEDED", "succeeded"),
    "unknown_reference": ("UNKNOWN", "SUCCEEDED", "succeeded"),
    "unknown_forever": ("UNKNOWN", "UNKNOWN", "pending"),
}


def rail_for(control):
    """A card's refund has its result at once, and so its webhook comes before any look-up."""
    return "card" if control == "unknown_reference" else "payto"


@pytest.fixture(scope="module")
async def outcomes(module_world):
    """A refund of $40 for each, which all go through one run of the clock."""
    world, made = module_world, {}
    merchants = {control: await world.merchant() for control in OUTCOMES}
    bills = {
        control: await each.pay_now("ok", rail=rail_for(control))
        for control, each in merchants.items()
    }
    await world.advance()
    for control, merchant in merchants.items():
        async with world.controlled(refunds=control):
            refund = await merchant.refund(bills[control], 4_000)
            await world.advance()
        made[control] = merchant, bills[control], refund, await shown(merchant, refund, "state")
    await world.advance(days=13)
    return made


@pytest.mark.parametrize("control", OUTCOMES)
async def test_a_refund_ends_as_the_providers_books_say(outcomes, control):
    merchant, bill, refund, at_once = outcomes[control]
    state = await shown(merchant, refund, "state")
    ((at_provider, _),) = await merchant.refunded()
    assert (at_once, state, at_provider) == OUTCOMES[control]

    net = NET if rail_for(control) == "card" else 9_900
    lost = state in ("FAILED", "RETURNED")
    assert sum(cents for _, cents in await merchant.paid_out()) == net - 4_000 * (not lost)
    assert (await merchant.refresh(bill))["refunded_cents"] == 4_000 * (state == "SUCCEEDED")
    cases = {"REFUND_FAILED"} if lost else {"UNKNOWN_OUTCOME"} if state == "UNKNOWN" else set()
    assert await merchant.open_cases(bill) == cases


async def test_what_follows_a_refund_that_went_wrong(outcomes, world):
    # It was kept, and matched once the look-up had given the refund its reference.
    strays = await world.operator.list("/v1/cases", kind="UNMATCHED_EVENT")
    assert pick(strays, "state") == ["RESOLVED"]

    merchant, bill, refund, _ = outcomes["unknown_forever"]
    assert refusal(await ask(merchant, bill, 6_001)) == (409, "ABOVE_REFUNDABLE")
    word = {"state": "FAILED", "reason": "The provider wrote to us.", "evidence": "Ticket 7"}
    await world.operator.post(f"/v1/refunds/{refund['id']}/resolve", **word)
    await world.advance()
    assert await merchant.balance() == {"available": 4_000}

    merchant, bill, _, _ = outcomes["fail"]
    await merchant.refund(bill, 10_000)
    await world.advance()
    assert await merchant.open_cases(bill) == {"REFUND_UNFUNDED"}


async def test_a_whole_refund_of_instalments_goes_back_by_each_charge(world, merchant):
    bill = await merchant.bill("ok")
    plan = [{"amount_cents": c, "due_date": world.day(d)} for c, d in ((4_000, 2), (6_000, 3))]
    await merchant.post("/v1/settings", payouts={"paused": True})
    await merchant.post(f"/v1/bills/{bill['id']}/plan", instalments=plan)
    await world.advance(days=4)
    refund = await merchant.refund(bill, 10_000)
    await world.advance()

    assert await shown(merchant, refund, "state", "refunded_cents") == ("SUCCEEDED", 10_000)
    assert pick(refund["parts"], "amount_cents") == [6_000, 4_000]
    assert sorted(await merchant.refunded()) == [("succeeded", 4_000), ("succeeded", 6_000)]


async def test_money_taken_twice_is_refunded_by_itself(world, merchant):
    bill = await merchant.bill("late_success", "ok", due_date=world.day(3))
    await world.advance(days=10)

    assert await world.charges(bill) == [("succeeded", 10_000)] * 2
    assert await merchant.refunded() == [("succeeded", 10_000)]
    assert pick([await merchant.refresh(bill)], "state", "collected_cents") == [
        ("COLLECTED", 10_000)
    ]
    assert "EXCESS_HELD" not in await merchant.open_cases(bill)
    assert sum(cents for _, cents in await merchant.paid_out()) <= NET


async def test_a_refund_of_money_taken_twice_that_comes_back_waits_for_the_merchant(
    world, merchant
):
    async with world.controlled(refunds="return"):
        bill = await merchant.bill("late_success", "ok", due_date=world.day(3))
        await world.advance(days=10)

    assert await merchant.refunded() == [("reversed", 10_000)]
    assert await merchant.open_cases(bill) >= {"REFUND_FAILED", "EXCESS_HELD"}
    for each in await merchant.collections(bill):
        kept = await merchant.send(
            "POST", f"/v1/collections/{each['id']}/keep", json={"reason": "."}
        )
        assert refusal(kept) == (409, "NOTHING_TO_KEEP")


async def test_a_payout_overtakes_no_refund_that_was_asked_for_before_it(world, merchant):
    await merchant.post("/v1/settings", payouts={"interval": "manual"})
    bill = await collected(merchant, days=5)
    await merchant.batch("refunds", [{"bill_id": bill["id"], "amount_cents": 10}] * 600)
    await merchant.post("/v1/payouts")
    await world.advance()

    assert await merchant.refunded() == [("succeeded", 10)] * 600
    assert await merchant.paid_out() == [("pending", NET - 6_000)]


async def test_money_that_a_bill_no_longer_owes_is_held_until_the_merchant_decides(world, merchant):
    cancelled = await merchant.pay_now("timeout_no_webhook")
    lowered = await merchant.pay_now("ok")
    await world.advance()
    await merchant.cancel(cancelled)
    await merchant.amend(lowered, amount_cents=7_000)
    await world.advance(days=6)
    assert (await merchant.balance(), await merchant.refunded()) == ({"owed_to_payers": 13_000}, [])
    assert await merchant.state(cancelled) == "EXCEPTION"

    await merchant.refund(cancelled, 10_000)
    (held,) = await merchant.collections(lowered)
    keep = (f"/v1/collections/{held['id']}/keep", {"reason": "Credited to the account."})
    await merchant.post(keep[0], **keep[1])
    await world.advance()
    assert await merchant.balance() == {"available": 3_000}
    assert await merchant.refunded() == [("succeeded", 10_000)]
    bills = [await merchant.refresh(bill) for bill in (cancelled, lowered)]
    assert pick(bills, "state", "collected_cents") == [("CANCELLED", 0), ("COLLECTED", 7_000)]
    assert await merchant.list("/v1/cases", state="OPEN") == []
    assert refusal(await merchant.send("POST", keep[0], json=keep[1])) == (409, "NOTHING_TO_KEEP")
