"""Pauses and parked events, judged by the provider's books."""

from functools import partial

import pytest
from bank_files import debit, issue, refused
from command_line import sparelane
from world import pick, refusal

from sparelane_cli.bench.faults.accounts import account_for
from sparelane_cli.bench.faults.clients import Merchant as Told
from sparelane_cli.bench.faults.clients import Owed
from sparelane_cli.rest import connect


@pytest.fixture
def command(world):
    async def run(*arguments):
        return await sparelane(*arguments, "--data", str(world.stack.data))

    return run


async def pause(world, kind, **whose):
    await world.operator.post(f"/v1/pauses/{kind}", reason="A drill", **whose)
    return partial(world.operator.post, f"/v1/pauses/{kind}/resume", **whose)


async def calls_logged(world, call):
    return await world.operator.list("/v1/audit-log", call=call, accepted="true")


async def test_a_pause_of_one_merchant_holds_its_charges_and_nobody_elses(world, merchant, command):
    other = await world.merchant()
    lost = await merchant.pay_now("timeout_not_received")
    await world.advance()
    held, cancelled = await merchant.bills([("ok",)] * 2, due_date=world.day(4))
    free = await other.bill("ok", due_date=world.day(4))

    paused = await command("pause", "charging", "--merchant", merchant.id, "--reason", "A drill")
    assert paused.stdout == f"Paused charging for {merchant.id}.\n"
    at_once = await merchant.pay_now("ok", due_date=world.day(60))
    await world.advance(days=2)
    await merchant.cancel(cancelled)
    await world.advance()

    assert await world.books("charges", merchant_id=merchant.id) == []
    assert await world.charges(free) == [("succeeded", 10_000)]
    assert await merchant.state(cancelled) == "CANCELLED"
    # Nobody would expect it days later, so it fails and says why.
    assert (await merchant.refresh(at_once))["pay_now_failure"] == "PAUSED"
    assert "Paused: charging, for 1 merchant, since" in (await command("status")).stdout
    (entry,) = await calls_logged(world, "PauseCharging")
    assert (entry["merchant_id"], entry["person"]) == (merchant.id, "root")

    assert (await command("resume", "all", "--merchant", merchant.id)).status == 0
    await world.advance(days=1)

    assert await world.charges(held) == [("succeeded", 10_000)]
    assert await world.charges(cancelled) == await world.charges(at_once) == []
    assert await world.charges(lost) == []
    assert await world.operator.list("/v1/cases", kind="SENDING_PAUSED", state="OPEN") == []
    await merchant.cancel(at_once)
    await merchant.cancel(lost)


async def test_a_window_that_runs_out_in_a_pause_opens_again_within_the_mandate(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok", days_after_due=1)
    bounded = await merchant.post("/v1/bills", **merchant.terms(customer, due_date=world.day(4)))
    bill = await merchant.bill("ok", due_date=world.day(4))
    resume_own = await pause(world, "charging", merchant_id=merchant.id)
    resume_all = await pause(world, "charging")
    await world.advance(days=14)
    await resume_all()
    await world.advance(days=2)
    assert await world.charges(bill) == []

    await resume_own()
    await world.advance()

    assert await world.charges(bill) == [("succeeded", 10_000)]
    assert pick(await merchant.attempts(bill), "reason") == ["PAUSED", "PRIMARY_METHOD"]
    assert pick(await merchant.of(bill, "notices"), "kind") == ["UPCOMING", "UPCOMING", "RECEIPT"]
    assert await world.charges(bounded) == []
    shown = await merchant.refresh(bounded)
    assert (shown["state"], shown["reason"]) == ("VALIDATED", "OUTSIDE_MANDATE_WINDOW")


async def test_a_pause_of_payouts_holds_refunds_too(world, merchant):
    bill = await merchant.pay_now("ok")
    resume = await pause(world, "payouts")
    await world.advance()
    await merchant.refund(bill, 1_000)
    await world.advance(days=6)
    assert await merchant.paid_out() == await merchant.refunded() == []
    assert pick(await world.operator.list("/v1/pauses/payouts", in_force="true"), "reason") == [
        "A drill"
    ]

    await resume()
    await world.advance(days=4)

    assert await merchant.paid_out() == [("succeeded", 8_830)]
    assert await merchant.refunded() == [("succeeded", 1_000)]
    assert await refused(world, "/v1/pauses/payouts/resume") == "NOT_PAUSED"
    unknown = {"merchant_id": "mer_0", "reason": "A drill"}
    assert await refused(world, "/v1/pauses/payouts", **unknown) == "MERCHANT_NOT_FOUND"


async def test_a_pause_keeps_lines_out_of_a_bank_file_and_a_file_from_the_bank(world, merchant):
    await debit(merchant, 111)
    await debit(await world.merchant(), 222)
    await world.advance()
    resume_own = await pause(world, "charging", merchant_id=merchant.id)
    path, items = await issue(world, "debit")
    assert list(items) == [222]

    resume_all = await pause(world, "charging")
    assert await refused(world, f"{path}/download") == "SENDING_PAUSED"
    assert await refused(world, "/v1/debit-files") == "SENDING_PAUSED"
    await resume_all()
    await resume_own()
    assert list((await issue(world, "debit"))[1]) == [111]


async def test_a_parked_event_is_listed_and_then_replayed_or_discarded(world, merchant, command):
    mended, hopeless = [await merchant.bill("ok", due_date=world.day(n)) for n in (4, 5)]
    rule = "ALTER TABLE attempts ADD CONSTRAINT bad CHECK (subject_id NOT IN ({})) NOT VALID"
    async with world.database("attempts") as db:
        await db.execute(rule.format(f"'{mended['id']}', '{hopeless['id']}'"))
        await world.advance(days=3)
        await merchant.cancel(hopeless)
        await world.advance()

        listed = (await command("parked", "list", "--json")).json["data"]
        assert pick(listed, "subject_id", "type", "error") == [
            (mended["id"], "lease.issued", "CheckViolationError 23514"),
            (hopeless["id"], "lease.issued", "CheckViolationError 23514"),
            (hopeless["id"], "bill.cancel_requested", ""),
            (hopeless["id"], "lease.recalled", ""),
        ]
        path = "/v1/services/attempts/parked-events"
        page = await world.operator.get(path, limit=2)
        rest = await world.operator.get(path, cursor=page["next_cursor"])
        assert pick(page["data"] + rest["data"], "id") == pick(listed, "id")
        still = await command("parked", "replay", "attempts", listed[0]["id"])
        assert (still.status, "fails with CheckViolationError" in still.stderr) == (1, True)
        await db.execute("ALTER TABLE attempts DROP CONSTRAINT bad")

    assert (await world.operator.post(f"{path}/{listed[0]['id']}/replay"))["applied"] == 1
    given_up = await world.operator.post(f"{path}/{listed[1]['id']}/discard", reason="Cancelled")
    assert (given_up["applied"], given_up["blocker"]) == (2, None)
    await world.advance()

    assert await world.charges(mended) == [("succeeded", 10_000)]
    assert await world.charges(hopeless) == await world.operator.list(path) == []
    assert await world.operator.list("/v1/cases", kind="PARKED_EVENT", state="OPEN") == []
    assert len(await world.operator.list("/v1/cases", kind="DISCARDED_EVENT")) == 1
    replays = await calls_logged(world, "ReplayParkedEvent")
    assert pick(replays, "about_ids") == [[mended["id"]]] * 2
    assert await refused(world, f"{path}/{listed[0]['id']}/replay") == "PARKED_EVENT_NOT_FOUND"
    nowhere = await world.operator.send("GET", "/v1/services/nobody/parked-events")
    assert refusal(nowhere) == (404, "SERVICE_NOT_FOUND")


async def test_the_fault_runs_accounts_find_what_is_lost_or_doubled(world, merchant):
    kept, unasked = [await merchant.pay_now("ok") for _ in range(2)]
    await world.advance(days=7)
    told = Told(None, merchant.key, [], "")
    told.bills = {
        kept["external_id"]: Owed(kept["id"], 10_000, refunds=[5]),
        unasked["external_id"]: Owed(unasked["id"], 10_000, cancelled=True),
    }
    told.added = dict.fromkeys(["man_gone", "man_named"])

    ready = world.stack.ready
    async with connect(ready.gateway, merchant.key) as api, connect(ready.sandbox, "") as provider:
        found = await account_for(told, api, provider, {"man_named"})

    # The cancellation, its charge, the refund in two places, and the mandate.
    assert [each.kind for each in found] == ["lost", "doubled", "lost", "lost", "lost"]
