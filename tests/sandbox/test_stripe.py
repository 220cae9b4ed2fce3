"""The Stripe adapter against the sandbox's Stripe wire, judged by the sandbox's books."""

import asyncio
from functools import partial
from uuid import uuid4

import pytest
from stripe_kit import payment, stripe_adapter
from world import pick

from sparelane.provider.adapter import Response, SetupOrder
from sparelane.refusal import Refusal
from sparelane.rows import replace

INTENT = {
    "amount": "10000",
    "currency": "aud",
    "payment_method": "ok",
    "allowed_payment_method_types[]": "card",
}


class Stripe:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.key = f"sk_test_{sandbox.keys.provider}"
        secrets = [sandbox.keys.webhook, f"{sandbox.keys.webhook}_connect"]
        self.adapter = stripe_adapter(
            f"{sandbox.url}/stripe", sandbox.now, key=self.key, secrets=secrets
        )
        self.call = self.adapter.call
        self.cursor = ""
        # A connected account that no other test shares.
        self.account = f"ok:{uuid4().hex}"

    async def wire(self, path, form=None, *, key="", **query):
        """The status, the body and whether it was replayed."""
        headers = {"Authorization": f"Bearer {self.key}", "Idempotency-Key": key}
        method, url = "GET" if form is None else "POST", f"/stripe/v1/{path}"
        request = self.sandbox.http.request(method, url, data=form, params=query, headers=headers)
        async with request as response:
            return response.status, await response.json(), "Idempotent-Replayed" in response.headers

    async def prepared(self, token="ok", **terms):
        charge = payment("charge", token, merchant_id=self.sandbox.merchant_id, **terms)
        seen = await self.call("prepare", charge)
        assert seen.state == "prepared", seen
        return replace(charge, provider_reference=seen.reference)

    async def charged(self, token="ok", **terms):
        await self.call("send", charge := await self.prepared(token, **terms))
        return charge

    async def outgoing(self, kind, **terms):
        usual = {"destination": self.account, "merchant_id": self.sandbox.merchant_id}
        if kind == "refund":
            usual["charge_reference"] = (await self.charged()).provider_reference
        return payment(kind, **usual | terms, submitted_at=await self.sandbox.now())

    async def booked(self, kind):
        return pick(await self.sandbox.book(f"{kind}s"), "status")

    async def transferred_cents(self, payout):
        """What has left the platform's balance for it, and not come back."""
        _, page, _ = await self.wire("transfers", transfer_group=payout.id)
        return sum(each["amount"] - each["amount_reversed"] for each in page["data"])

    async def report(self):
        """The lines since the last reading."""
        await self.sandbox.advance(minutes=5)
        lines, is_last = [], False
        while not is_last:
            page, self.cursor, is_last = await self.adapter.read_report(self.cursor)
            lines += page
        return lines

    async def webhooks(self):
        await self.sandbox.rest()
        came, self.sandbox.gateway.foreign = self.sandbox.gateway.foreign, []
        return [seen for each in came for seen in await self.adapter.read_webhook(*each)]


@pytest.fixture
async def stripe(sandbox):
    stripe = Stripe(sandbox)
    await stripe.webhooks()
    yield stripe
    await stripe.adapter.close()


def unknown(sent):
    return replace(sent, status="UNKNOWN")


async def test_a_charge_reaches_the_books_only_when_it_is_confirmed(stripe, sandbox):
    charge = await stripe.prepared()
    assert (await stripe.call("prepare", charge)).reference == charge.provider_reference
    assert (await stripe.call("look_up", charge)).state == "not_found"
    assert await sandbox.book() == []

    answers = [await stripe.call("send", charge)]
    await sandbox.advance(hours=25)
    answers.append(await stripe.call("send", unknown(charge)))

    assert [seen.state for seen in answers] == ["succeeded"] * 2
    assert pick(await sandbox.book(), "id", "provider", "bill_id", "status") == [
        (charge.provider_reference, "stripe", "bill_1", "succeeded")
    ]


async def test_a_cancelled_intent_takes_no_confirmation_that_was_still_on_its_way(stripe, sandbox):
    charge = await stripe.prepared()

    answers = [await stripe.call(action, charge) for action in ("cancel", "send", "cancel")]

    assert [seen.state for seen in answers] == ["cancelled"] * 3
    assert await sandbox.book() == []


@pytest.mark.parametrize(
    ("token", "rail", "codes"),
    [
        ("hard_decline", "card", ("stolen_card", "hard", "visa", "", "", "")),
        ("visa_51", "card", ("do_not_honor", "soft", "visa", "51", "", "")),
        ("mastercard_03", "card", ("do_not_honor", "soft", "mastercard", "05", "03", "")),
        ("insufficient_funds", "payto", ("insufficient_funds", "soft", "", "", "", "")),
        ("becs_2", "becs", ("debit_not_authorized", "hard", "", "", "", "2")),
        ("becs_6", "becs", ("refer_to_customer", "soft", "", "", "", "6")),
        (
            "authentication_required",
            "card",
            ("authentication_required", "authentication", "visa", "", "", ""),
        ),
    ],
)
async def test_a_decline_is_revivable_until_cancelled_and_keeps_its_codes(
    stripe, sandbox, token, rail, codes
):
    charge = await stripe.charged(token, rail=rail)
    await sandbox.advance(days=6)

    actions = ("look_up", "cancel", "look_up")
    answers = [await stripe.call(action, charge) for action in actions]

    assert [seen.state for seen in answers] == ["revivable", "declined", "declined"]
    assert {
        (s.code, s.decline, s.network, s.network_code, s.advice_code, s.return_code)
        for s in answers
    } == {codes}


async def test_a_payer_who_is_present_is_sent_to_authenticate(stripe, sandbox):
    approved, abandoned = [
        await stripe.prepared("authentication_required", payer_present=True) for _ in range(2)
    ]
    asked = [await stripe.call("send", charge) for charge in (approved, abandoned)]
    assert [seen.state for seen in asked] == ["pending"] * 2

    (await sandbox.http.post(asked[0].authenticate_url)).release()
    await sandbox.advance(hours=2)

    assert (await stripe.call("look_up", approved)).state == "succeeded"
    ended = await stripe.call("cancel", abandoned)
    assert (ended.state, ended.decline) == ("declined", "authentication")


async def test_a_replayed_500_on_create_does_not_hold_a_charge_up(stripe, sandbox):
    charge = payment()
    await sandbox.control(stripe_500_after="payment_intents")
    assert (await stripe.call("prepare", charge)).state == "no_answer"
    await sandbox.control(stripe_500_after="")

    assert (await stripe.call("prepare", charge)).state == "prepared"


async def test_a_replayed_500_on_confirm_is_settled_by_a_look_up(stripe, sandbox):
    await sandbox.control(stripe_500_after="confirm")
    charge = await stripe.charged()
    await sandbox.control(stripe_500_after="")

    assert (await stripe.call("send", unknown(charge))).state == "no_answer"
    assert (await stripe.call("look_up", unknown(charge))).state == "succeeded"
    assert await stripe.booked("charge") == ["succeeded"]


@pytest.mark.parametrize("kind", ["refund", "payout"])
async def test_a_lost_answer_never_moves_money_twice_even_once_the_key_has_expired(
    stripe, sandbox, kind
):
    sent = await stripe.outgoing(kind, amount_cents=1_000)
    await sandbox.control(**{f"{kind}s": "drop_answer"})
    assert (await stripe.call("send", sent)).state == "no_answer"

    await sandbox.advance(days=5)
    answers = [await stripe.call(action, unknown(sent)) for action in ("send", "look_up", "cancel")]

    assert [seen.state for seen in answers] == ["succeeded"] * 3
    assert await stripe.booked(kind) == ["succeeded"]
    assert await stripe.transferred_cents(sent) == (1_000 if kind == "payout" else 0)


@pytest.mark.parametrize("kind", ["refund", "payout"])
async def test_a_first_send_that_wakes_after_its_key_has_expired_makes_no_second_one(
    stripe, sandbox, kind
):
    asleep = await stripe.outgoing(kind, amount_cents=1_000)
    await stripe.call("send", unknown(asleep))

    await sandbox.advance(days=5)
    assert (await stripe.call("send", asleep)).state == "succeeded"

    assert await stripe.booked(kind) == ["succeeded"]
    assert await stripe.transferred_cents(asleep) == (1_000 if kind == "payout" else 0)


@pytest.mark.parametrize(
    ("kind", "step"), [("refund", "refunds"), ("payout", "transfers"), ("payout", "payouts")]
)
async def test_what_was_never_made_is_given_up_only_when_its_key_has_expired(
    stripe, sandbox, kind, step
):
    sent = await stripe.outgoing(kind)
    await sandbox.control(stripe_500_before=step)
    assert (await stripe.call("send", sent)).state == "no_answer"
    await sandbox.control(stripe_500_before="")
    assert (await stripe.call("send", unknown(sent))).state == "no_answer"

    await sandbox.advance(hours=23, minutes=59)
    assert (await stripe.call("cancel", unknown(sent))).state == "not_found"
    await sandbox.advance(minutes=1)
    assert (await stripe.call("cancel", unknown(sent))).state == "cancelled"

    assert await stripe.booked(kind) == []
    assert await stripe.transferred_cents(sent) == 0


async def test_a_payout_that_stopped_after_its_transfer_is_finished_without_another(
    stripe, sandbox
):
    payout = await stripe.outgoing("payout")
    await sandbox.control(stripe_500_after="transfers")
    assert (await stripe.call("send", payout)).state == "no_answer"

    assert (await stripe.call("look_up", unknown(payout))).state == "not_found"
    assert (await stripe.call("send", unknown(payout))).state == "pending"
    assert await stripe.booked("payout") == ["pending"]
    assert await stripe.transferred_cents(payout) == 10_000


@pytest.mark.parametrize(
    ("trouble", "status", "told"),
    [("fail", "PENDING", "declined"), ("return", "SUCCEEDED", "returned")],
)
async def test_a_failed_payout_is_told_only_once_its_money_is_back_with_the_platform(
    stripe, sandbox, trouble, status, told
):
    await sandbox.control(payouts=trouble, stripe_500_before="reversals")
    await stripe.call("send", payout := await stripe.outgoing("payout"))
    await sandbox.advance(days=9)
    look_up = partial(stripe.call, "look_up", replace(payout, status=status))

    # No webhook is believed on a decline, so it only causes the look-up.
    assert [s.state for s in await stripe.webhooks() if s.payment_id == payout.id][-1] == "declined"
    assert (await look_up()).state == "no_answer"
    assert await stripe.transferred_cents(payout) == 10_000

    await sandbox.control(stripe_500_before="")
    assert [seen.state for seen in await asyncio.gather(look_up(), look_up())] == [told] * 2
    assert await stripe.transferred_cents(payout) == 0
    lines = [line for line in await stripe.report() if line.payment_id == payout.id]
    assert [(line.state, line.net_cents) for line in lines] == [
        ("bounced", -10_000),
        ("bounced", 10_000),
    ]


@pytest.mark.parametrize(
    ("account", "code"), [("hard_decline", "payouts_not_allowed"), ("acct_0", "resource_missing")]
)
async def test_a_refused_payout_leaves_nothing_in_the_connected_account(stripe, account, code):
    payout = await stripe.outgoing("payout", destination=account)

    seen = await stripe.call("send", payout)

    assert (seen.state, seen.code) == ("rejected", code)
    assert await stripe.transferred_cents(payout) == 0


async def test_a_refund_that_fails_after_it_succeeded_is_returned(stripe, sandbox):
    await sandbox.control(refunds="return")
    refund = await stripe.outgoing("refund")
    assert (await stripe.call("send", refund)).state == "succeeded"
    too_much = replace(refund, id="one_more", amount_cents=1)
    assert (await stripe.call("send", too_much)).state == "rejected"

    await sandbox.advance(days=6)

    assert (await stripe.call("look_up", replace(refund, status="SUCCEEDED"))).state == "returned"


async def test_the_report_gives_each_line_once_and_sums_to_the_balance(stripe, sandbox):
    charges = await asyncio.gather(*(stripe.charged() for _ in range(110)))
    await sandbox.advance(days=6)
    await stripe.call("send", payout := await stripe.outgoing("payout"))

    first = await stripe.report()
    assert payout.id not in [line.payment_id for line in first]
    await sandbox.advance(days=6)
    lines = first + await stripe.report()

    assert await stripe.report() == []
    assert len({line.event_id for line in lines}) == len(lines)
    ours = [line for line in lines if line.merchant_id == sandbox.merchant_id]
    assert {line.payment_id: (line.state, line.net_cents) for line in ours} == {
        payout.id: ("succeeded", -10_000),
        **{charge.id: ("succeeded", 9_830) for charge in charges},
    }
    balance = await sandbox.get("/books/balance", provider="stripe")
    assert sum(line.net_cents for line in lines) == balance["balance_cents"]


async def test_a_dispute_is_answered_once_and_its_money_follows_the_report(stripe, sandbox):
    await sandbox.control(dispute_days=1)
    won, given_up, returned = [await stripe.charged(t) for t in ("dispute", "dispute", "late_stop")]
    await sandbox.advance(days=1)
    news = {seen.reference: seen for seen in await stripe.webhooks()}

    async def respond(action, charge):
        response = Response(
            action, "dsp_1", news[charge.provider_reference].dispute.reference, "Ok"
        )
        return (await stripe.adapter.respond(response, charge)).dispute.state

    assert [await respond("submit", won) for _ in range(2)] == ["under_review"] * 2
    assert [await respond("accept", given_up) for _ in range(2)] == ["lost"] * 2
    stopped = news[returned.provider_reference]
    assert (stopped.state, stopped.return_code) == ("returned", "2")
    await sandbox.run_out()
    assert await respond("look_up", won) == "won"
    lines = [line for line in await stripe.report() if line.reference == won.provider_reference]
    assert [(s.dispute.state, s.net_cents) for s in lines if s.state == "disputed"] == [
        ("opened", -11_500),
        ("won", 10_000),
    ]


@pytest.mark.parametrize(("rail", "parts"), [("card", 2), ("becs", 3), ("payto", 3)])
async def test_a_method_saved_at_the_page_can_be_charged_until_it_is_detached(
    stripe, sandbox, rail, parts
):
    order = SetupOrder(uuid4().hex, "mer_1", "cus_1", rail, 50_000, "https://biller.example/back")
    begun = await stripe.adapter.begin_setup(order)
    assert begun == await stripe.adapter.begin_setup(order)
    assert (await stripe.adapter.read_setup(begun.reference)).state == "open"

    async with sandbox.http.post(begun.url, data={"token": "ok:7"}, allow_redirects=False) as page:
        assert page.headers["location"] == order.return_url
    saved = await stripe.adapter.read_setup(begun.reference)
    assert (saved.state, len(saved.token.split("/")), len(saved.last4)) == ("saved", parts, 4)
    await stripe.charged(saved.token, rail=rail)

    await stripe.wire(f"payment_methods/{saved.mandate_reference}/detach", {})
    refused = await stripe.call("send", await stripe.prepared(saved.token, rail=rail))
    assert refused.state == "rejected"
    assert pick(await sandbox.book(), "token", "rail") == [("ok:7", rail)]
    assert {(s.kind, s.state, s.reference) for s in await stripe.webhooks() if not s.currency} == {
        ("setup", "", begun.reference),
        ("mandate", "cancelled", saved.mandate_reference),
    }


async def test_a_set_up_fails_when_it_expires_and_waits_out_an_outage(stripe, sandbox):
    order = SetupOrder(uuid4().hex, "mer_1", "cus_1", "card", 50_000, "https://biller.example/")
    begun = await stripe.adapter.begin_setup(order)
    await sandbox.advance(hours=24)
    assert (await stripe.adapter.read_setup(begun.reference)).state == "failed"

    await sandbox.control(outage=True)
    for ask in stripe.adapter.read_setup(begun.reference), stripe.adapter.read_report(""):
        with pytest.raises(Refusal) as refused:
            await ask
        assert refused.value.status == "UNAVAILABLE"


async def test_each_endpoint_has_its_own_rate_limit(stripe, sandbox):
    charge = await stripe.prepared()
    await sandbox.control(rate_limit_per_second=1)

    while (seen := await stripe.call("prepare", payment())).state == "prepared":
        pass

    assert (seen.state, seen.throttled) == ("unavailable", True)
    assert (await stripe.call("send", charge)).state == "succeeded"


async def test_the_wire_replays_a_key_for_a_day_and_only_for_the_same_request(stripe, sandbox):
    create = partial(stripe.wire, "payment_intents", key=uuid4().hex)
    _, first, _ = await create(INTENT | {"payment_method": "hard_decline"})
    confirm = partial(stripe.wire, f"payment_intents/{first['id']}/confirm", {}, key=uuid4().hex)

    assert [(await confirm())[::2] for _ in range(2)] == [(402, False), (402, True)]
    status, refused, _ = await create(INTENT)
    assert (status, refused["error"]["type"]) == (400, "idempotency_error")
    await sandbox.advance(hours=24)
    status, second, replayed = await create(INTENT)
    assert (status, replayed) == (200, False)
    assert second["id"] != first["id"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"payment_method_types[]": "card"}, "payment_method_types_no_longer_supported"),
        ({"off_session": "true"}, "parameter_unknown"),
        ({"amount": "49"}, "amount_too_small"),
        ({"amount": "100000000"}, "parameter_invalid"),
        ({"payment_method": "a\0"}, "parameter_invalid"),
    ],
)
async def test_the_wire_refuses_a_bad_parameter_and_keeps_its_key_free(stripe, change, code):
    create = partial(stripe.wire, "payment_intents", key=uuid4().hex)

    status, refused, _ = await create(INTENT | change)

    assert (status, refused["error"]["code"]) == (400, code)
    assert (await create(INTENT))[0] == 200
