"""The sandbox's GoCardless wire, driven by GoCardless's own SDK."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest
from gocardless_pro import Client, errors, webhooks

from sparelane.core.v1.runtime_pb2 import SetClockRequest, SetClockResponse
from sparelane.messages import instant
from sparelane.provider.adapter import SetupOrder
from sparelane.provider.gocardless import GoCardlessAdapter, Options

# The SDK blocks, so it runs in a thread while the tests' gateway answers webhooks.
call = asyncio.to_thread


@pytest.fixture
def sdk(sandbox):
    return Client(
        access_token=sandbox.http.headers["Authorization"].removeprefix("Bearer "),
        base_url=str(sandbox.http._base_url),
        raise_on_idempotency_conflict=True,
    )


async def pay(sdk, token, key=None, **changes):
    fields = {"amount": 12_345, "currency": "AUD", "links": {"mandate": token}}
    return await call(sdk.payments.create, fields | changes, key and {"Idempotency-Key": key})


async def test_a_key_names_its_first_payment_for_thirty_days(sandbox, sdk):
    first = await pay(sdk, "ok:key", "key", metadata={"bill_id": "bill_key"})
    with pytest.raises(errors.IdempotentCreationConflictError) as raised:
        await pay(sdk, "ok:key", "key", amount=1)
    assert raised.value.conflicting_resource_id == first.id
    (entry,) = (await sandbox.get("/books/charges", bill_id="bill_key"))["data"]
    assert (entry["provider"], entry["amount_cents"]) == ("gocardless", 12_345)

    later = instant((await sandbox.rest()).now_at) + timedelta(days=30)
    await sandbox.client.call(SetClockRequest(to=later), SetClockResponse, to="sandbox")
    assert (await pay(sdk, "ok:key", "key")).id != first.id


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({"metadata": dict.fromkeys("abcd", "")}, errors.ValidationFailedError),
        ({"metadata": {"a" * 51: ""}}, errors.ValidationFailedError),
        ({"metadata": {"a": "a" * 501}}, errors.ValidationFailedError),
        ({"amount": 0}, errors.ValidationFailedError),
        ({"currency": "GBP"}, errors.ValidationFailedError),
        ({"customer": "CU1"}, errors.InvalidApiUsageError),
        ({"links": {"mandate": "MD404"}}, errors.InvalidApiUsageError),
        ({"key": "k" * 129}, errors.InvalidApiUsageError),
    ],
)
async def test_a_refused_request_makes_nothing(sdk, changes, refusal):
    with pytest.raises(refusal) as raised:
        await pay(sdk, "ok:refused", **changes)
    assert str(raised.value)
    assert not (await call(sdk.payments.list, {"mandate": "ok:refused"})).records


async def test_a_request_needs_the_version_the_envelope_and_its_turn(sandbox, sdk):
    async def reason(**options):
        status, body = await sandbox.ask("POST", "/payments", json={"amount": 1}, **options)
        return status, body["error"]["errors"][0]["reason"]

    assert await reason() == (400, "missing_version_header")
    version = {"GoCardless-Version": "2015-07-06"}
    assert await reason(headers=version) == (400, "invalid_document_structure")

    await sandbox.control(rate_limit_per_second=2)
    with pytest.raises(errors.RateLimitError):
        await call(lambda: [sdk.refunds.list() for _ in range(200)])
    assert (sdk.rate_limit["ratelimit-limit"], sdk.rate_limit["ratelimit-remaining"]) == (2, 0)


async def test_payments_come_newest_first_by_cursor_and_cancel_once(sdk):
    made = [(await pay(sdk, "ok:paged")).id for _ in range(5)]
    listed = await call(lambda: list(sdk.payments.all({"mandate": "ok:paged", "limit": 2})))
    assert [each.id for each in listed] == made[::-1]
    assert (await call(sdk.payments.cancel, made[0])).status == "cancelled"
    with pytest.raises(errors.InvalidStateError, match="Cancellation failed"):
        await call(sdk.payments.cancel, made[0])


async def test_a_billing_request_makes_a_mandate_that_takes_payments_until_cancelled(sandbox, sdk):
    terms = {"scheme": "pay_to", "currency": "AUD"}
    with pytest.raises(errors.ValidationFailedError):
        await call(sdk.billing_requests.create, {"mandate_request": terms})
    terms["constraints"] = {"max_amount_per_payment": 50_000}
    request = await call(sdk.billing_requests.create, {"mandate_request": terms})
    flow = await call(sdk.billing_request_flows.create, {"links": {"billing_request": request.id}})
    for token, status in ("nonsense", 422), ("ok:hosted", 200), ("ok:again", 404):
        async with sandbox.http.post(flow.authorisation_url, data={"token": token}) as response:
            assert response.status == status
    request = await call(sdk.billing_requests.get, request.id)
    assert (request.status, request.links.mandate_request_mandate) == ("fulfilled", "ok:hosted")

    assert (await call(sdk.payments.get, (await pay(sdk, "ok:hosted")).id)).status == "confirmed"
    await call(sdk.mandates.cancel, "ok:hosted")
    with pytest.raises(errors.InvalidStateError, match="Mandate is inactive"):
        await pay(sdk, "ok:hosted")


async def test_results_come_in_signed_batches_and_the_money_in_tenths_of_a_cent(sandbox, sdk):
    good, bad = await pay(sdk, "shuffled_webhooks:1"), await pay(sdk, "insufficient_funds:1")
    await sandbox.run_out()
    gateway = sandbox.gateway
    batches = [
        webhooks.parse(body, gateway.secret, headers["Webhook-Signature"])
        for body, headers in gateway.foreign
    ]
    (batch,) = (events for events in batches if bad.id in [e.links.payment for e in events])
    confirmed = [e.id for e in batch if (e.links.payment, e.action) == (good.id, "confirmed")]
    assert confirmed == confirmed[:1] * 3
    events = (await call(sdk.events.list, {"payment": bad.id, "action": "failed"})).records
    assert [each.details.cause for each in events] == ["insufficient_funds"]

    (payout,) = (await call(sdk.payouts.list)).records
    items = await call(lambda: list(sdk.payout_items.all({"payout": payout.id, "limit": 3})))
    assert [(each.type, each.amount) for each in items if each.links.payment == good.id] == [
        ("payment_paid_out", "12345.0"),
        ("gocardless_fee", "-123.4"),
    ]
    assert abs(sum(Decimal(each.amount) for each in items) - payout.amount) <= Decimal("0.5")
    assert await sandbox.get("/books/balance", provider="gocardless") == {"balance_cents": 0}

    refund = {"amount": 100, "links": {"payment": good.id}, "total_amount_confirmation": 100}
    await call(sdk.refunds.create, refund)
    with pytest.raises(errors.InvalidStateError, match="Total amount confirmation invalid"):
        await call(sdk.refunds.create, refund)
    await call(sdk.refunds.create, refund | {"total_amount_confirmation": 200})
    assert (await call(sdk.payments.get, good.id)).amount_refunded == 200


@pytest.fixture
async def adapter(sdk, monkeypatch):
    monkeypatch.setenv("GC_SECRET", sdk._api_client.access_token)
    secrets = dict.fromkeys(("access_token", "webhook_secret"), "env:GC_SECRET")
    options = Options(provider="gocardless", url=sdk._api_client.base_url, **secrets)
    yield (adapter := GoCardlessAdapter("gocardless", options))
    await adapter.close()


@pytest.mark.parametrize("rail", ["becs", "payto"])
async def test_the_adapter_begins_one_set_up_however_often_it_is_asked(sandbox, adapter, rail):
    order = SetupOrder(f"set_{rail}", "mer_1", "cus_1", rail, 50_000, "https://example.com/back")
    first, again = await adapter.begin_setup(order), await adapter.begin_setup(order)
    assert (again.state, again.reference) == ("open", first.reference)
    form = {"token": f"ok:{rail}"}
    async with sandbox.http.post(first.url, data=form, allow_redirects=False) as response:
        assert response.headers["location"] == order.return_url
    saved = await adapter.read_setup(first.reference)
    assert (saved.state, saved.token, saved.mandate_reference) == ("saved", *[form["token"]] * 2)
    assert await adapter.begin_setup(order) == saved
