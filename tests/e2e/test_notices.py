"""What payers find in their mail, from a whole stack."""

import pytest
from command_line import sparelane
from world import pick, run_world

BRAND = {
    "sender_name": "Water Accounts",
    "reply_to": "accounts@water.example",
    "logo_url": "https://water.example/logo.png",
    "colour": "#0a6c74",
    "contact": "Call us on weekdays.",
    "footer": "Concessions are available.",
}


@pytest.fixture(scope="module")
async def module_world():
    async with run_world(replicas=2) as world:
        yield world


async def bill_for(merchant, who, token, *, rail="card", name="Test payer", **terms):
    await merchant.post("/v1/customers", reference=who, name=name, email=f"{who}@payers.example")
    if token:
        await merchant.mandate(who, token, rail=rail)
    return await merchant.post("/v1/bills", **merchant.terms(who, **terms))


async def test_each_payer_is_told_once_of_each_step(world, merchant):
    await merchant.post("/v1/settings", brand=BRAND)
    tokens = {
        "paid": "ok",
        "raised": "ok",
        "planned": "ok",
        "uncovered": None,
        "challenged": "authentication_required",
        "declined": "hard_decline",
        "disputed": "dispute",
    }
    await world.advance()
    bills = {who: await bill_for(merchant, who, token) for who, token in tokens.items()}
    unreachable = await merchant.bill("ok")
    await world.advance()
    await merchant.amend(bills["raised"], amount_cents=12_345)
    parts = [{"amount_cents": 4000, "due_date": world.day(10)}]
    parts += [{"amount_cents": 6000, "due_date": world.day(20)}]
    await merchant.post(f"/v1/bills/{bills['planned']['id']}/plan", instalments=parts)
    await world.advance(days=30)

    mail = {who: world.mail(f"{who}@payers.example") for who in bills}
    kinds = set()
    for who, bill in bills.items():
        notices = await merchant.of(bill, "notices")
        kinds |= set(pick(notices, "kind"))
        assert [pick(each["tries"], "outcome") for each in notices] == [["SENT"]] * len(notices)
        assert set(pick(notices, "delivery")) == {"SENT"}
        ids = [f"<{each['id']}@sparelane.invalid>" for each in notices]
        assert sorted(each.message_id for each in mail[who]) == ids
        assert all(bill["payer_url"] in m.text and bill["payer_url"] in m.html for m in mail[who])
    assert len(kinds) == 7
    assert pick(await merchant.of(unreachable, "notices"), "delivery") == ["NO_ADDRESS"] * 2

    upcoming, receipt = mail["paid"]
    assert upcoming.sender == "Water Accounts <notices@sparelane.invalid>"
    assert upcoming.reply_to == BRAND["reply_to"]
    assert all(BRAND[key] in upcoming.html for key in ("logo_url", "colour", "contact", "footer"))
    assert "collect $100.00 from your card on 8 February 2027" in upcoming.text
    assert "collected $100.00 in total" in receipt.text
    assert "now collect $123.45" in mail["raised"][1].text
    assert "$40.00 due 11 February 2027\n  $60.00 due 21 February 2027" in mail["planned"][1].text
    assert any("There is $60.00 still to pay" in each.text for each in mail["planned"])
    assert "have not authorised" in mail["uncovered"][0].text
    assert mail["challenged"][-1].subject.startswith("Action needed")
    assert "What to do next" in mail["declined"][-1].text
    assert "That leaves $100.00 to pay" in mail["disputed"][-1].text
    for each in world.mail():
        assert not any(word in each.text.lower() for word in ("stolen", "lost", "fraud"))


async def test_the_mailbox_command_shows_a_name_and_a_description_as_text(world, merchant):
    name = 'Zoë "Z", <b>\r\nBcc: other@payers.example'
    description = "<script>1</script> {{ 7 * 7 }} \x1b[2J"
    await bill_for(merchant, "odd", "ok", name=name, description=description)
    await world.advance()

    data = ("--data", world.stack.data)
    (mail,) = (await sparelane("mailbox", *data, "--to", "Odd@payers.example", "--json")).json[
        "mail"
    ]
    assert mail["text"].startswith('Hello Zoë "Z", <b> Bcc: other@payers.example,\n')
    assert "&lt;script&gt;1&lt;/script&gt; {{ 7 * 7 }}" in mail["html"]
    assert world.mail("other@payers.example") == []
    shown = await sparelane("mailbox", *data, "--to", "odd@payers.example")
    assert "For: <script>1</script> {{ 7 * 7 }} [2J\n" in shown.stdout
    assert mail["subject"] in (await sparelane("mailbox", *data)).stdout
    missing = await sparelane("mailbox", "--data", world.stack.data / "nowhere")
    assert (missing.status, missing.stderr[:19]) == (1, "There is no mailbox")
