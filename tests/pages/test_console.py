"""An operator's main tasks, in a browser."""

import re
from datetime import timedelta

import pytest
from browser import LONG, MARKUP, RIGHT_TO_LEFT
from statement_import import bank_balances, statement
from world import pick, run_world

from sparelane.periods import ends_at, period_at

MENU = ("Incidents", "Corrections", "Statements", "Unmatched lines", "Period close")


@pytest.fixture(scope="module")
async def world():
    """Its own, as these tests close a month and stop the provider."""
    async with run_world() as world:
        yield world
        assert await world.violations() == []


@pytest.fixture
def operator_at(world, open_tab):
    async def operator_at(at, person="Operator", role="ADMIN"):
        terms = {"name": "Console", "person": person, "role": role, "operator": True}
        tab = await open_tab(at)
        await tab.sign_in((await world.operator.post("/v1/keys", **terms))["secret"])
        return tab

    return operator_at


@pytest.mark.slow
async def test_each_page_of_a_new_deployment_says_that_it_is_empty(operator_at):
    tab = await operator_at("phone", role="VIEWER")
    assert "Nothing needs attention" in await tab.text()
    for name in (*MENU, "Trial balance"):
        await tab.menu(name)
        assert (await tab.text(".empty")).startswith("No")
    await tab.menu("Status")
    assert (await tab.text()).count(" Up") == 8
    await tab.go("/console/mailbox", 403)
    await tab.go("/console/payments/att_0", 404)
    await tab.go("/console/nowhere", 404)
    await tab.go("/console/")


async def test_a_merchant_is_kept_out(world, open_tab):
    tab = await open_tab()
    await tab.go((await (await world.merchant()).post("/v1/sign-in-links"))["url"])
    await tab.go("/console", 403)


async def test_an_unknown_payment_is_worked_on_and_corrected_by_two_people(world, operator_at):
    merchant = await world.merchant()
    bill = await merchant.pay_now("unknown_forever", amount_cents=60_000, external_id=MARKUP)
    await world.advance(hours=26)
    first = await operator_at("keyboard", MARKUP)
    assert re.search(r"No answer sandbox 1 of 1 \$600.00 26 hours Escalated", await first.text())

    await first.click("No answer")
    await first.click("Unknown outcome")
    await first.click("Assign")
    await first.click("Assign")
    await first.fill({"Comment": LONG})
    await first.click("Add comment")
    await first.click("Look up now")
    await first.click("Attach evidence")
    await first.fill({"Where the document is kept": "Ticket 7"})
    await first.click("Attach", 422)
    await first.fill({"Evidence": RIGHT_TO_LEFT, "Its SHA-256": "a" * 64})
    await first.click("Attach")
    await first.click("Propose")
    proposal = {"What should be done": "Write it off", "Outcome": "No money moved"}
    await first.fill(proposal | {"Evidence": "Ticket 7"})
    await first.click("Propose")
    shown = await first.text()
    assert all(each in shown for each in (f"assigned it to {MARKUP}", LONG, RIGHT_TO_LEFT))
    await first.click("Apply this proposal")
    await first.click("Make the correction")
    assert "waiting for a second person" in await first.text()
    await first.click("Approve")
    await first.click("Approve", 403)

    second = await operator_at("phone", RIGHT_TO_LEFT)
    await second.menu("Corrections")
    await second.click("Approve")
    await second.click("Approve")
    assert "Operator Says Cancelled" in await second.text(".sides")
    (correction,) = await world.operator.list("/v1/corrections/attempts")
    assert pick([correction], "state", "operator", "decided_by") == [
        ("APPLIED", MARKUP, RIGHT_TO_LEFT)
    ]
    assert pick(await merchant.attempts(bill), "state") == ["FAILED"]
    await second.go(f"/console/search?q={bill['customer_reference']}")
    assert MARKUP in await second.text("table")


async def test_evidence_that_differs_is_marked_and_its_payment_corrected(world, operator_at):
    merchant = await world.merchant()
    bill = await merchant.pay_now("wrong_amount")
    await world.advance(minutes=10)
    (attempt,) = await merchant.attempts(bill)
    tab = await operator_at("desktop")

    await tab.go(f"/console/search?q={attempt['id']}")

    assert re.search(r"Our record .*? \$100.00 .* Amount \$\S+ Differs", await tab.text(".sides"))
    await tab.click("Correct")
    await tab.fill({"What happened": "The money moved", "Reason": " ", "Evidence": "Ticket 8"})
    await tab.click("Make the correction", 422)
    await tab.click("Go back")
    await tab.click("Mismatch")
    await tab.click("Resolve")
    await tab.fill({"Reason": "It is only a cent"})
    await tab.click("Resolve", 409)
    assert "still uncertain" in await tab.text()


@pytest.mark.slow
async def test_a_statement_is_uploaded_and_its_lines_decided(world, operator_at, tmp_path):
    await world.operator.post("/v1/platform-funding", amount_cents=50_000, bank_reference="FUND 1")
    tab, file = await operator_at("desktop"), tmp_path / "statement.csv"

    async def upload(content):
        file.write_text(content)
        await tab.go("/console/statements")
        await tab.click("Upload a statement")
        await tab.fill({"File": file})
        await tab.click("Upload")
        await world.advance()
        await tab.go(tab.page.url)
        return await tab.text()

    assert "Nothing was imported" in await upload("Not a statement")
    shown = await upload(statement(world.today, (50_000, LONG), (-1_500, "<script>FEE</script>")))
    assert (
        "New lines 2 of 2 Matched at import 0 Suggested at import 1 Unmatched at import 1" in shown
    )

    await tab.click(LONG)
    await tab.click("Match")
    await tab.fill({"Reason": "Our own transfer"})
    await tab.click("Match")
    await tab.menu("Unmatched lines")
    await tab.click("<script>FEE</script>")
    await tab.click("Explain")
    await tab.fill({"Book it to": "Bank fees", "Reason": "Monthly fee"})
    await tab.click("Book it")
    await world.advance()
    assert await bank_balances(world) == {"bank": 48_500}
    await tab.menu("Trial balance")
    assert re.search(r"Bank \$485.00 Bank fees \$15.00 .* Total Balanced", await tab.text())
    await tab.fill({"At the end of": world.day(-1)})
    await tab.click("Show")
    assert "Bank fees" not in await tab.text()


@pytest.mark.slow
async def test_the_sandboxs_faults_mail_and_clock(world, operator_at):
    merchant = await world.merchant()
    await merchant.post("/v1/customers", reference="c", name=MARKUP, email="payer@example.com")
    bill = await merchant.post("/v1/bills", **merchant.terms("c"))
    tab = await operator_at("phone")

    await tab.menu("Provider faults")
    async with world.controlled():
        await tab.fill({"Outage": True, "Payouts": "Fail"})
        await tab.click("Save")
        controls = (await world.http.get(f"{world.stack.ready.sandbox}/controls")).json()
        assert pick([controls], "outage", "payouts", "refunds") == [(True, "fail", "ok")]

    await tab.menu("Clock")
    await tab.fill({"Or to this time": "2027-01-01T09:00"})
    await tab.click("Move", 422)
    await tab.click("1 hour")
    world.now += timedelta(hours=1)
    clock = await world.operator.get("/v1/sandbox/clock")
    assert clock["now_at"] == world.now.isoformat().replace("+00:00", "Z")

    await tab.menu("Mailbox")
    assert f"Hello {MARKUP}" in await tab.text()
    await tab.click("Open the link")
    assert tab.page.url == bill["payer_url"]


@pytest.mark.slow
async def test_a_month_is_closed_once_its_uncertain_payments_are_treated(world, operator_at):
    period = period_at(world.now)
    await (await world.merchant()).pay_now("unknown_forever")
    await world.advance(ends_at(period).isoformat())
    tab = await operator_at("desktop")

    await tab.menu("Period close")
    await tab.click("Review February 2027")
    await tab.click("Treat all untreated")
    await tab.fill({"Treatment": "Hold: leave it out until evidence settles it", "Reason": MARKUP})
    await tab.click("Record")
    await tab.click("Close this period")
    await tab.click("Close for good")

    report = await world.operator.get(f"/v1/periods/{period}/report")
    assert (report["state"], report["closed_by"]) == ("CLOSED", "Operator")
    assert report["digest"] in await tab.text()
    file = await tab.page.request.get(f"/console/periods/{period}/report.csv")
    assert (
        await file.text()
        == (await world.operator.send("GET", f"/v1/periods/{period}/report.csv")).content.decode()
    )
    await tab.menu("Period close")
    assert "March 2027 is next" in await tab.text()
