"""The sandbox provider as its callers see it."""

import asyncio
from collections import Counter

import aiohttp
import pytest
from processes import until

from sparelane.core.v1.runtime_pb2 import StatusRequest, StatusResponse


async def read_report(sandbox):
    lines = []
    while True:
        after = lines[-1]["sequence"] if lines else 0
        if not (page := (await sandbox.get("/v1/report", after=after, limit=100))["data"]):
            return lines
        lines += page


async def test_a_charge_is_answered_announced_and_booked(sandbox):
    key = sandbox.key("a")
    status, charge = await sandbox.send(key, "ok:42")
    now = (await sandbox.rest()).now_at.ToJsonString()

    assert status == 200
    assert charge == {
        "id": charge["id"],
        "kind": "charge",
        "status": "succeeded",
        "code": "",
        "revivable": False,
        "payment_id": key,
        "merchant_id": sandbox.merchant_id,
        "payer_id": "cus_1",
        "token": "ok:42",
        "amount_cents": 10_000,
        "currency": "AUD",
        "updated_at": now,
    }
    assert await sandbox.get(f"/v1/charges/{key}") == charge
    (event,) = sandbox.gateway.about(key)
    assert (event["type"], event["timestamp"], event["data"]) == ("charge.succeeded", now, charge)
    assert (await sandbox.get("/books/charges", bill_id=f"bill-{key}"))["data"] == [
        {
            "id": charge["id"],
            "payment_id": key,
            "merchant_id": sandbox.merchant_id,
            "bill_id": f"bill-{key}",
            "amount_cents": 10_000,
            "fee_cents": 170,
            "rail": "card",
            "token": "ok:42",
            "provider": "sandbox",
            "status": "succeeded",
            "created_at": now,
            "updated_at": now,
            "settled_at": None,
        }
    ]


async def test_a_key_makes_one_charge_and_a_new_key_another(sandbox):
    key = sandbox.key("a")
    answers = await asyncio.gather(*(sandbox.send(key) for _ in range(20)))
    assert answers == [answers[0]] * 20
    assert (await sandbox.send(key, amount_cents=1))[0] == 422
    await sandbox.send(sandbox.key("b"), payment_id=key, bill_id=f"bill-{key}")
    assert [entry["status"] for entry in await sandbox.book()] == ["succeeded"] * 2


async def test_a_cancelled_key_never_charges(sandbox):
    key = sandbox.key("with/slash")
    tombstone = (200, {"status": "cancelled", "kind": "charge"})
    assert await sandbox.ask("GET", f"/v1/charges/{key}") == (404, {"error": "not_found"})
    assert await sandbox.ask("POST", f"/v1/charges/{key}/cancel") == tombstone
    assert await sandbox.send(key) == tombstone
    assert await sandbox.ask("GET", f"/v1/charges/{key}") == tombstone
    assert await sandbox.book() == []


@pytest.mark.parametrize(
    ("token", "look_up", "repeat"),
    [
        ("timeout_then_success", 200, 200),
        ("timeout_no_webhook", 200, 200),
        ("timeout_not_received", 404, 200),
        ("unknown_forever", 500, 500),
    ],
)
async def test_a_dropped_connection_really_breaks(sandbox, token, look_up, repeat):
    key = sandbox.key("a")
    with pytest.raises((aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError)):
        await sandbox.send(key, token)
    assert (await sandbox.ask("GET", f"/v1/charges/{key}"))[0] == look_up
    assert len(await sandbox.book()) == (look_up != 404)
    assert (await sandbox.send(key, token))[0] == repeat
    assert len(await sandbox.book()) == 1


async def test_one_decline_for_each_merchant_and_whole_token(sandbox):
    async def statuses(names, token, **changes):
        sends = (sandbox.send(sandbox.key(name), token, **changes) for name in names)
        return Counter(charge["status"] for _, charge in await asyncio.gather(*sends))

    assert await statuses("abcde", "insufficient_funds_once") == {"declined": 1, "succeeded": 4}
    assert await statuses("f", "insufficient_funds_once") == {"succeeded": 1}
    assert await statuses("g", "insufficient_funds_once:2") == {"declined": 1}
    assert await statuses("h", "insufficient_funds_once", merchant_id="other") == {"declined": 1}


async def test_webhook_first_answers_only_after_the_acknowledgement(sandbox):
    await sandbox.rest()
    key = sandbox.key("a")
    sandbox.gateway.open.clear()
    sending = asyncio.create_task(sandbox.send(key, "webhook_first"))
    await until(lambda: sandbox.gateway.about(key))
    assert (await sandbox.get(f"/v1/charges/{key}"))["status"] == "succeeded"
    assert not sending.done()
    sandbox.gateway.open.set()
    assert (await asyncio.wait_for(sending, 3))[0] == 200


async def test_shuffled_webhooks_repeat_out_of_order(sandbox):
    await sandbox.send(key := sandbox.key("a"), "shuffled_webhooks")
    await sandbox.rest()
    events = sandbox.gateway.about(key)
    assert Counter((event["id"], event["type"]) for event in events) == {
        (events[0]["id"], "charge.succeeded"): 3,
        (events[-1]["id"], "charge.pending"): 3,
    }


async def test_a_reused_reference_is_the_same_merchants_and_shows_everywhere(sandbox):
    await sandbox.send(sandbox.key("a"), merchant_id="other")
    _, lender = await sandbox.send(sandbox.key("b"))
    await sandbox.rest()
    _, borrower = await sandbox.send(key := sandbox.key("c"), "reused_reference")
    await sandbox.run_out()
    lines = [line for line in await read_report(sandbox) if line["payment_id"] == key]
    reports = [borrower, sandbox.gateway.about(key)[0]["data"], *lines, *await sandbox.book()]
    assert [each["id"] for each in reports] == [lender["id"]] * 5


async def test_a_webhook_stays_due_until_it_is_acknowledged_or_refused(sandbox):
    sandbox.gateway.status = 429
    await sandbox.send(key := sandbox.key("a"))
    await until(lambda: len(sandbox.gateway.about(key)) >= 2)
    status = await sandbox.client.call(StatusRequest(), StatusResponse, to="sandbox")
    assert status.next_timer_at == status.now_at
    sandbox.gateway.status = 400
    await sandbox.rest()
    assert len({event["id"] for event in sandbox.gateway.about(key)}) == 1


async def test_the_report_explains_the_balance(sandbox):
    await sandbox.run_out()
    before = (await sandbox.get("/books/balance"))["balance_cents"]
    await sandbox.send(sandbox.key("debit"), rail="becs")
    await sandbox.send(sandbox.key("dispute"), "dispute")
    for control in "return", "fail", "ok":
        await sandbox.control(payouts=control)
        await sandbox.send(sandbox.key(control), "account", "payouts", rail="becs")
    await sandbox.run_out()

    lines = [each for each in await read_report(sandbox) if sandbox.merchant_id in each.values()]
    names = [(line["payment_id"].partition("-")[2], line["status"]) for line in lines]
    assert sorted(names) == [
        ("debit", "succeeded"),
        ("dispute", "disputed"),
        ("dispute", "succeeded"),
        ("ok", "succeeded"),
        ("return", "returned"),
        ("return", "succeeded"),
    ]
    assert await sandbox.get("/books/balance") == {"balance_cents": before - 100 - 170 - 1500}
    payouts = await sandbox.book("payouts")
    assert [entry["status"] for entry in payouts] == ["reversed", "declined", "succeeded"]
    assert await sandbox.book("refunds") == []


async def test_rival_refunds_never_pass_their_charge(sandbox):
    _, charge = await sandbox.send(sandbox.key("a"))
    terms = {"kind": "refunds", "charge_reference": charge["id"], "amount_cents": 3_000}
    await sandbox.control(refunds="unknown_reference")
    with pytest.raises(aiohttp.ClientError):
        await sandbox.send(sandbox.key("first"), **terms)
    await sandbox.control(refunds="ok")
    await asyncio.gather(*(sandbox.send(sandbox.key(n % 5), **terms) for n in range(10)))
    await sandbox.rest()

    refunds = await sandbox.book("refunds")
    assert Counter(each["status"] for each in refunds) == {"succeeded": 3, "declined": 3}
    assert {each["bill_id"] for each in refunds} == {f"bill-{sandbox.key('a')}"}
    assert refunds[0]["id"] in [event["data"]["id"] for event in sandbox.gateway.about("")]
    assert [each["status"] for each in await sandbox.book()] == ["succeeded"]


async def test_a_charge_is_reversed_until_its_dispute_is_won(sandbox):
    await sandbox.control(dispute_days=0)
    await sandbox.send(key := sandbox.key("a"), "dispute")
    (dispute,) = await sandbox.book("disputes")
    path = f"/v1/disputes/{dispute['id']}"
    assert (await sandbox.book())[0]["status"] == "reversed"
    for evidence in "é" * 20_000, "Too late.":
        status, body = await sandbox.ask("POST", f"{path}/submit", json={"evidence": evidence})
        assert (status, body["dispute"]["state"]) == (200, "under_review")
    await sandbox.run_out()

    assert (await sandbox.book("disputes"))[0]["evidence"] == "é" * 20_000
    assert (await sandbox.book())[0]["status"] == "succeeded"
    told = [event["type"] for event in sandbox.gateway.about(key)]
    assert told == ["charge.succeeded", "dispute.opened", "dispute.under_review", "dispute.won"]
    assert (await sandbox.ask("GET", f"{path}0"))[0] == 404


async def test_an_outage_and_a_rate_limit_do_nothing(sandbox):
    await sandbox.control(outage=True)
    assert await sandbox.send(sandbox.key("a")) == (503, {"error": "unavailable"})
    await sandbox.control(outage=False, rate_limit_per_second=2)
    answers = await asyncio.gather(*(sandbox.send(sandbox.key(n)) for n in range(30)))
    assert (429, {"error": "rate_limited"}) in answers
    assert len(await sandbox.book()) == sum(status == 200 for status, _ in answers) >= 2


async def test_bad_requests_are_refused_and_store_nothing(sandbox):
    for changes in {"amount_cents": 0}, {"amount_cents": 2**63}, {"rail": "x"}, {"token": "\0"}:
        status, body = await sandbox.send(sandbox.key("a"), **changes)
        assert (status, next(iter(changes)) in body["detail"]) == (400, True)
    assert (await sandbox.send(""))[0] == 400
    assert (await sandbox.ask("GET", "/v1/report?limit=1001"))[0] == 400
    assert (await sandbox.ask("POST", "/controls", json={"outrage": True}))[0] == 400
    wrong_key = {"Authorization": "Bearer wrong"}
    assert (await sandbox.ask("GET", "/v1/report", headers=wrong_key))[0] == 401
    assert await sandbox.book() == []


async def test_being_killed_loses_and_doubles_nothing(sandbox):
    await sandbox.control(settlement_delay_days=3)
    keys = [sandbox.key(n) for n in range(1500)]
    sending = asyncio.gather(*map(sandbox.send, keys), return_exceptions=True)
    await until(lambda: sandbox.gateway.about(keys[0]))
    await sandbox.kill()
    before = await sending
    after = await asyncio.gather(*map(sandbox.send, keys))
    await sandbox.run_out()

    assert all(old == new for old, new in zip(before, after, strict=True) if type(old) is tuple)
    assert (await sandbox.get("/controls"))["settlement_delay_days"] == 3
    assert sorted(entry["payment_id"] for entry in await sandbox.book()) == sorted(keys)
    events = {(event["data"]["payment_id"], event["id"]) for event in sandbox.gateway.received}
    announced = Counter(key for key, _ in events)
    settled = Counter(line["payment_id"] for line in await read_report(sandbox))
    assert {(announced[key], settled[key]) for key in keys} == {(1, 1)}
