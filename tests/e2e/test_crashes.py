"""Stops and starts, each at the moment that matters. `test_faults` has every kind of fault."""

import asyncio
import os
import signal
from collections import Counter
from contextlib import asynccontextmanager
from datetime import datetime

import httpx
import pytest
from processes import until
from world import pick, run_world

# The mandates' tokens, and what the provider's books should show for such a bill.
MIX = {
    ("ok",): ["succeeded"],
    ("hard_decline", "ok"): ["declined", "succeeded"],
    ("insufficient_funds_once",): ["declined", "succeeded"],
    ("timeout_no_webhook", "ok"): ["succeeded"],
    ("timeout_not_received", "ok"): ["succeeded"],
}
METHODS = [*MIX, *[("ok",)] * 5] * 10
NET = 9_830


async def submit(world):
    """300 bills of three merchants, all of which fall due in one day."""
    merchants = [await world.merchant() for _ in range(3)]
    return {each: await each.bills(METHODS, due_date=world.day(3)) for each in merchants}


@asynccontextmanager
async def under_way(world, kind, days):
    """Runs the clock, and enters the block once the provider has a new `charge` or `payout`."""
    async with world.database("sandbox") as db:
        count = "SELECT count(*) FROM payments WHERE kind = $1"
        before = await db.fetchval(count, kind)
        run = asyncio.create_task(world.advance(days=days))
        while await db.fetchval(count, kind) == before:
            assert not run.done(), f"The run ended with no {kind}."
            await asyncio.sleep(0.005)
    assert not run.done()
    yield
    await run


async def restart(world, name, by=signal.SIGKILL):
    pid = world.stack.ready.pids[name]
    os.kill(pid, by)
    await until(lambda: world.stack.ready.pids[name] != pid)


async def assert_collected_and_paid_once(world, submitted):
    for merchant, bills in submitted.items():
        charges = {bill["id"]: [] for bill in bills}
        for charge in await world.books("charges", merchant_id=merchant.id):
            charges[charge["bill_id"]].append(charge["status"])
        assert list(charges.values()) == [MIX[tokens] for tokens in METHODS]
        assert Counter(pick(await merchant.list("/v1/bills"), "state")) == {"COLLECTED": len(bills)}
        paid = await merchant.paid_out()
        assert {status for status, _ in paid} == {"succeeded"}
        assert sum(cents for _, cents in paid) == NET * len(bills)
        assert await merchant.balance() == {}
        assert await merchant.list("/v1/cases", state="OPEN") == []
        notices = await merchant.of(bills[0], "notices")
        assert pick(notices, "kind") == ["UPCOMING", "RECEIPT"]
        told = pick(await merchant.timeline(bills[0]), "type")
        assert (told.count("bill.collected"), told.count("payout.completed")) == (1, 1)


async def test_killing_the_senders_in_mid_run_loses_and_doubles_nothing(world):
    submitted = await submit(world)

    async with under_way(world, "charge", days=2):
        await restart(world, "attempts")
    async with under_way(world, "payout", days=8):
        await restart(world, "payouts")

    await assert_collected_and_paid_once(world, submitted)


async def test_a_bill_submitted_while_attempts_is_down_is_collected_later(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok")

    os.kill(world.stack.ready.pids["attempts"], signal.SIGKILL)
    # A blocking call, because the supervisor that restarts it runs on this event loop.
    bill = httpx.post(  # noqa: ASYNC210
        f"{world.stack.ready.gateway}/v1/bills",
        json=merchant.terms(customer, due_date=world.day(3)),
        headers={"Authorization": f"Bearer {merchant.key}"},
        timeout=60,
        trust_env=False,
    ).json()
    assert (bill["state"], bill["reason"]) == ("RECEIVED", "MANDATE_CHECK_PENDING")
    await world.advance(days=1)

    assert await world.charges(bill) == [("succeeded", 10_000)]


async def test_sigterm_of_attempts_under_load_leaves_nothing_unknown(world, merchant):
    await merchant.bills([("ok",), ("webhook_first",)] * 300, due_date=world.day(3))

    # The clock stops where the charges go, so no look-up hides an UNKNOWN.
    async with under_way(world, "charge", days=1):
        await restart(world, "attempts", signal.SIGTERM)

    assert pick(await merchant.list("/v1/attempts"), "state") == ["SUCCEEDED"] * 600
    assert await merchant.list("/v1/cases") == []
    assert len(await world.books("charges", merchant_id=merchant.id)) == 600


@pytest.mark.slow
async def test_a_stack_that_is_stopped_and_started_on_its_data_carries_on(tmp_path):
    async with run_world(own_servers=True, data=tmp_path) as first:
        submitted = await submit(first)
        await first.advance(days=1)
        states = Counter(pick(await first.operator.list("/v1/attempts"), "state"))
        assert states["UNKNOWN"] == 60

    async with run_world(own_servers=True, data=tmp_path) as second:
        second.now = first.now
        clock = await second.operator.get("/v1/sandbox/clock")
        assert datetime.fromisoformat(clock["now_at"]) == first.now
        for merchant in submitted:
            merchant.world = second
        await second.advance(days=9)

        await assert_collected_and_paid_once(second, submitted)
        assert await second.violations() == []
