"""A merchant's main tasks, each at a desktop, on a phone or with only a keyboard."""

import csv

import openpyxl
import pytest
from browser import LONG, MARKUP, RIGHT_TO_LEFT
from merchant_server import merchant_server
from world import Merchant, pick

from sparelane.money import dollars
from sparelane_gateway.web.dashboard.chart import scale

LISTS = ["Bills", "Customers", "Mandates", "Payouts", "Refunds", "Disputes", "Cases"]
LISTS += ["Keys and people", "Webhooks", "Settings"]


def everywhere(usual):
    """CI does each task in one way. The others run with the slow tests."""
    ways = ("desktop", "phone", "keyboard")
    return pytest.mark.parametrize(
        "at", [pytest.param(at, marks=() if at == usual else pytest.mark.slow) for at in ways]
    )


@pytest.fixture
def signed_in(open_tab):
    async def signed_in(merchant, at="desktop", path=""):
        tab = await open_tab(at)
        await tab.sign_in(merchant.key, f"/dashboard/{merchant.id}{path}")
        return tab

    return signed_in


async def new_bill(merchant, name, *tokens, **terms):
    """The customer's reference, name and bill number are all `name`."""
    await merchant.post("/v1/customers", reference=name, name=name, email="payer@example.com")
    await merchant.mandate(name, *tokens)
    return await merchant.post("/v1/bills", **merchant.terms(name, external_id=name, **terms))


@pytest.fixture(scope="module")
async def busy(world):
    """A merchant whose bills have been paid out, and whose texts are all awkward."""
    busy = Merchant(world, await world.operator.post("/v1/merchants", name=RIGHT_TO_LEFT))
    terms = {"due_date": world.day(4), "description": LONG}
    busy.plain = await busy.bills([["ok"]] * 26, due_date=world.day(5), amount_cents=1_000)
    busy.recovered = await new_bill(busy, MARKUP, "insufficient_funds", "ok", **terms)
    busy.failed = await new_bill(busy, RIGHT_TO_LEFT, "hard_decline", **terms)
    busy.long = await new_bill(busy, LONG, "ok", amount_cents=99_999, **terms)
    await world.advance(days=9)
    return busy


@pytest.mark.slow
async def test_a_new_merchants_pages_say_what_to_do(merchant, signed_in):
    tab = await signed_in(merchant)
    assert "No bills are due in these six weeks" in await tab.text()
    for name in LISTS:
        await tab.menu(name)
        assert await tab.text("h1") == name
        assert await tab.page.locator(".empty").count() or name in ("Keys and people", "Settings")
    await tab.go(f"/dashboard/{merchant.id}/bills/none", 404)
    await tab.go(f"/dashboard/{merchant.id}/nowhere", 404)


@everywhere("keyboard")
async def test_from_no_customer_to_a_collected_and_refunded_bill(world, merchant, signed_in, at):
    tab = await signed_in(merchant, at)
    await tab.click("Add a customer")
    await tab.fill({"Reference": "A-17", "Name": MARKUP})
    await tab.click("Add customer")
    await tab.click("Record a mandate")
    await tab.fill({"Most for one bill": "500", "Token": f"ok:{merchant.id}"})
    await tab.fill({"Last four digits": "4242", "Evidence of consent": RIGHT_TO_LEFT})
    await tab.click("Record mandate")
    await tab.click("New bill")
    await tab.fill({"Bill number": "INV-1", "Amount": "12.345", "Description": LONG})
    await tab.click("Submit bill", 422)
    assert "could mean thousands" in await tab.text(".fault")
    await tab.fill({"Amount": "$123.45"})
    await tab.click("Submit bill")
    assert LONG in await tab.text(".facts")

    await tab.click("Charge now")
    await tab.click("Charge $123.45")
    await world.advance()
    await tab.go(tab.page.url)
    assert "$123.45 was collected from the payer's card ••••4242." in await tab.text(".timeline")
    await tab.click("Refund")
    await tab.fill({"Amount": "200"})
    await tab.click("Refund", 409)
    await tab.fill({"Amount": "23.45", "Note": MARKUP})
    await tab.click("Refund")
    assert MARKUP in await tab.text(".facts")
    await world.advance()

    (bill,) = await merchant.list("/v1/bills")
    assert await world.charges(bill) == [("succeeded", 12_345)]
    assert [cents for _, cents in await merchant.refunded()] == [2_345]
    await tab.menu("Refunds")
    assert "INV-1" in await tab.text("table")


@everywhere("desktop")
async def test_the_chart_agrees_with_the_providers_books_down_to_each_bill(
    world, busy, signed_in, at
):
    tab = await signed_in(busy, at)
    charges = await world.books("charges", merchant_id=busy.id)
    collected = sum(each["amount_cents"] for each in charges if each["status"] == "succeeded")
    paid_out = [cents for _, cents in await busy.paid_out()]
    assert await tab.text(".legend") == (
        f"Due {dollars(collected + 10_000)} Collected {dollars(collected)}"
        f" Recovered by backup $100.00 Paid out {dollars(sum(paid_out))}"
    )
    height = "each => each.map(bar => bar.getBBox().height)"
    tall, short = await tab.page.locator("rect.due").evaluate_all(height)
    assert tall / short == pytest.approx(119_999 / 26_000, rel=0.01)
    assert f"{RIGHT_TO_LEFT} The payer's bank refused for good. Failed" in await tab.text(".pair")

    await tab.menu("Payouts")
    first = (await busy.list("/v1/payouts"))[0]
    await tab.go(f"/dashboard/{busy.id}/payouts/{first['id']}")
    assert await tab.text("h1") == f"Payout of {dollars(paid_out[0])}"
    async with tab.page.expect_download() as download:
        await tab.press(tab.page.get_by_role("link", name="Download CSV"))
    remittance = await busy.send("GET", f"/v1/payouts/{first['id']}/remittance.csv")
    assert (await (await download.value).path()).read_bytes() == remittance.content

    await tab.click(MARKUP)
    story = await tab.text(".timeline")
    told = [
        "The bill was received, for $100.00.",
        "The payer's notice of the charge was emailed.",
        "The charge to the payer's card was declined. The payer did not have enough funds.",
        "$100.00 was collected from the backup method (card).",
        f"The payout of {dollars(paid_out[0])} arrived.",
    ]
    assert sorted(told, key=story.index) == told


@everywhere("phone")
async def test_lists_page_and_filter_and_search_finds_awkward_names(world, busy, signed_in, at):
    tab = await signed_in(busy, at, "/bills")
    rows = tab.page.locator("tbody tr")
    assert await rows.count() == 25
    await tab.click("Next page")
    assert await rows.count() == 4
    await tab.click("Failed")
    await tab.click(RIGHT_TO_LEFT, within="Failed")
    assert "The payer's bank refused for good." in await tab.text(".notice")
    assert await tab.page.locator("h1 bdi").evaluate("e => e.matches(':dir(rtl)')")

    async def search(text):
        await tab.fill({"Search": text})
        async with tab.page.expect_navigation():
            await tab.page.keyboard.press("Enter")
        await tab.check()
        return await tab.text()

    await search(busy.long["id"])
    assert await tab.text("h1") == LONG
    (attempt,) = await busy.attempts(busy.long)
    assert LONG in await search(attempt["provider_reference"])
    assert "More customers match" in await search("PAYER")
    assert "Nothing matches “%”" in await search("%")
    assert MARKUP in await search("<SCR")
    await tab.click(MARKUP)
    assert await tab.text("h1") == MARKUP
    await tab.click("Card, then Card")
    await tab.menu("Customers")
    names = await tab.page.locator("tbody a").all_text_contents()
    await tab.click("Next page")
    names += await tab.page.locator("tbody a").all_text_contents()
    assert names == [MARKUP, *["Test payer"] * 26, LONG, RIGHT_TO_LEFT]
    await tab.menu("Mandates")
    shown = await tab.text()
    assert all(text in shown for text in (MARKUP, RIGHT_TO_LEFT, LONG))

    stranger = await world.merchant()
    assert (await stranger.get("/v1/customers/search", text="Test"))["data"] == []


async def test_the_sums_by_day_follow_every_change_to_a_bill(world, merchant, signed_in):
    async def totals():
        return pick(await merchant.list("/v1/daily-totals"), "due_date", "due_cents")

    bill = await merchant.bill("ok")
    tab = await signed_in(merchant, path=f"/bills/{bill['id']}")
    await tab.click("Amend")
    await tab.fill({"Amount": "80", "Due date": world.day(12)})
    await tab.click("Amend bill")
    assert await totals() == [(world.day(12), 8_000)]
    await tab.click("Record payment")
    await tab.fill({"Amount": "30", "Reference": "BPAY 1"})
    await tab.click("Record payment")
    assert await totals() == [(world.day(12), 5_000)]
    await tab.click("Cancel")
    await tab.click("Cancel bill")
    assert await totals() == []


async def test_a_bill_that_changes_under_the_form_is_not_charged(world, merchant, signed_in):
    bill = await merchant.bill("ok")
    tab = await signed_in(merchant, path=f"/bills/{bill['id']}/charge")
    await merchant.amend(bill, amount_cents=20_000)
    await tab.click("Charge $100.00", 409)
    await world.advance()
    assert await world.charges(bill) == []


@everywhere("phone")
async def test_a_bill_run_is_previewed_and_its_rejects_corrected(
    world, merchant, signed_in, tmp_path, at
):
    customer, due = await merchant.customer(), world.day(10)
    book = openpyxl.Workbook()
    for row in [
        ["Invoice", "customer_reference", "amount", "due_date", "description"],
        [MARKUP, customer, 1234.5, due, LONG],
        ["=1+1", "nobody", 5, due],
        ["C", customer, "five", due],
        ["D", customer, -5, due],
    ]:
        book.active.append(row)
    book.active["A3"].data_type = "s"
    book.save(file := tmp_path / "run.xlsx")
    tab = await signed_in(merchant, at, "/bills/upload")
    await tab.fill({"File": file})
    await tab.click("Preview", 422)
    assert "the header lacks external_id" in await tab.text("[role=alert]")
    await tab.fill({"File": file, "Bill number": "Invoice"})
    await tab.click("Preview")

    figures = "1 row For $1,234.50 Rejected 2 rows Zero or credit 1 row"
    assert await tab.text(".figures") == f"Would be accepted {figures}"
    assert await merchant.list("/v1/bills") == []
    async with tab.page.expect_download() as download:
        await tab.press(tab.page.get_by_role("button", name="Download them to correct"))
    rejects = (await (await download.value).path()).read_text("utf-8-sig")
    assert [row[2] for row in csv.reader(rejects.splitlines())] == ["Invoice", "'=1+1", "C"]
    await tab.click("Submit 1 bill")
    assert await tab.text(".figures") == f"Accepted {figures}"

    (file := tmp_path / "rejects.csv").write_text(rejects.replace("nobody", customer))
    await tab.go(f"/dashboard/{merchant.id}/bills/upload")
    await tab.press(tab.page.get_by_text("Column titles"))
    await tab.fill({"File": file, "Bill number": "Invoice", "Hold new bills as drafts": True})
    await tab.click("Preview")
    await tab.click("Submit 1 bill")
    stored = pick(await merchant.list("/v1/bills"), "external_id", "amount_cents", "state")
    assert stored == [(MARKUP, 123_450, "RECEIVED"), ("=1+1", 500, "DRAFT")]


async def test_a_file_that_is_too_large_to_read_is_refused(merchant, signed_in, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "external_id", "far away"
    book.save(sparse := tmp_path / "sparse.xlsx")
    (large := tmp_path / "large.csv").write_bytes(b"x" * 16 * 2**20)
    tab = await signed_in(merchant, path="/bills/upload")
    await tab.fill({"File": sparse})
    await tab.click("Preview", 422)
    await tab.fill({"File": large})
    await tab.click("Preview", 413)


@everywhere("desktop")
async def test_a_dispute_is_contested_and_a_mandate_revoked(world, merchant, signed_in, at):
    async with world.controlled(dispute_days=0):
        bill = await merchant.pay_now("dispute")
        await world.advance(minutes=1)
    tab = await signed_in(merchant, at)
    await tab.menu("Disputes")
    await tab.click(bill["external_id"])
    await tab.click("Contest")
    await tab.fill({"Your statement": MARKUP})
    await tab.click("Submit evidence")
    await world.advance()
    assert MARKUP in await tab.text("pre")
    assert pick(await merchant.list("/v1/disputes"), "state") == ["EVIDENCE_SUBMITTED"]

    await tab.menu("Cases")
    await tab.go(f"/dashboard/{merchant.id}/mandates/{bill['mandate_id']}")
    await tab.click("Revoke")
    await tab.click("Revoke mandate")
    assert pick(await merchant.list("/v1/mandates"), "state") == ["REVOKED"]


@pytest.mark.slow
@everywhere("keyboard")
async def test_keys_settings_and_a_webhook_that_is_sent_again(world, merchant, signed_in, at):
    tab = await signed_in(merchant, at, "/keys")
    await tab.click("New API key")
    await tab.fill({"What it is for": MARKUP, "Who answers for it": RIGHT_TO_LEFT})
    await tab.click("Create key")
    viewer = {"Authorization": f"Bearer {await tab.text('.secret')}"}
    assert (await world.http.get("/v1/bills", headers=viewer)).status_code == 200
    await tab.click("Done")
    await tab.click("Revoke", within=RIGHT_TO_LEFT)
    await tab.click("Revoke key")
    assert (await world.http.get("/v1/bills", headers=viewer)).status_code == 401

    await tab.menu("Settings")
    await tab.click("Edit: After a decline")
    await tab.fill({"Tries of a card": "9", "Use backup methods": False})
    await tab.click("Save", 422)
    assert "8" in await tab.text(".fault")
    await tab.fill({"Tries of a card": "2"})
    await tab.click("Save")
    retries = (await merchant.get("/v1/settings"))["retries"]
    assert (retries["card_tries"], retries["use_backups"]) == (2, False)

    async with merchant_server() as server:
        server.answers["/hook"] = [500]
        await tab.menu("Webhooks")
        await tab.click("New endpoint")
        await tab.fill({"URL": f"{server.url}/hook", "Events": "bill.scheduled"})
        await tab.click("Add endpoint")
        secret = await tab.text(".secret")
        await merchant.bill("ok")
        await world.advance()
        await tab.click("Done")
        await tab.click("Resend", within="HTTP 500")
        await world.advance()
        first, second = server.received["/hook"]
        assert first.id == second.id
        assert second.signed_by(secret)
        await tab.click("Delete")
        await tab.click("Delete endpoint")


async def test_an_operator_adds_a_merchant_and_opens_its_dashboard(world, open_tab):
    tab = await open_tab()
    await tab.sign_in(world.operator.key, "/dashboard")
    await tab.click("Add a merchant")
    await tab.fill({"Name": LONG, "Time zone": "Australia/Perth"})
    await tab.click("Add merchant")
    await tab.click("Done")
    await tab.menu("Settings")
    assert "Australia/Perth" in await tab.text(".heading")


async def test_a_page_shows_what_it_can_while_a_service_is_down(world, busy, signed_in):
    tab = await signed_in(busy)
    async with world.without("payouts"):
        await tab.go(f"/dashboard/{busy.id}")
        assert "The chart cannot be shown just now" in await tab.text()
        assert "Available" in await tab.text(".figures")
        await tab.go(f"/dashboard/{busy.id}/search?q=x", 503)
        assert await tab.text("h1") == "A service is not answering"


@pytest.mark.parametrize(
    ("highest_cents", "labels"),
    [
        (1, "$0 $1"),
        (400, "$0 $1 $2 $3 $4"),
        (401, "$0 $2 $4 $6"),
        (150_001, "$0 $500 $1k $1.5k $2k"),
        (7_000_000_00, "$0 $2m $4m $6m $8m"),
    ],
)
def test_the_charts_scale_is_round_and_reaches_the_highest_bar(highest_cents, labels):
    assert " ".join(scale(highest_cents).values()) == labels
