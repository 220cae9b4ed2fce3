"""What a merchant or payer can do to a bill after it has been submitted."""

import json
import re
from datetime import date, datetime, timedelta

from sparelane.calendar import SYDNEY, Calendar


def path(bill, verb):
    return f"/v1/bills/{bill['id']}/{verb}"


def day_of(bill):
    return datetime.fromisoformat(bill["collect_at"]).astimezone(SYDNEY).date()


async def state(merchant, bill):
    bill = await merchant.refresh(bill)
    return bill["state"], bill["reason"]


async def refusal(merchant, where, **body):
    answer = await merchant.send("POST", where, json=body)
    return answer.status_code, answer.json()["code"]


async def test_a_draft_or_held_bill_is_charged_only_after_its_release(world, merchant):
    draft, held = await merchant.bill("ok", draft=True), await merchant.bill("ok")
    sent = await merchant.bill("ok", rail="becs", due_date=str(world.today + timedelta(days=9)))
    assert (draft["state"], draft["collect_at"]) == ("DRAFT", None)
    assert (await merchant.post(path(held, "hold")))["state"] == "DRAFT"
    await world.advance(sent["collect_at"])
    assert (await merchant.post(path(sent, "hold")))["state"] == "COLLECTING"

    await world.advance(held["collect_at"])
    assert await state(merchant, sent) == ("DRAFT", "")
    assert await world.charges(draft) == await world.charges(held) == []
    assert await merchant.list(path(draft, "notices")) == []

    await merchant.post("/v1/bills/batch-release", bills=[{"id": b["id"]} for b in (draft, held)])
    await world.advance(hours=23)
    assert await world.charges(draft) == await world.charges(held) == []
    await world.advance(hours=1)
    assert await world.charges(draft) == await world.charges(held) == [("succeeded", 10_000)]
    assert await world.charges(sent) == [("cancelled", 10_000)]


async def test_payments_made_elsewhere_lower_what_is_collected_and_can_be_undone(world, merchant):
    part, whole, undone, twice = [await merchant.bill("ok") for _ in range(4)]
    payments = [
        {"external_id": bill["external_id"], "amount_cents": cents, "reference": "BPAY 1"}
        for bill, cents in [
            (part, 4_000),
            (part, 4_000),
            (part, 1),
            (whole, 10_000),
            (undone, 10_000),
        ]
    ]
    results = (await merchant.post("/v1/external-payments/batch", payments=payments))["results"]
    assert results[0] == results[1]
    assert results[2]["error"]["code"] == "EXTERNAL_PAYMENT_EXISTS"
    assert await state(merchant, undone) == ("CANCELLED", "PAID_ELSEWHERE")
    for _ in range(2):
        await merchant.post(f"/v1/external-payments/{results[4]['payment']['id']}/reverse")
    again = await refusal(merchant, path(undone, "external-payments"), **payments[4])
    assert again == (409, "EXTERNAL_PAYMENT_REVERSED")

    await world.advance(part["collect_at"])
    assert await world.charges(part) == [("succeeded", 6_000)]
    assert await world.charges(whole) == []
    assert await world.charges(undone) == [("succeeded", 10_000)]
    assert await state(merchant, part) == ("COLLECTED", "")

    await merchant.post(path(twice, "external-payments"), amount_cents=10_000, reference="Cash")
    await world.advance(days=6)
    assert await state(merchant, twice) == ("EXCEPTION", "PAID_TWICE")
    assert await merchant.open_cases(twice) == {"EXCESS_HELD"}
    (payout,) = await merchant.list("/v1/payouts")
    allocations = await merchant.list(f"/v1/payouts/{payout['id']}/allocations")
    assert sum(each["gross_cents"] for each in allocations) == 16_000


async def test_a_failed_or_overdue_bill_is_charged_only_on_an_explicit_decision(world, merchant):
    await merchant.post("/v1/settings", retries={"card_tries": 1})
    failed, waiting = await merchant.bill("insufficient_funds_once"), await merchant.bill("ok")
    overdue = await merchant.bill("ok", due_date=str(world.today - timedelta(days=30)))
    assert await refusal(merchant, path(waiting, "retry")) == (409, "BILL_NOT_RETRYABLE")
    await world.advance(days=12)
    assert await state(merchant, failed) == ("FAILED", "INSUFFICIENT_FUNDS")
    assert await state(merchant, overdue) == ("VALIDATED", "OVERDUE")
    assert await refusal(merchant, path(waiting, "retry")) == (409, "BILL_PAID")

    held = await merchant.post(path(failed, "hold"))
    page = (await world.http.get(failed["payer_url"])).text
    assert (held["state"], held["held"]) == ("FAILED", True)
    assert ("on hold" in page, "<form" in page) == (True, False)
    await merchant.post(path(failed, "release"))

    await merchant.post("/v1/bills/batch-retry", bills=[{"id": b["id"]} for b in (failed, overdue)])
    await world.advance(hours=23)
    assert await world.charges(overdue) == []
    await world.advance(hours=1)
    assert await world.charges(failed) == [("declined", 10_000), ("succeeded", 10_000)]
    assert await world.charges(overdue) == [("succeeded", 10_000)]


async def test_a_reversed_bill_is_charged_again_only_on_an_explicit_decision(world, merchant):
    bill = await merchant.bill("late_return", due_date=str(world.today))
    await world.advance(days=23)
    assert (await state(merchant, bill))[0] == "EXCEPTION"
    await merchant.mandate(bill["customer_reference"], "ok")
    await world.advance(days=2)
    assert await world.charges(bill) == [("reversed", 10_000)]
    await merchant.post(path(bill, "retry"))
    await world.advance(days=1)
    assert await world.charges(bill) == [("reversed", 10_000), ("succeeded", 10_000)]


async def test_each_instalment_has_its_own_notice_and_window(world, merchant):
    # Above the mandate's ceiling as a whole, and under it in parts.
    bill, stopped = [await merchant.bill("ok", amount_cents=150_000) for _ in range(2)]
    assert bill["reason"] == "ABOVE_MANDATE_LIMIT"
    dues = [world.today + timedelta(days=days) for days in (5, 9, 13)]
    plan = [{"amount_cents": 50_000, "due_date": str(due)} for due in dues]
    for wrong in plan[:2], plan[::-1]:
        assert await refusal(merchant, path(bill, "plan"), instalments=wrong) == (
            422,
            "INVALID_PLAN",
        )
    impossible = [{"amount_cents": 150_000, "due_date": "2027-02-30"}]
    assert await refusal(merchant, path(bill, "plan"), instalments=impossible) == (
        422,
        "INVALID_FIELD",
    )
    for each in bill, stopped:
        await merchant.post(path(each, "plan"), instalments=plan, hardship=True)

    await world.advance(days=3)
    bill = await merchant.refresh(bill)
    assert (bill["state"], bill["plan"]) == ("PARTIALLY_COLLECTED", "HARDSHIP")
    assert (bill["outstanding_cents"], day_of(bill)) == (100_000, dues[1] - timedelta(days=3))
    await merchant.post(path(bill, "external-payments"), amount_cents=20_000, reference="Cash")
    assert (await merchant.post(path(stopped, "cancel")))["state"] == "CANCELLED"

    await world.advance(days=9)
    assert [cents for _, cents in await world.charges(bill)] == [50_000, 30_000, 50_000]
    assert await state(merchant, bill) == ("COLLECTED", "")
    kinds = [notice["kind"] for notice in await merchant.list(path(bill, "notices"))]
    assert kinds == ["NO_MANDATE", *["UPCOMING", "RECEIPT"] * 3]
    assert await world.charges(stopped) == [("succeeded", 50_000)]
    assert await merchant.open_cases(stopped) == set()


async def test_pay_now_charges_once_and_only_what_was_shown(world, merchant):
    paid, declined = await merchant.bill("ok"), await merchant.bill("insufficient_funds_once")
    payer = await world.payer(paid)
    for shown in {"version": 2}, {"amount_cents": "99.99"}:
        answer = await payer.pay(**shown)
        assert (answer.status_code, "has changed" in answer.text) == (409, True)
    assert (await payer.pay(version="x")).status_code == 422
    assert [(await payer.pay()).status_code for _ in range(2)] == [303, 409]
    await merchant.post(path(declined, "pay"), version=1, amount_cents=10_000)

    await world.advance()
    assert "This bill is paid" in (await world.http.get(paid["payer_url"])).text
    assert (await merchant.refresh(declined))["collect_at"] == declined["collect_at"]
    assert "did not go through" in (await world.http.get(declined["payer_url"])).text
    await world.advance(paid["collect_at"])
    assert await world.charges(paid) == [("succeeded", 10_000)]
    assert await world.charges(declined) == [("declined", 10_000), ("succeeded", 10_000)]


async def test_nobody_can_pay_or_retry_while_an_answer_is_lost(world, merchant):
    bill = await merchant.bill("timeout_no_webhook", "ok")
    await world.advance(bill["collect_at"])
    assert [attempt["state"] for attempt in await merchant.attempts(bill)] == ["UNKNOWN"]
    assert await refusal(merchant, path(bill, "retry")) == (409, "PAYMENT_IN_PROGRESS")
    page = await (await world.payer(bill)).pay()
    assert (page.status_code, "checking with your bank" in page.text) == (409, True)
    assert "<form" not in page.text

    await world.advance(minutes=5)
    assert await world.charges(bill) == [("succeeded", 10_000)]
    assert len(await merchant.list("/v1/collections", bill_id=bill["id"])) == 1


async def test_the_payer_authenticates_on_the_page_and_the_bill_is_collected(world, merchant):
    bill = await merchant.bill("authentication_required", "ok")
    await world.advance(bill["collect_at"])
    assert "confirm this payment yourself" in (await world.http.get(bill["payer_url"])).text
    await (payer := await world.payer(bill)).pay()
    await world.advance()
    (bank,) = re.findall(r'href="(http[^"]+)"', (await payer.get()).text)
    assert bank not in (await world.http.get(bill["payer_url"])).text
    assert (await world.http.post(bank)).status_code < 400
    await world.advance()
    assert await world.charges(bill) == [("declined", 10_000), ("succeeded", 10_000)]
    assert await state(merchant, bill) == ("COLLECTED", "")


async def test_a_new_description_does_not_disturb_a_debit(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok", rail="becs")
    bill = await merchant.post("/v1/bills", **(terms := merchant.terms(customer)))
    await world.advance(bill["collect_at"])
    amended = await merchant.post("/v1/bills", **terms, description="Water", amend=True)
    assert (amended["version"], amended["state"]) == (2, "COLLECTING")
    await world.advance()
    assert await world.charges(bill) == [("pending", 10_000)]


async def test_amend_keeps_what_is_absent_and_clears_what_is_empty(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok")
    terms = merchant.terms(customer)
    await merchant.post("/v1/bills", **terms, description="Water", mandate_id="man_other")
    kept = await merchant.post("/v1/bills", **terms, amend=True)
    assert (kept["version"], kept["description"], kept["mandate_id"]) == (1, "Water", "man_other")
    freed = await merchant.post("/v1/bills", **terms, amend=True, mandate_id="")
    assert (freed["version"], freed["description"], freed["state"]) == (2, "Water", "SCHEDULED")
    assert await refusal(merchant, "/v1/bills", **terms, version=10**9) == (422, "INVALID_FIELD")


async def test_a_cancellation_that_meets_an_outage_is_asked_for_again(world, merchant):
    bill = await merchant.bill("ok", rail="becs")
    await world.advance(bill["collect_at"])
    await world.control(outage=True)
    await merchant.post(path(bill, "cancel"))
    await world.advance(minutes=5)
    await world.control(outage=False)
    await world.advance(minutes=10)
    assert await world.charges(bill) == [("cancelled", 10_000)]
    assert (await state(merchant, bill))[0] == "CANCELLED"


async def test_a_mandate_that_comes_during_a_debit_is_used_when_that_fails(world, merchant):
    bill = await merchant.bill("hard_decline", rail="becs")
    await world.advance(bill["collect_at"])
    await merchant.mandate(bill["customer_reference"], "ok")
    await world.advance(days=7)
    assert await world.charges(bill) == [("declined", 10_000), ("succeeded", 10_000)]


async def test_settings_and_the_calendar_plan_waiting_bills_again(world, merchant):
    due = world.today + timedelta(days=20)
    card, debit = [await merchant.bill("ok", rail=r, due_date=str(due)) for r in ("card", "becs")]
    holiday = day_of(debit)
    await merchant.post("/v1/settings", schedule={"lead_days": 6})
    await world.operator.post("/v1/banking-days", date=str(holiday), open=False)
    await world.advance()
    assert day_of(await merchant.refresh(card)) == due - timedelta(days=6)
    assert day_of(await merchant.refresh(debit)) == Calendar().add_banking_days(holiday, -1)
    for bill in card, debit:
        notices = await merchant.list(path(bill, "notices"))
        assert [notice["kind"] for notice in notices] == ["UPCOMING", "CHANGED"]
    assert await merchant.list("/v1/banking-days") == [{"date": str(holiday), "open": False}]
    assert (await merchant.get("/v1/settings"))["schedule"]["notice_hours"] == 24
    assert await refusal(merchant, "/v1/settings", schedule={"notice_hours": 23}) == (
        422,
        "INVALID_FIELD",
    )
    await world.operator.post("/v1/banking-days", date=str(holiday), open=True)


async def test_a_dry_run_gives_the_results_and_stores_nothing(world, merchant):
    customer = await merchant.customer()
    same, changed, new = (merchant.terms(customer, amend=True) for _ in range(3))
    await merchant.post("/v1/bills/batch", bills=[same, changed])
    await world.advance()
    before = await merchant.list("/v1/bills")
    bills = [same, changed | {"amount_cents": 1}, new, new | {"amount_cents": float("nan")}]
    body = json.dumps({"bills": bills, "dry_run": True})
    results = (await merchant.send("POST", "/v1/bills/batch", content=body)).json()["results"]
    assert [each.get("change") for each in results] == ["UNCHANGED", "AMENDED", "CREATED", None]
    assert results[3]["error"]["row"] == 4
    assert await merchant.list("/v1/bills") == before


async def test_bills_and_customers_can_be_found_and_customers_changed(world, merchant):
    early = await merchant.bill("ok", due_date="2040-01-01")
    await world.advance(seconds=1)
    late = await merchant.bill("ok", due_date="2040-01-03", draft=True)
    for query, found in [
        ({"external_id": late["external_id"]}, [late]),
        ({"customer_reference": early["customer_reference"]}, [early]),
        ({"state": "DRAFT"}, [late]),
        ({"due_date": date(2040, 1, 1).isoformat()}, [early]),
        ({"due_from": "2040-01-01", "due_to": "2040-01-03"}, [early, late]),
        ({"due_from": "2040-01-02"}, [late]),
        ({"updated_since": world.now.isoformat()}, [late]),
    ]:
        assert await merchant.list("/v1/bills", **query) == found

    where = f"/v1/customers/{late['customer_id']}"
    changed = await merchant.post(where, email="payer@example.com")
    assert (changed["name"], changed["email"]) == ("Test payer", "payer@example.com")
    assert await merchant.list("/v1/customers", reference=late["customer_reference"]) == [changed]
    update = {"reference": late["customer_reference"], "email": ""}
    await merchant.post("/v1/customers/batch-update", customers=[update])
    assert (await merchant.get(where))["email"] == ""
    assert await refusal(merchant, where, email="nobody") == (422, "INVALID_FIELD")
