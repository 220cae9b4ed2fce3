"""What the Stripe adapter makes of objects that the sandbox never sends."""

import json
import os
import time
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from samples import NOW
from stripe import WebhookSignature
from stripe_kit import payment, stripe_adapter

from sparelane.messages import instant
from sparelane.provider.evidence import is_accounted_for, weigh
from sparelane.provider.stripe import meanings, objects, setups, webhooks
from sparelane.refusal import Refusal
from sparelane.rows import replace

OURS = {"metadata": {"sparelane_payment": "att_1"}, "amount": 10_000, "currency": "aud"}
INTENT = OURS | {"id": "pi_1", "object": "payment_intent", "amount_received": 10_000}
REFUND = OURS | {"id": "re_1", "object": "refund"}
PAYOUT = OURS | {"id": "po_1", "object": "payout"}
CHARGE = OURS | {"id": "py_1", "object": "charge", "payment_intent": "pi_1"}
DISPUTE = OURS | {
    "id": "dp_1",
    "object": "dispute",
    "reason": "fraudulent",
    "evidence_details": {"due_by": 0},
    "balance_transactions": [{}],
}


class Stand:
    """Lists `lines` as Stripe does, and answers any other request with `answer`."""

    def __init__(self):
        self.now = NOW
        self.lines = []
        self.answer = (500, "")
        self.requests = 0
        self.cursor = ""

    async def time(self):
        return self.now

    async def serve(self, request):
        self.requests += 1
        places = {line["id"]: n for n, line in enumerate(self.lines)}
        if request.path.endswith("/balance_transactions"):
            if newer := request.query.get("ending_before"):
                rest = self.lines[places[newer] + 1 :]
                page = rest[:100]
            else:
                rest = self.lines[: places.get(request.query.get("starting_after"))]
                page = rest[-100:]
            return web.json_response({"data": page[::-1], "has_more": len(rest) > 100})
        if (place := places.get(request.path.rpartition("/")[2])) is not None:
            return web.json_response(self.lines[place])
        return web.Response(status=self.answer[0], text=self.answer[1])

    def book(self, kind, source, cents=10_000, *, due_days=0):
        """Gives its source, so that a test can change what becomes of it."""
        created = int(self.now.timestamp()) - 600
        line = {"id": f"txn_{len(self.lines)}", "type": kind, "source": source, "currency": "aud"}
        line |= {"amount": cents, "fee": 0, "net": cents, "created": created}
        self.lines.append(line | {"available_on": created + due_days * 86_400})
        return source

    async def report(self, **later):
        self.now += timedelta(**later)
        lines, is_last = [], False
        while not is_last:
            page, self.cursor, is_last = await self.adapter.read_report(self.cursor)
            lines += page
        return lines

    async def hear(self, kind, thing, *, secret="whsec_1", age_seconds=0, **more):
        event = {"id": "evt_1", "type": kind, "created": 1, "livemode": False}
        body = json.dumps(event | {"data": {"object": thing}} | more)
        signed_at = int(time.time()) - age_seconds
        signature = WebhookSignature.generate_signature_header(body, secret, signed_at)
        return await self.adapter.read_webhook(body.encode(), {"stripe-signature": signature})


@pytest.fixture
async def stand():
    stand, app = Stand(), web.Application()
    app.router.add_route("*", "/{path:.*}", stand.serve)
    async with TestServer(app) as server:
        url = str(server.make_url("/"))
        stand.adapter = stripe_adapter(url, stand.time, secrets=["whsec_1", "whsec_2"])
        yield stand
        await stand.adapter.close()


@pytest.mark.parametrize(
    ("key", "is_live"),
    [
        ("sk_test_1", False),
        ("rk_test_1", False),
        ("sk_live_1", True),
        ("rk_live_1", True),
        ("x", True),
    ],
)
def test_a_key_is_live_unless_it_says_otherwise_wherever_the_url_points(key, is_live):
    assert stripe_adapter("http://127.0.0.1:1", None, key=key).is_live == is_live


def error(**fields):
    return json.dumps({"error": {"type": "invalid_request_error", "message": "No."} | fields})


@pytest.mark.parametrize(
    ("status", "body", "state"),
    [
        (400, error(code="parameter_missing"), "rejected"),
        (400, error(type="idempotency_error"), "no_answer"),
        (400, error(code="rate_limit"), "unavailable"),
        (400, "<html>A proxy</html>", "no_answer"),
        (401, error(), "unavailable"),
        (409, error(code="idempotency_key_in_use"), "no_answer"),
        (429, error(code="lock_timeout"), "unavailable"),
        (500, error(type="api_error"), "no_answer"),
        (503, error(type="api_error"), "no_answer"),
        (200, "[]", "no_answer"),
        (200, json.dumps(INTENT | {"status": "teleported"}), "unrecognised"),
        (200, json.dumps(INTENT | {"status": "requires_capture"}), "unrecognised"),
    ],
)
async def test_only_a_refusal_ahead_of_the_work_says_that_nothing_was_done(
    stand, status, body, state
):
    stand.answer = status, body

    seen = await stand.adapter.call("send", payment(provider_reference="pi_1"))

    assert (seen.state, stand.requests) == (state, 1)


async def test_a_charge_with_no_reference_needs_no_call_to_fence_it(stand):
    seen = await stand.adapter.call("cancel", payment())

    assert (seen.state, stand.requests) == ("cancelled", 0)


async def test_a_rail_that_stripe_drops_in_silence_is_rejected(stand):
    dropped = INTENT | {"status": "requires_confirmation", "payment_method_types": ["card"]}
    stand.answer = 200, json.dumps(dropped)

    assert (await stand.adapter.call("prepare", payment(rail="payto"))).state == "rejected"


@pytest.mark.parametrize(
    ("kind", "thing", "more", "said"),
    [
        ("payment_intent.succeeded", INTENT | {"status": "succeeded"}, {}, ["succeeded"]),
        ("payment_intent.succeeded", INTENT | {"status": "teleported"}, {}, ["unrecognised"]),
        ("payment_intent.teleported", INTENT | {"status": "succeeded"}, {}, ["unrecognised"]),
        ("payment_intent.succeeded", {"id": "pi_1"}, {}, ["unrecognised"]),
        ("payment_intent.created", INTENT | {"status": "requires_confirmation"}, {}, []),
        ("payment_intent.succeeded", INTENT | {"status": "succeeded"}, {"livemode": True}, []),
        ("payment_intent.succeeded", INTENT | {"status": "succeeded"}, {"account": "acct_1"}, []),
        ("refund.updated", REFUND | {"status": "teleported"}, {}, ["unrecognised"]),
        ("payout.paid", PAYOUT | {"status": "paid"}, {"account": "acct_1"}, ["succeeded"]),
        ("payout.paid", PAYOUT | {"status": "new"}, {"account": "acct_1"}, ["unrecognised"]),
        ("payout.paid", PAYOUT | {"status": "paid"}, {}, []),
        ("charge.dispute.closed", DISPUTE | {"status": "lost"}, {}, ["disputed"]),
        ("charge.dispute.closed", DISPUTE | {"status": "teleported"}, {}, ["unrecognised"]),
        (
            "charge.dispute.created",
            DISPUTE | {"status": "needs_response", "balance_transactions": []},
            {},
            ["unrecognised"],
        ),
        ("mandate.updated", {"status": "inactive", "payment_method": "pm_1"}, {}, ["cancelled"]),
        ("mandate.updated", {"status": "new", "payment_method": "pm_1"}, {}, ["unrecognised"]),
    ],
)
async def test_an_event_decides_nothing_unless_it_is_understood(stand, kind, thing, more, said):
    assert [seen.state for seen in await stand.hear(kind, thing, **more)] == said


async def test_a_late_event_of_a_pending_mandate_does_not_suspend_it(stand):
    mandate = {"id": "mandate_1", "payment_method": "pm_1"}
    stand.answer = 200, json.dumps(mandate | {"status": "active"})

    (seen,) = await stand.hear("mandate.updated", mandate | {"status": "pending"})

    assert (seen.kind, seen.state, seen.reference) == ("mandate", "active", "pm_1")


async def test_a_webhook_needs_a_fresh_signature_by_any_of_the_secrets(stand):
    assert await stand.hear("plan.created", {}, secret="whsec_2")
    for refused in (
        stand.hear("plan.created", {}, secret="whsec_3"),
        stand.hear("plan.created", {}, age_seconds=400),
        stand.adapter.read_webhook(b"{}", {}),
        stand.adapter.read_webhook(b"\xff", {"stripe-signature": "t=1,v1=0"}),
    ):
        with pytest.raises(Refusal, match="BAD_SIGNATURE"):
            await refused


def told(lines):
    return [(line.event_id, line.state) for line in lines]


async def test_a_long_report_is_read_oldest_first_with_no_call_for_a_line(stand):
    for _ in range(250):
        stand.book("charge", CHARGE | {"status": "succeeded"}, due_days=2)

    lines = await stand.report()

    assert [line.event_id for line in lines] == [line["id"] for line in stand.lines]
    assert stand.requests == 5
    assert instant(lines[0].eligible_at) == NOW + timedelta(days=2, minutes=-10)


async def test_a_pending_line_waits_for_its_outcome_and_holds_others_only_until_it_is_due(stand):
    quick, slow = [stand.book("payment", CHARGE | {"status": "pending"}, due_days=2) for _ in "ab"]
    stand.book("charge", CHARGE | {"status": "succeeded"}, due_days=2)
    assert await stand.report(days=1) == []

    quick["status"] = "succeeded"
    assert told(await stand.report(days=1)) == [("txn_0", "succeeded"), ("txn_2", "succeeded")]
    assert await stand.report(days=1) == []

    slow["status"] = "failed"
    stand.book("payment_failure_refund", slow, -10_000)
    assert told(await stand.report(days=1)) == [("txn_1", "bounced"), ("txn_3", "bounced")]
    assert await stand.report(days=1) == []


async def test_a_line_that_is_minutes_old_is_left_for_the_next_reading(stand):
    stand.book("charge", CHARGE | {"status": "succeeded"})

    assert await stand.report(minutes=-6) == []
    assert told(await stand.report(minutes=1)) == [("txn_0", "succeeded")]


async def test_a_connected_account_that_cannot_be_read_holds_up_no_other_line(stand):
    stand.book("transfer", OURS | {"object": "transfer", "created": 1, "destination": "acct_1"})
    stand.book("charge", CHARGE | {"status": "succeeded"})
    stand.answer = 403, error()

    assert told(await stand.report()) == [("txn_1", "succeeded")]


async def test_money_that_is_no_payments_is_a_sweep_or_of_no_kind(stand):
    stand.book("payout", PAYOUT | {"status": "in_transit"}, -10_000)
    stand.book("payout_failure", PAYOUT | {"status": "failed"})
    stand.book("stripe_fee", None, -200)
    stand.book("teleported", CHARGE | {"status": "succeeded"})

    assert [(line.kind, line.net_cents) for line in await stand.report()] == [
        ("sweep", -10_000),
        ("sweep", 10_000),
        ("", -200),
        ("", 10_000),
    ]


@pytest.mark.parametrize(
    ("before", "verdict", "after"),
    [
        ("PENDING", "verify", "PENDING"),
        ("SUCCEEDED", "apply", "RETURNED"),
        ("DECLINED", "duplicate", "DECLINED"),
        ("RETURNED", "duplicate", "RETURNED"),
    ],
)
async def test_a_bounced_line_is_a_return_only_of_what_had_succeeded(stand, before, verdict, after):
    stand.book("refund_failure", REFUND | {"status": "failed"})
    (line,) = await stand.report()

    refund = replace(payment("refund"), status=before)
    found = weigh(refund, line, reference_holder=None, checking="", now=NOW)

    assert (found.verdict, found.payment.status, found.case) == (verdict, after, "")
    assert is_accounted_for(line, verdict)


@pytest.fixture
def samples():
    if not (folder := os.environ.get("SPARELANE_SAMPLES")):
        pytest.skip("SPARELANE_SAMPLES names no folder of public samples")
    return json.loads(Path(folder, "stripe", "fixtures.json").read_text())["resources"]


async def test_each_of_stripes_published_objects_is_read(stand, samples):
    def take(name, kind):
        return msgspec.convert(samples.pop(name), kind)

    stand.lines.append(samples.pop("balance_transaction") | {"source": samples.pop("charge")})
    (line,) = await stand.report()
    event = samples.pop("event")
    (heard,) = await stand.hear(event["type"], event["data"]["object"])
    (inquiry,) = await stand.hear("charge.dispute.created", samples.pop("dispute"))
    said = [
        line,
        heard,
        inquiry,
        meanings.of_intent(take("payment_intent", objects.Intent)),
        meanings.of_refund(take("refund", objects.Refund)),
        meanings.of_payout(take("payout", objects.Payout), "acct_1"),
        webhooks.of_mandate(take("mandate", objects.Mandate)),
    ]
    setup = setups.of_session(
        objects.Session(setup_intent=take("setup_intent", objects.SetupIntent))
    )
    transfer = take("transfer", objects.Transfer)

    assert [(seen.kind, seen.state, seen.code, seen.amount_cents) for seen in said] == [
        ("charge", "succeeded", "charge", 100),
        ("charge", "unrecognised", "plan.created", 0),
        ("charge", "unrecognised", "warning_needs_response", 0),
        ("charge", "revivable", "requires_payment_method", 1099),
        ("refund", "succeeded", "succeeded", 100),
        ("payout", "pending", "in_transit", 1100),
        ("mandate", "active", "active", 0),
    ]
    assert (setup.state, transfer.amount, transfer.amount_reversed) == ("open", 1100, 0)
    assert samples == {}
