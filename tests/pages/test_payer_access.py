"""A link shows one bill, and only the customer's own code changes anything."""

import asyncio
import re
from collections import Counter

import pytest
from agents import delegate
from payer_page import PayerPage, latest_code
from world import run_world

PAY = {"version": 1, "amount_cents": "100.00"}


@pytest.fixture(scope="module")
async def world():
    async with run_world(replicas={"bills": 2}) as world:
        yield world
        assert await world.violations() == []


@pytest.fixture(scope="module")
async def merchant(world):
    return await world.merchant()


def codes_sent(world, payer):
    return sum("Your code is" in mail.text for mail in world.mail(payer.email))


async def mandate_of(merchant, bill):
    (mandate,) = await merchant.list("/v1/mandates", customer_id=bill["customer_id"])
    return mandate


async def test_no_change_is_made_without_a_code(world, merchant):
    bill = await merchant.bill("ok", "ok")
    payer, mandate = await world.payer(bill), await mandate_of(merchant, bill)
    terms = {"rail": "card", "max_amount_cents": "500"}
    shown = re.search(r'name="shown" value="(\w+)"', (await payer.post("/set-up", **terms)).text)
    changes = {
        "": PAY,
        "/authenticate": {},
        f"/methods/{mandate['id']}": {"version": 1, "digests": mandate["methods"][1]["digest"]},
        f"/methods/{mandate['id']}/cancel": {},
        "/set-up/agree": {**terms, "shown": shown[1]},
    }

    for path, fields in changes.items():
        assert "Enter your code" in (await payer.post(path, **fields)).text

    await world.advance()
    assert await mandate_of(merchant, bill) == mandate
    assert await merchant.list("/v1/setups", customer_id=bill["customer_id"]) == []
    assert await world.charges(bill) == []
    assert codes_sent(world, payer) == 1
    changed = await payer.change("/set-up/agree", **terms | {"rail": "becs"}, shown=shown[1])
    assert (changed.status_code, "terms have changed" in changed.text) == (409, True)


async def test_a_payer_acts_on_nothing_but_their_own(world, merchant):
    own, other = await merchant.bills([("ok", "ok")] * 2)
    payer, theirs = await world.payer(own), await mandate_of(merchant, other)
    await world.payer(other)
    order = {"version": 1, "digests": theirs["methods"][1]["digest"]}

    answers = [
        await payer.change(f"/methods/{theirs['id']}", **order),
        await payer.post(f"/methods/{theirs['id']}/cancel"),
        await payer.post("/set-up", rail="card", mandate_id=theirs["id"]),
        await payer.post(f"/agents/{(await delegate(merchant)).id}/stop"),
    ]

    assert [each.status_code for each in answers] == [404] * 4
    # Their proof is no good at a link that has been forwarded to them.
    payer.url = other["payer_url"]
    assert "Enter your code" in (await payer.post(**PAY)).text
    assert await mandate_of(merchant, other) == theirs


async def test_replicas_share_the_guesses_the_single_use_and_the_limit(world, merchant):
    payer = await world.payer(bill := await merchant.bill("ok"))

    async def guess_at_once(code):
        guessers = [PayerPage(world, bill, payer.email) for _ in range(8)]
        answers = await asyncio.gather(
            *(each.post("/authenticate", code=code) for each in guessers)
        )
        return Counter((each.status_code, "not right" in each.text) for each in answers)

    await payer.post("/authenticate")
    code = latest_code(world, payer.email)
    assert await guess_at_once(f"{(int(code) + 1) % 10**6:06}") == {(403, True): 2, (403, False): 6}
    assert await guess_at_once(code) == {(403, False): 8}

    await payer.post("/authenticate")
    assert await guess_at_once(latest_code(world, payer.email)) == {
        (303, False): 1,
        (403, False): 7,
    }

    answers = await asyncio.gather(*(payer.post("/authenticate", again=1) for _ in range(6)))
    assert Counter(each.status_code for each in answers) == {200: 3, 429: 3}
    assert codes_sent(world, payer) == 5


async def test_a_code_is_kept_nowhere_but_in_its_mail(world, merchant):
    payer = await world.payer(await merchant.bill("ok"))
    await payer.pay()
    await world.advance()
    code = latest_code(world, payer.email)
    kept = [path.read_text() for path in (world.stack.data / "logs").iterdir()]
    for service in "bills", "notifier", "gateway":
        async with world.database(service) as db:
            await db.execute("SET bytea_output = escape")
            for (table,) in await db.fetch("SELECT relname FROM pg_stat_user_tables"):
                kept += [row[0] for row in await db.fetch(f"SELECT t::text FROM {table} t")]

    assert any(payer.bill["id"] in each for each in kept)
    # Ids, digests and fractions of seconds have digits too.
    assert [each for each in kept if re.search(rf"(?<![\w.]){code}(?!\w)", each)] == []


async def bill_in_halves(world, merchant):
    bill = await merchant.bill("ok")
    plan = [{"amount_cents": 5_000, "due_date": world.day(days)} for days in (10, 40)]
    await merchant.post(f"/v1/bills/{bill['id']}/plan", instalments=plan)
    return bill


async def test_a_form_that_is_sent_twice_pays_one_instalment(world, merchant):
    bill = await bill_in_halves(world, merchant)
    payer = await world.payer(bill)

    for _ in range(2):
        assert (await payer.pay(amount_cents="50.00", once="one form")).status_code == 303
        await world.advance()

    assert await world.charges(bill) == [("succeeded", 5_000)]


async def test_a_double_click_on_the_code_and_a_new_code_pay_one_instalment(world, merchant):
    bill = await bill_in_halves(world, merchant)
    payer, half = await world.payer(bill), PAY | {"amount_cents": "50.00"}

    async def send(page, **fields):
        once = re.search(r'name="once" value="(.+?)"', page.text)[1]
        return await payer.post(**half, **fields, once=once)

    asked, code = await payer.post(**half), latest_code(world, payer.email)
    await send(asked, code=code)
    # The browser drops the answer to the first click, and the proof with it.
    payer = PayerPage(world, bill, payer.email)
    await world.advance()
    used = await send(asked, code=code)
    assert "Ask for a new one" in used.text
    last = await send(await send(used, again=1), code=latest_code(world, payer.email))

    await world.advance()
    assert (last.status_code, await world.charges(bill)) == (303, [("succeeded", 5_000)])
    assert (await payer.get("/set-up/agree")).headers["location"] in bill["payer_url"]


async def test_a_proof_ends_with_time_or_a_new_address(world, merchant):
    payer = await world.payer(bill := await merchant.bill("ok"))
    await payer.change("/authenticate")
    await world.advance(minutes=29)
    assert (await payer.post("/authenticate")).status_code == 303
    await world.advance(minutes=1)
    assert "Enter your code" in (await payer.post("/authenticate")).text
    await payer.change("/authenticate")

    await merchant.post(f"/v1/customers/{bill['customer_id']}", email="new@example.com")
    assert "Enter your code" in (await payer.post("/authenticate")).text
    await merchant.post(f"/v1/customers/{bill['customer_id']}", email="")
    refused = await payer.post(**PAY, code=latest_code(world, "new@example.com"))
    assert (refused.status_code, "no email address" in refused.text) == (409, True)


async def test_the_page_says_so_when_it_cannot_send_a_code_or_read_the_bill(
    world, merchant, open_tab
):
    payer, tab = await world.payer(bill := await merchant.bill("ok")), await open_tab("phone")
    await tab.go(payer.url)
    async with world.without("notifier"):
        await tab.click("Pay $100.00 now", 503)
        assert "could not send the email" in await tab.text()
    async with world.without("attempts"):
        await tab.go(payer.url, 503)
        assert await tab.page.get_by_role("button").count() == 0
    await merchant.cancel(bill)


@pytest.mark.slow
async def test_an_expired_link_shows_nothing_and_gets_a_fresh_one(world, merchant, open_tab):
    payer = await world.payer(bill := await merchant.bill("ok", draft=True))
    await payer.get("/set-up")
    await world.advance(days=91)

    for page in await payer.get(), await payer.get("/receipt"), await payer.post(**PAY):
        assert (page.status_code, "Water" in page.text, "$" in page.text) == (410, False, False)
    tab = await open_tab("phone")
    await tab.go(payer.url, 410)
    await tab.click("Email me a new link")
    assert "Check your email" in await tab.text()
    assert [(await payer.post("/new-link")).status_code for _ in range(5)] == [303] * 4 + [429]
    fresh = (await merchant.refresh(bill))["payer_url"]
    assert fresh in world.mail(payer.email)[-1].text
    assert bill["external_id"] in (await world.http.get(fresh)).text
