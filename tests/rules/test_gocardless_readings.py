"""What the GoCardless adapter makes of answers that the sandbox never gives."""

import hmac
import json
import random
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import ValidationError

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.evidence import is_accounted_for, weigh
from sparelane.provider.gocardless import GoCardlessAdapter, Options
from sparelane.provider.payment import Payment
from sparelane.refusal import Refusal
from sparelane.rows import replace

NOW = datetime(2027, 3, 1, tzinfo=UTC)
CHARGE = Payment(
    id="att_1",
    kind="charge",
    merchant_id="mer_1",
    subject_id="bill_1",
    external_id="",
    payer_id="cus_1",
    provider="gc",
    settles_to="provider_balance",
    rail="becs",
    destination="MD1",
    amount_cents=1000,
    currency="AUD",
    traceparent="",
    created_at=NOW,
    status="SUBMITTED",
)
KNOWN = replace(CHARGE, status="PENDING", provider_reference="PM1")
REFUND = replace(CHARGE, id="re_1", kind="refund", charge_reference="PM1")
SENT = replace(REFUND, status="PENDING", provider_reference="X1")


@pytest.fixture(autouse=True)
def _secrets(monkeypatch):
    for value in ("sandbox_1", "live_1", "other", "new", "old"):
        monkeypatch.setenv(f"GC_{value}", value)


def options(token="sandbox_1", **given):
    secrets = {"access_token": f"env:GC_{token}", "webhook_secret": "env:GC_new"}
    return Options(provider="gocardless", **secrets, **given)


@asynccontextmanager
async def answering(answer, **given):
    """An adapter whose requests go to `answer`, a function or a list of (status, JSON)."""

    async def serve(request):
        status, body = answer(request) if callable(answer) else answer.pop(0)
        return web.Response(status=status, text=body if isinstance(body, str) else json.dumps(body))

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", serve)
    async with TestServer(app) as server:
        adapter = GoCardlessAdapter("gc", options(url=str(server.make_url("/")), **given))
        yield adapter
        await adapter.close()


def payment(status, **more):
    fields = {"id": "PM1", "status": status, "amount": 1000, "currency": "AUD"}
    return 200, {"payments": fields | {"links": {"mandate": "MD1"}} | more}


def error(status, reason, **more):
    return status, {"error": {"type": "invalid_state", "errors": [{"reason": reason, **more}]}}


def listing(name, rows, after=None):
    return 200, {name: rows, "meta": {"cursors": {"after": after}}}


def event(action, cause=None, resource="payment", **details):
    return {
        "id": f"EV{action}",
        "created_at": "2027-03-01T00:00:00.000Z",
        "resource_type": f"{resource}s",
        "action": action,
        "links": {resource: "X1"},
        "details": {"cause": cause, **details},
        "resource_metadata": {"payment_id": "att_1"},
    }


def failed(*events):
    return [payment("failed"), listing("events", events)]


USED = error(409, "idempotent_creation_conflict", links={"conflicting_resource_id": "PM1"})
THROTTLED = error(429, "rate_limit_exceeded")
FUNDS_RETURNED = 200, {"refunds": payment("funds_returned")[1]["payments"]}
WRONG_TOTAL = error(422, "total_amount_confirmation_invalid")


@pytest.mark.parametrize(
    ("action", "asked", "answers", "state", "decline"),
    [
        ("send", CHARGE, [USED, payment("confirmed")], "succeeded", ""),
        # The key has made a payment, so no later error may say that nothing was done.
        ("send", CHARGE, [USED, THROTTLED], "no_answer", ""),
        ("send", CHARGE, [USED, error(400, "bad_request")], "no_answer", ""),
        ("send", CHARGE, [USED, payment("failed"), THROTTLED], "no_answer", ""),
        ("send", CHARGE, [THROTTLED], "unavailable", ""),
        ("send", CHARGE, [error(422, "mandate_is_inactive")], "rejected", "hard"),
        ("send", CHARGE, [error(403, "insufficient_permissions")], "unavailable", ""),
        ("send", CHARGE, [error(503, "unavailable")], "no_answer", ""),
        ("send", CHARGE, [(400, "<html>a proxy</html>")], "no_answer", ""),
        ("send", CHARGE, [(201, "{")], "no_answer", ""),
        ("look_up", KNOWN, [payment("teleported")], "unrecognised", ""),
        ("look_up", KNOWN, [error(404, "resource_not_found")], "no_answer", ""),
        ("look_up", KNOWN, failed(event("failed", "refer_to_payer")), "declined", "soft"),
        ("look_up", KNOWN, failed(event("failed", "mandate_expired")), "declined", "hard"),
        ("look_up", KNOWN, failed(event("failed", "sunspots")), "declined", "final"),
        ("look_up", KNOWN, failed(event("failed", will_attempt_retry=True)), "pending", ""),
        ("look_up", KNOWN, failed(event("failed"), event("confirmed")), "returned", "final"),
        ("cancel", KNOWN, [payment("submitted")], "pending", ""),
        (
            "cancel",
            KNOWN,
            [
                payment("pending_submission"),
                error(422, "cancellation_failed"),
                payment("submitted"),
            ],
            "pending",
            "",
        ),
        ("cancel", CHARGE, [listing("payments", [])], "not_found", ""),
        ("send", REFUND, [error(500, "internal")], "unavailable", ""),
        ("send", REFUND, [error(401, "access_token_revoked")], "unavailable", ""),
        ("send", REFUND, [(404, "<html>a proxy</html>")], "unavailable", ""),
        ("send", REFUND, [error(404, "resource_not_found")], "rejected", ""),
        ("send", REFUND, [error(403, "insufficient_permissions")], "rejected", ""),
        ("look_up", replace(SENT, status="DECLINED"), [FUNDS_RETURNED], "declined", ""),
        ("look_up", replace(SENT, status="SUCCEEDED"), [FUNDS_RETURNED], "returned", ""),
        ("send", REFUND, [payment("paid_out"), WRONG_TOTAL, payment("paid_out")], "rejected", ""),
        (
            "send",
            REFUND,
            [payment("paid_out"), WRONG_TOTAL, payment("paid_out", amount_refunded=1)],
            "unavailable",
            "",
        ),
    ],
)
async def test_an_answer_is_taken_for_no_more_than_it_says(action, asked, answers, state, decline):
    async with answering(left := list(answers)) as adapter:
        seen = await adapter.call(action, asked)
    assert (seen.state, seen.decline, left) == (state, decline, [])
    assert seen.throttled or answers != [THROTTLED]


async def test_a_look_up_finds_its_payment_on_a_later_page():
    others, ours = (payment("confirmed", metadata={"payment_id": n})[1] for n in ("att_0", "att_1"))
    pages = [
        listing("payments", [others["payments"]], "PM0"),
        listing("payments", [ours["payments"]]),
    ]
    async with answering(pages) as adapter:
        assert (await adapter.call("look_up", CHARGE)).state == "succeeded"
    assert pages == []


async def hear(*events, secret="new", **given):
    body = json.dumps({"events": events}).encode()
    headers = {"webhook-signature": hmac.digest(secret.encode(), body, "sha256").hex()}
    return await GoCardlessAdapter("gc", options(**given)).read_webhook(body, headers)


@pytest.mark.parametrize(
    ("told", "heard"),
    [
        (event("confirmed"), [("charge", "succeeded", "")]),
        (event("failed", "insufficient_funds"), [("charge", "declined", "")]),
        (event("failed", "sunspots"), [("charge", "declined", "")]),
        (event("teleported"), [("charge", "unrecognised", "")]),
        (event("late_failure_settled"), [("charge", "returned", "")]),
        (event("charged_back"), [("charge", "disputed", "opened")]),
        (event("chargeback_settled"), [("charge", "disputed", "lost")]),
        (event("chargeback_cancelled"), [("charge", "disputed", "won")]),
        (event("funds_returned", resource="refund"), [("refund", "returned", "")]),
        (event("suspended_by_payer", resource="mandate"), [("mandate", "suspended", "")]),
        (event("reinstated", resource="mandate"), [("mandate", "active", "")]),
        (event("expired", resource="mandate"), [("mandate", "cancelled", "")]),
        (event("teleported", resource="mandate"), [("mandate", "unrecognised", "")]),
        (event("paid", resource="payout"), []),
    ],
)
async def test_what_an_event_says(told, heard):
    assert [(s.kind, s.state, s.dispute.state) for s in await hear(told)] == heard


@pytest.mark.parametrize(
    ("known", "told"),
    [
        (SENT, event("refund_settled", resource="refund")),
        (replace(KNOWN, provider_reference="X1"), event("failed", "sunspots")),
    ],
)
async def test_an_event_that_proves_no_outcome_only_causes_a_look_up(known, told):
    (seen,) = await hear(told)
    found = weigh(known, seen, reference_holder=None, checking="", now=NOW)
    assert (found.verdict, found.payment) == ("verify", known)


async def test_an_event_is_the_same_evidence_in_any_batch():
    (alone,) = await hear(event("confirmed"))
    assert (await hear(event("created"), event("confirmed")))[1] == alone


async def test_the_previous_secret_serves_only_while_it_is_named():
    assert await hear(event("confirmed"), secret="old", previous_webhook_secret="env:GC_old")
    with pytest.raises(Refusal, match="BAD_SIGNATURE"):
        await hear(event("confirmed"), secret="old")


@pytest.mark.parametrize(("known", "verdict"), [(CHARGE, "verify"), (KNOWN, "apply")])
def test_an_event_with_no_amount_counts_only_for_a_payment_that_has_been_seen(known, verdict):
    seen = Observation(state="succeeded", source="provider_webhook", reference="PM1", bare=True)
    assert weigh(known, seen, reference_holder=None, checking="", now=NOW).verdict == verdict


@pytest.mark.parametrize(
    ("token", "url", "is_live"),
    [
        ("sandbox_1", None, False),
        ("live_1", None, True),
        ("other", None, True),
        ("live_1", "http://127.0.0.1:1", True),
        ("sandbox_1", "https://API.gocardless.com./", True),
        ("other", "http://127.0.0.1:1", False),
    ],
)
def test_a_live_token_or_the_live_host_is_live(token, url, is_live):
    assert GoCardlessAdapter("gc", options(token, url=url)).is_live == is_live


@pytest.mark.parametrize("merchants", [[], ["mer_1", "mer_2"]])
def test_only_one_merchants_account_can_settle_to_it(merchants):
    with pytest.raises(ValidationError, match="exactly one"):
        options(settles_to="merchant", merchants=merchants)


async def report_of(items, amount, *, page_rows=500, status="paid"):
    """Every line of one payout."""
    payout = {"id": "PO1", "status": status, "amount": amount, "currency": "AUD"}
    payout["created_at"] = "2027-03-01T00:00:00.000Z"

    def answer(request):
        name, start = request.path[1:], int(request.query.get("after", 0))
        if name == "payouts/PO1":
            return 200, {"payouts": payout}
        if name != "payout_items":
            is_wanted = name == "payouts" and request.query.get("status", status) == status
            return listing(name, [payout] * is_wanted)
        if items is None:
            return error(410, "gone")
        end = start + page_rows
        rows = [{"type": t, "amount": a, "links": {"payment": p}} for t, a, p in items[start:end]]
        return listing(name, rows, str(end) if end < len(items) else None)

    return await read_all(answer)


async def read_all(answer):
    lines, cursor = [], ""
    async with answering(answer) as adapter:
        while True:
            report = await adapter.read_report(cursor)
            lines, cursor = lines + report.lines, report.cursor
            if report.is_last:
                return lines


@pytest.mark.parametrize("page_rows", [7, 500])
async def test_the_lines_agree_with_the_payout_to_the_cent_however_it_is_paged(page_rows):
    dice, items = random.Random(5), []
    for n in range(60):
        cents = dice.randrange(100, 50_000)
        items += [("payment_paid_out", f"{cents}.0", f"PM{n}")]
        items += [("gocardless_fee", str(Decimal(-(cents // 10)) / 10), f"PM{n}")]
    items += [("payment_failed", "-900.0", "PMX"), ("gocardless_fee", "9.5", "PMX")]
    amount = round(sum(Decimal(each) for _, each, _ in items))

    *lines, sweep = await report_of(items, amount, page_rows=page_rows)
    assert len({line.event_id for line in lines}) == len(lines)
    assert "unrecognised" not in {line.state for line in lines}
    assert sum(line.net_cents for line in lines) == -sweep.net_cents == amount + sweep.fee_cents
    assert 0 < sweep.fee_cents < 60


async def test_a_chargeback_need_not_be_for_the_whole_payment():
    items = [("payment_paid_out", "900.0", "PM2"), ("payment_charged_back", "-400.0", "PM1")]
    _, line, _ = await report_of(items, 500)
    assert (line.dispute.amount_cents, line.HasField("amount_cents")) == (400, False)


@pytest.mark.parametrize(
    ("items", "status", "lines"),
    [
        ([("revenue_share", "500.0", None)], "paid", [("", 500), ("sweep", -500)]),
        (
            [("payment_paid_out", "400.0", "PM1")],
            "paid",
            [("charge", 400), ("", 100), ("sweep", -500)],
        ),
        (None, "paid", [("", 500), ("sweep", -500)]),
        (None, "bounced", [("", 500), ("sweep", -500), ("sweep", 500)]),
        (None, "pending", []),
    ],
)
async def test_what_no_known_item_explains_is_never_taken_for_rounding(items, status, lines):
    read = await report_of(items, 500, status=status)
    assert [(line.kind, line.net_cents) for line in read] == lines
    assert not any(line.fee_cents for line in read)


def account(days, events, sent):
    """A payout on each day from 1 March, with an item to a page. `sent` counts the rows listed."""
    payouts = {
        f"PO{day}": {
            "id": f"PO{day}",
            "status": "paid",
            "amount": sum(cents for _, cents, _ in items),
            "currency": "AUD",
            "created_at": f"2027-03-{day:02}T06:00:00.000Z",
        }
        for day, items in enumerate(days, 1)
    }

    def answer(request):
        (name, _, wanted), query = request.path[1:].partition("/"), request.query
        if wanted:
            return 200, {name: payouts[wanted]}
        if name == "payout_items":
            items, at = days[int(query["payout"][2:]) - 1], int(query.get("after", 0))
            row = dict(zip(("type", "amount", "links"), items[at], strict=True))
            return listing(name, [row], str(at + 1) if at + 1 < len(items) else None)
        since, until = query.get("created_at[gte]", ""), query.get("created_at[lte]", "9")
        rows = [
            row
            for row in (events if name == "events" else payouts.values())
            if since <= row["created_at"] <= until
            and all(row[key] == query[key] for key in ("action", "status") if key in query)
        ]
        sent[name] += len(rows)
        return listing(name, rows)

    return answer


async def test_a_backlog_is_listed_once_and_a_cancelled_chargeback_waits_for_its_money():
    days = [[("payment_paid_out", 100, {"payment": f"PM{d}{n}"}) for n in "ab"] for d in range(9)]
    days[-1].append(("payment_paid_out", 100, {"payment": "X1"}))

    lines = await read_all(account(days, [event("chargeback_cancelled")], sent := Counter()))

    assert [line.reference for line in lines if line.kind == "sweep"] == [
        f"PO{day}" for day in range(1, 10)
    ]
    assert [line.reference for line in lines if line.dispute.state == "won"] == ["X1"]
    # The last look for more shows the newest again.
    assert sent == {"payouts": 10, "events": 1}


@pytest.mark.parametrize(
    ("status", "ends"), [("PENDING",) * 2, ("DECLINED",) * 2, ("SUCCEEDED", "RETURNED")]
)
async def test_neither_item_of_a_bounced_refund_says_that_it_was_paid(status, ends):
    days = [
        [("payment_paid_out", 5000, {"payment": "PM1"})]
        + [("payment_refunded", -1000, {"refund": name}) for name in ("X1", "X2")],
        [("refund_funds_returned", 1000, {"refund": "X1"})],
    ]
    lines = await read_all(account(days, [event("failed", resource="refund")], Counter()))

    deducted, paid, returned = (line for line in lines if line.kind == "refund")
    assert (paid.state, deducted.net_cents, returned.net_cents) == ("succeeded", -1000, 1000)
    refund = replace(SENT, status=status)
    for line in deducted, returned:
        found = weigh(refund, line, reference_holder=None, checking="", now=NOW)
        refund = found.payment
        assert (refund.status, found.case) == (ends, "")
        assert is_accounted_for(line, found.verdict)
