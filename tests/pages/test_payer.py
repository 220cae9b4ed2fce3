"""A payer's main tasks, in a browser. The provider's own books judge them."""

import asyncio
import itertools
import re

import pytest
from agents import delegate
from browser import LONG, MARKUP, RIGHT_TO_LEFT
from locks import FROM_WAITERS
from payer_page import latest_code
from world import Merchant, pick

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
async def merchant(world):
    merchant = await world.merchant()
    brand = {"sender_name": "Harbour Water", "contact": "1300 000 000\nMonday to Friday, 9 to 5"}
    await merchant.post("/v1/settings", brand=brand)
    return merchant


async def new_bill(merchant, *tokens, name="Test payer", email=None, **terms):
    reference = f"payer-{next(_numbers)}"
    email = f"{reference}@example.com" if email is None else email
    await merchant.post("/v1/customers", reference=reference, name=name, email=email)
    if tokens:
        mandate = merchant.world.mandate_terms(reference, *tokens)
        for method, last4 in zip(mandate["methods"], ("4242", "1881"), strict=False):
            method["last4"] = last4
        await merchant.post("/v1/mandates", **mandate)
    terms = merchant.terms(reference, **{"description": "Water, January to March"} | terms)
    return await merchant.post("/v1/bills", **terms), email


async def give_code(tab, email, button):
    await tab.fill({"Six-digit code": latest_code(tab.world, email)})
    await tab.click(button)


async def save_at_provider(tab, button="Save"):
    await tab.page.wait_for_url("**/save/*")
    await tab.click(button)


@pytest.mark.parametrize("at", ["phone", "keyboard"])
async def test_a_payer_pays_with_a_code_and_gets_a_receipt(world, merchant, open_tab, at):
    bill, email = await new_bill(merchant, "ok")
    tab = await open_tab(at)
    await tab.go(bill["payer_url"])
    assert re.search(r"collect \$100.00 on .* from your card ending in 4242", await tab.text())

    await tab.click("Pay $100.00 now")
    assert "p***@example.com" in await tab.text()
    await tab.fill({"Six-digit code": f"{(int(latest_code(world, email)) + 1) % 10**6:06}"})
    await tab.click("Pay $100.00", 403)
    assert "not right" in await tab.text()
    assert await world.charges(bill) == []

    await tab.click("Send a new code")
    assert "emailed a new code" in await tab.text()
    await give_code(tab, email, "Pay $100.00")
    await world.advance()
    await tab.go(bill["payer_url"])
    assert "This bill is paid" in await tab.text()
    await tab.click("View your receipt")
    assert re.search(r"Left to pay \$0.00 Payments Card ending in 4242 .* \$100", await tab.text())
    assert await world.charges(bill) == [("succeeded", 10_000)]


async def test_the_mandates_on_a_page_are_no_older_than_its_set_up(world, merchant):
    bill, _ = await new_bill(merchant)
    waiters = f"SELECT count(*) {FROM_WAITERS} AND relation = 'setups'::regclass"
    async with world.database("attempts") as db, db.transaction(), asyncio.timeout(60):
        await db.execute("LOCK setups")
        page = asyncio.create_task(world.http.get(bill["payer_url"] + "/methods"))
        while not await db.fetchval(waiters):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await merchant.mandate(bill["customer_reference"], "ok")

    assert "Add a payment method" in (await page).text


async def test_a_payer_sets_up_a_mandate_orders_it_and_revokes_it(world, merchant, open_tab):
    bill, email = await new_bill(merchant)
    tab = await open_tab("phone")
    await tab.go(bill["payer_url"] + "/receipt")
    assert "Nothing has been collected" in await tab.text()
    await tab.go(bill["payer_url"])
    await tab.click("Set up payment")
    await tab.fill({"Limit for each bill": "lots"})
    await tab.click("Continue", 422)
    await tab.fill({"Limit for each bill": "250"})
    await tab.click("Continue")
    shown = await tab.text(".notice")
    await tab.click("Agree and continue")
    await tab.fill({"Six-digit code": latest_code(world, email)})
    await tab.press(tab.page.get_by_role("button", name="Continue"))
    await save_at_provider(tab)
    assert "Your card is saved" in await tab.text()
    (mandate,) = await merchant.list("/v1/mandates", customer_id=bill["customer_id"])
    assert (mandate["max_amount_cents"], "up to $250.00" in shown) == (25_000, True)
    assert mandate["consent"]["evidence"].endswith(f"{bill['id']}, they agreed: {shown}")

    for button, said in ("Refuse", "was not saved"), ("Save", "Your bank account is saved"):
        await tab.click("Add a payment method")
        await tab.page.get_by_role("radio", name="Bank account").check()
        await tab.click("Continue")
        await tab.press(tab.page.get_by_role("button", name="Agree and continue"))
        await save_at_provider(tab, button)
        assert said in await tab.text()

    async def rails():
        return pick((await merchant.get(f"/v1/mandates/{mandate['id']}"))["methods"], "rail")

    async def choose(name):
        async with tab.page.expect_navigation():
            await tab.page.get_by_role("button", name=re.compile(name)).click()
        await tab.check()

    assert await rails() == ["card", "becs"]
    await choose("Make primary.*bank account")
    assert await rails() == ["becs", "card"]
    await choose("Remove card")
    assert await rails() == ["becs"]
    await world.advance()
    assert await merchant.state(bill) == "SCHEDULED"

    await tab.click("Cancel automatic payments")
    await tab.click("Cancel automatic payments")
    assert "No automatic payments" in await tab.text()
    assert (await merchant.get(f"/v1/mandates/{mandate['id']}"))["state"] == "REVOKED"
    (entry,) = await merchant.list("/v1/audit-log", call="RevokeMandate", about_id=mandate["id"])
    assert entry["person"] == "payer"


async def test_a_payer_confirms_with_their_bank(world, merchant, open_tab):
    bill, _ = await new_bill(merchant, "authentication_required")
    await (await world.payer(bill)).pay()
    await world.advance()
    email = (await merchant.get(f"/v1/customers/{bill['customer_id']}"))["email"]
    tab = await open_tab("desktop")
    await tab.go(bill["payer_url"])
    await tab.click("Confirm with your bank")
    await give_code(tab, email, "Continue")
    async with tab.page.context.expect_page() as opened:
        await tab.press(tab.page.get_by_role("link", name="Confirm with your bank"))
    bank = await opened.value
    await bank.get_by_role("button", name="Approve").click()
    await bank.wait_for_url("**/done")
    await world.advance()
    await tab.click("Check again")
    assert "This bill is paid" in await tab.text()
    assert await world.charges(bill) == [("succeeded", 10_000)]


async def test_an_uncertain_payment_offers_no_second_one(world, merchant, open_tab):
    bill, email = await new_bill(merchant, "timeout_no_webhook", "ok")
    tab = await open_tab("phone")
    await tab.go(bill["payer_url"])
    await merchant.post(f"/v1/bills/{bill['id']}/pay", version=1, amount_cents=10_000)
    await world.advance()

    await tab.click("Pay $100.00 now", 409)

    assert "We are checking with your bank" in await tab.text()
    assert await tab.page.get_by_role("button").count() == 0
    assert await world.charges(bill) == [("succeeded", 10_000)]
    assert not any("Your code" in mail.text for mail in world.mail(email))


async def test_awkward_texts_show_as_they_are_and_no_address_means_no_changes(world, open_tab):
    merchant = Merchant(world, await world.operator.post("/v1/merchants", name=RIGHT_TO_LEFT))
    terms = {"name": MARKUP, "email": "", "description": LONG, "external_id": MARKUP}
    bill, _ = await new_bill(merchant, "ok", "ok", **terms)
    tab = await open_tab("phone")
    for path in "", "/methods", "/set-up":
        await tab.go(bill["payer_url"] + path)
        assert f"no address for you. Ask {RIGHT_TO_LEFT} to add one" in await tab.text()
        assert await tab.page.get_by_role("button").count() == 0

    await merchant.post(f"/v1/bills/{bill['id']}/pay", version=1, amount_cents=10_000)
    await world.advance()
    for path in "", "/receipt":
        await tab.go(bill["payer_url"] + path)
        shown = await tab.text()
        assert (shown.count(MARKUP), LONG in shown) == (2, True)
    await tab.go(bill["payer_url"][:-1], 404)
    assert RIGHT_TO_LEFT not in await tab.text("body")


async def test_a_mailed_link_decides_a_proposal_once(world, merchant, open_tab):
    agent = await delegate(merchant, "ok", name=MARKUP, approval_above_cents=0)
    refused, approved = [await agent.bill() for _ in range(2)]
    proposals = [await agent.propose(bill) for bill in (refused, approved)]
    await world.advance()
    tab = await open_tab("keyboard")

    for proposal, button in zip(proposals, ("Refuse", "Approve and pay $100.00"), strict=True):
        await tab.go(f"/approve/{agent.approval_token(proposal)}")
        assert f"{MARKUP} asks to pay $100.00" in await tab.text()
        assert (await agent.status(proposal))[0] == "APPROVAL_REQUIRED"
        await tab.click(button)
        assert await tab.page.get_by_role("button").count() == 0

    await world.advance()
    assert [await world.charges(b) for b in (refused, approved)] == [[], [("succeeded", 10_000)]]
    await tab.go(tab.page.url + "0", 404)


async def test_a_code_decides_a_proposal_and_stops_its_agent(world, merchant, open_tab):
    agent = await delegate(merchant, "ok", name="Bill helper", approval_above_cents=0)
    proposal = await agent.propose(bill := await agent.bill())
    await world.advance()
    tab = await open_tab("phone")
    await tab.go(bill["payer_url"])
    assert agent.approval_token(proposal) not in await tab.page.content()

    await tab.click("Approve and pay $100.00")
    assert (await agent.status(proposal))[0] == "APPROVAL_REQUIRED"
    await give_code(tab, agent.email, "Approve")
    await world.advance()
    assert await world.charges(bill) == [("succeeded", 10_000)]

    await tab.click("Agents that may pay for you Bill helper")
    await tab.click("Stop this agent")
    assert (await merchant.get(f"/v1/agents/{agent.id}"))["state"] == "REVOKED"
