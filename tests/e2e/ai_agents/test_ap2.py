import json
import random
from datetime import timedelta

import pytest
from agents import decision, delegate, pinned
from ap2 import (
    AGENT,
    BANK,
    PAYER,
    STRANGER,
    Hidden,
    Open,
    close,
    closed_by_payer,
    credential,
    digest,
    payment,
    public,
)
from jwcrypto.common import base64url_decode, base64url_encode
from jwcrypto.jwk import JWKSet
from jwcrypto.jwt import JWT
from world import pick

FAILED, FORGED, MISMATCH = "AP2_CONSTRAINT_FAILED", "AP2_FORGED", "AP2_MISMATCH"
UNKNOWN, MALFORMED, EXPIRED = "AP2_CONSTRAINT_UNKNOWN", "AP2_MALFORMED", "AP2_EXPIRED"


def rule(kind, **fields):
    return {"type": f"payment.{kind}", **fields}


@pytest.fixture
async def agent(merchant):
    return await delegate(merchant, "ok", "ok", trusted_keys=[public(PAYER)])


async def shop(agent, **terms):
    bill = await agent.bill(due_date=agent.world.day(200), **terms)
    return bill, await agent.get(f"/v1/bills/{bill['id']}/checkout")


async def receipt_of(agent, proposal):
    keys = JWKSet.from_json(json.dumps(await agent.get("/v1/ap2/keys")))
    signed = (await agent.get(f"/v1/proposals/{proposal['id']}"))["receipt"]
    return json.loads(JWT(jwt=signed, key=keys, check_claims=False).claims)


async def test_a_closed_mandate_is_the_payers_approval_and_works_once(world, merchant):
    terms = {"trusted_keys": [public(STRANGER), public(PAYER)], "approval_above_cents": 0}
    agent = await delegate(merchant, "hard_decline", "ok", **terms)
    bill, checkout = await shop(agent)
    assert decision(await agent.propose(bill)) == ("DENIED", "AP2_MANDATE_REQUIRED")
    signed = closed_by_payer(checkout)
    first, replayed = await agent.batch("proposals", [pinned(bill) | {"ap2": signed}] * 2)
    assert decision(first) == ("AUTHORIZED", "SIGNED_BY_PAYER")
    assert decision(replayed) == ("DENIED", "AP2_REPLAYED")
    accepted = json.loads(base64url_decode(first["receipt"].split(".")[1]))
    assert (accepted["result"], "status" in accepted) == ("success", False)

    await world.advance()
    # The mandate named the second card.
    assert await world.charges(bill) == [("succeeded", 10_000)]
    receipt = await receipt_of(agent, first)
    assert (receipt["status"], receipt["reference"]) == (
        "Success",
        digest(signed["payment_mandate"]),
    )
    assert json.loads((await agent.history(first))[1]["inputs"])["ap2"] == signed
    assert decision(await agent.propose(bill, ap2=signed)) == ("DENIED", "AP2_REPLAYED")


async def test_each_bad_mandate_is_refused_with_its_cause(world, merchant, agent):
    (bill, checkout), (_, another) = await shop(agent), await shop(agent)
    now = int(world.now.timestamp())
    good, hidden = (
        Open(checkout),
        Open(checkout, Hidden(rule("amount_range", currency="AUD", max=1))),
    )
    hidden.paying = "~".join(
        p
        for p in hidden.paying.split("~")
        if "." in p or b"amount_range" not in base64url_decode(p)
    )
    signed, disclosure, _ = closed_by_payer(checkout)["payment_mandate"].split("~")
    altered = base64url_encode(base64url_decode(disclosure).replace(b"Water", b"Other"))
    unsigned = base64url_encode('{"alg":"none"}') + f".{signed.split('.')[1]}."

    def closed(**changes):
        return closed_by_payer(checkout, **changes)

    def raw(mandate):
        return closed() | {"payment_mandate": mandate}

    def under(*constraints, **claims):
        return Open(checkout, *constraints, **claims).use(checkout)

    elsewhere = [{"id": "mer_other", "name": "Water"}]
    two = {"id": "1", "quantity": 2, "acceptable_items": [{"id": checkout["item_id"]}]}
    cases = [
        (closed(key=AGENT), FORGED),
        (raw(f"{signed}~{altered}~"), FORGED),
        (raw(f"{unsigned}~{disclosure}~"), FORGED),
        (closed() | {"checkout_jwt": signed}, FORGED),
        (under(key=STRANGER), FORGED),
        (good.use(checkout, key=STRANGER), FORGED),
        (good.use(checkout, sd_hash=digest("another")), FORGED),
        (raw("not a token"), MALFORMED),
        (raw(good.paying), MALFORMED),
        (closed(vct="mandate.payment.2"), MALFORMED),
        (closed(exp="never"), MALFORMED),
        (good.use(checkout, typ="JWT"), MALFORMED),
        (under(constraints=[]), MALFORMED),
        (under(rule("amount_range", currency="AUD", max=100.5)), MALFORMED),
        (under(rule("amount_range", currency="AUD", max=10**6, per="day")), MALFORMED),
        (closed(exp=now), EXPIRED),
        (under(exp=now - 1), EXPIRED),
        (under(rule("execution_date", not_after=world.day(-1))), EXPIRED),
        (under(nbf=now + 600), "AP2_NOT_YET_VALID"),
        (closed(execution_date=world.day(1)), "AP2_NOT_YET_VALID"),
        (closed_by_payer(another), MISMATCH),
        (closed(transaction_id=another["transaction_id"]), MISMATCH),
        (closed(payee=elsewhere[0]), MISMATCH),
        (closed(payment_amount={"amount": 10_000, "currency": "USD"}), MISMATCH),
        (good.use(checkout, nonce=another["nonce"]), MISMATCH),
        (good.use(checkout, aud="another"), MISMATCH),
        (closed(payment_instrument={"id": "card", "type": "card"}), "METHOD_NOT_ALLOWED"),
        (under(rule("amount_range", currency="AUD", max=9_999)), FAILED),
        (under(rule("amount_range", currency="AUD", max=20_000, min=10_001)), FAILED),
        (under(rule("amount_range", currency="USD", max=20_000)), FAILED),
        (under(rule("budget", currency="AUD", max=99.99)), FAILED),
        (under(rule("allowed_payees", allowed=elsewhere)), FAILED),
        (
            under(rule("allowed_payment_instruments", allowed=checkout["payment_instruments"][:1])),
            FAILED,
        ),
        (under(rule("allowed_pisps", allowed=[])), FAILED),
        (under(payment_amount={"amount": 1, "currency": "AUD"}), FAILED),
        (under(shopping=[{"type": "checkout.allowed_merchants", "allowed": elsewhere}]), FAILED),
        (under(shopping=[{"type": "checkout.line_items", "items": [two]}]), FAILED),
        (good.use(checkout) | {"checkout_mandate": ""}, FAILED),
        (good.use(checkout) | {"checkout_mandate": under()["checkout_mandate"]}, FAILED),
        (under(rule("weekdays_only")), UNKNOWN),
        (hidden.use(checkout), UNKNOWN),
    ]
    made = await agent.batch("proposals", [pinned(bill) | {"ap2": each} for each, _ in cases])
    assert dict(enumerate(pick(made, "reason"))) == dict(enumerate(why for _, why in cases))
    errors = {each["reason"]: (await receipt_of(agent, each))["error"] for each in made}
    assert [errors[why] for why in (FORGED, FAILED, UNKNOWN)] == [
        "invalid_credential",
        "invalid_mandate",
        "unresolved_constraint",
    ]
    assert "payment.amount_range" in made[27]["explanation"]

    # All of them at their limits.
    exact = under(
        rule("amount_range", currency="AUD", max=10_000, min=10_000),
        rule("budget", currency="AUD", max=100.00),
        rule("allowed_payees", allowed=[Hidden(checkout["payee"]), *elsewhere]),
        rule("allowed_payment_instruments", allowed=checkout["payment_instruments"]),
        rule("execution_date", not_before=world.day(0), not_after=world.day(0)),
        payee=checkout["payee"],
        exp=now + 1,
    )
    assert decision(await agent.propose(bill, ap2=exact)) == ("AUTHORIZED", "WITHIN_LIMITS")
    plain = await delegate(merchant, "ok")
    bill, checkout = await shop(plain)
    assert (await plain.propose(bill, ap2=closed()))["reason"] == "AP2_NOT_SUPPORTED"


async def test_an_issuers_credential_counts_only_if_it_names_this_payer(world, merchant):
    bank = {"key": public(BANK), "vct": "com.emvco.dpc", "claim": "credential_id", "value": "c-1"}
    agent = await delegate(merchant, "ok", trusted_issuers=[bank])
    assert pick((await agent.get("/v1/agent"))["trusted_issuers"], "value") == ["c-1"]
    bill, checkout = await shop(agent)

    def closed(vouched, key=PAYER):
        chain = close(vouched, payment(checkout), checkout, key)
        return {"payment_mandate": chain, "checkout_jwt": checkout["checkout_jwt"]}

    cases = [
        (None, "AP2_MANDATE_REQUIRED"),
        (closed(credential("c-2")), FORGED),
        (closed(credential("c-1", vct="com.example.loyalty")), FORGED),
        (closed(credential("c-1", key=STRANGER)), FORGED),
        (closed(credential("c-1"), key=AGENT), FORGED),
        (closed_by_payer(checkout, key=BANK), FORGED),
        (closed(credential("c-1", exp=int(world.now.timestamp()))), EXPIRED),
        (closed(credential("c-1")), "SIGNED_BY_PAYER"),
    ]
    made = await agent.batch("proposals", [pinned(bill) | {"ap2": each} for each, _ in cases])
    assert pick(made, "reason") == [why for _, why in cases]

    # It is each open mandate that is for one payment, and not the credential.
    vouched = credential("c-1")
    once, another = (Open(checkout, vouched=vouched) for _ in range(2))
    for opened, why in (once, "WITHIN_LIMITS"), (once, "AP2_REPLAYED"), (another, "WITHIN_LIMITS"):
        bill, checkout = await shop(agent)
        assert (await agent.propose(bill, ap2=opened.use(checkout)))["reason"] == why


async def test_a_mandate_for_one_instalment_never_pays_the_next(merchant, agent):
    bill = await agent.bill_in_halves()
    signed = closed_by_payer(await agent.get(f"/v1/bills/{bill['id']}/checkout"))
    half = {"amount_cents": 5_000, "reference": "Cash"}
    await merchant.post(f"/v1/bills/{bill['id']}/external-payments", **half)
    assert (await agent.propose(bill, amount_cents=5_000, ap2=signed))["reason"] == MISMATCH


async def test_no_damage_to_a_mandate_gets_it_accepted_or_fails_the_call(agent):
    bill, checkout = await shop(agent)
    whole, chance = Open(checkout).use(checkout), random.Random(7)
    damaged = []
    for _ in range(200):
        name = chance.choice(sorted(whole))
        start = chance.randrange(len(whole[name]) - 10)
        filler = chance.choice(["", "~", "~~", ".", "é", "e30", "W10"])
        text = whole[name][:start] + filler + whole[name][start + 8 :]
        damaged.append(pinned(bill) | {"ap2": whole | {name: text}})
    assert set(pick(await agent.batch("proposals", damaged), "reason")) == {FORGED, MALFORMED}


async def test_an_open_mandate_keeps_count_of_its_uses(world, agent):
    async def use(opened, cents=10_000):
        bill, checkout = await shop(agent, amount_cents=cents)
        proposal = await agent.propose(bill, ap2=opened.use(checkout))
        return proposal["explanation"].rpartition(": ")[2] if proposal["hold"] == "NONE" else "held"

    _, checkout = await shop(agent)
    once = Open(checkout)
    assert [await use(once), await use(once)] == ["held", "the open mandate is for one payment."]
    daily = Open(
        checkout,
        rule("agent_recurrence", frequency="DAILY", max_occurrences=2),
        rule("budget", currency="AUD", max=150.01),
    )
    assert [await use(daily), await use(daily, 1)] == ["held", "payment.agent_recurrence."]
    await world.advance(days=1)
    assert [await use(daily, 5_002), await use(daily, 5_000)] == ["payment.budget.", "held"]
    await world.advance(days=1)
    assert await use(daily, 1) == "payment.agent_recurrence."


async def test_an_agent_can_narrow_its_mandate_for_another(agent):
    bill, checkout = await shop(agent)
    opened = Open(checkout)
    link = rule("reference", conditional_transaction_id=digest(opened.shopping))
    for most, reason in (9_999, FAILED), (10_000, "WITHIN_LIMITS"):
        narrower = {
            "vct": "mandate.payment.open.1",
            "constraints": [link, rule("amount_range", currency="AUD", max=most)],
            "cnf": {"jwk": public(STRANGER)},
        }
        passed_on = close(opened.paying, narrower, checkout, typ="kb+sd-jwt+kb")
        chain = close(passed_on, payment(checkout), checkout, key=STRANGER)
        signed = opened.use(checkout) | {"payment_mandate": chain}
        assert (await agent.propose(bill, ap2=signed))["reason"] == reason


async def test_nothing_is_sent_after_the_mandate_has_expired(world, agent):
    bill, checkout = await shop(agent)
    signed = closed_by_payer(checkout, exp=(world.now + timedelta(minutes=1)).timestamp())
    async with world.controlled(outage=True):
        proposal = await agent.propose(bill, ap2=signed)
        await world.advance(minutes=2)
    await world.advance(minutes=30)
    await world.close_breaker()
    assert (await agent.history(proposal))[-1]["reason"] == "PROPOSAL_EXPIRED"
    assert (await receipt_of(agent, proposal))["status"] == "Error"
    assert await world.charges(bill) == []
