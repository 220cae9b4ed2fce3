"""The feed and webhooks, as a merchant sees them."""

import asyncio
import base64
import os
import signal
from datetime import datetime, timedelta

import pytest
from calls import call
from merchant_server import merchant_server, with_headers
from processes import until
from world import pick, refusal

from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.notifier.v1.webhooks_pb2 import ListEventsRequest
from sparelane.runtime import contracts

ENDPOINTS = "/v1/webhook-endpoints"


@pytest.fixture
async def server(merchant):
    async with merchant_server() as server:
        yield server
        # Its port may be someone else's by the time of a later event or retry.
        for endpoint in await merchant.list(ENDPOINTS):
            await act(merchant, endpoint, "delete")


async def subscribe(merchant, server, path, *event_types):
    return await merchant.post(ENDPOINTS, url=server.url + path, event_types=event_types)


async def act(merchant, endpoint, verb, **body):
    return await merchant.post(f"{ENDPOINTS}/{endpoint['id']}/{verb}", **body)


async def tries(merchant, endpoint, *names):
    return pick(await merchant.list("/v1/webhook-deliveries", endpoint_id=endpoint["id"]), *names)


async def cause_event(merchant):
    """One mandate.created."""
    await merchant.mandate(await merchant.customer(), "ok")


async def kill_sender(world):
    pid = world.stack.ready.pids["notifier"]
    os.kill(pid, signal.SIGKILL)
    await until(lambda: world.stack.ready.pids["notifier"] != pid)


async def test_the_feed_tells_each_story_and_endpoints_get_the_same_events(world, merchant, server):
    everything = await subscribe(merchant, server, "/all")
    await subscribe(merchant, server, "/some", "payout.*", "bill.failed")
    stranger = await world.merchant()
    due = {"due_date": world.day(3)}
    paid, failed, cancelled = await merchant.bills([["ok"], ["hard_decline"], ["ok"]], **due)
    await merchant.cancel(cancelled)
    await merchant.post(f"/v1/mandates/{cancelled['mandate_id']}/revoke")
    uncovered = await merchant.post("/v1/bills", **merchant.terms(await merchant.customer()))

    await world.advance(days=8)

    async def story(bill):
        return sorted(pick(await merchant.list("/v1/events", bill_id=bill["id"]), "type"))

    assert await story(paid) == ["bill.collected", "bill.scheduled"]
    assert await story(failed) == ["attempt.declined", "bill.failed", "bill.scheduled"]
    assert await story(cancelled) == ["bill.cancelled", "bill.scheduled"]
    assert await story(uncovered) == ["bill.uncovered"]
    mandates = pick(await merchant.list("/v1/events", type="mandate.*"), "type")
    assert mandates == ["mandate.created"] * 3 + ["mandate.revoked"]
    assert await stranger.list("/v1/events") == []

    (collected,) = await merchant.list("/v1/events", type="bill.collected")
    personal = {"customer_reference": "", "description": "", "payer_url": ""}
    assert collected["data"] == await merchant.refresh(paid) | personal
    assert collected["timestamp"] == collected["data"]["updated_at"]
    rpc, request = contracts.find(ListEventsRequest), ListEventsRequest(type="bill.collected")
    (event,) = (await call(world, "notifier", rpc, request, merchant.key)).data
    assert event.data.Unpack(bill := Bill())
    assert (event.id, bill.id) == (collected["id"], paid["id"])

    feed = await merchant.list("/v1/events")
    page = await merchant.get("/v1/events", after=feed[1]["id"], limit=2)
    assert page["data"] == feed[2:4]
    assert (await merchant.get("/v1/events", cursor=page["next_cursor"]))["data"] == feed[4:6]
    assert await merchant.list("/v1/events", after=feed[-1]["id"]) == []

    assert [each.event for each in sorted(server.received["/all"], key=lambda r: r.id)] == feed
    assert all(each.signed_by(everything["secret"]) for each in server.received["/all"])
    assert [r.event["type"] for r in server.received["/some"]] == [
        "bill.failed",
        "payout.completed",
    ]


async def test_the_same_event_is_sent_until_2xx_across_restarts(world, merchant, server):
    endpoint = await subscribe(merchant, server, "/")
    server.answers["/"] = [500, server.hang, 500]
    await cause_event(merchant)
    await world.advance()
    assert await tries(merchant, endpoint, "http_status") == [500]

    # The clock waits for the try that hangs, so it is moved from another task.
    advancing = asyncio.create_task(world.advance(seconds=6))
    await until(lambda: len(server.received["/"]) == 2)
    assert not advancing.done()
    await kill_sender(world)
    await advancing
    await world.advance(hours=1)

    assert await tries(merchant, endpoint, "number", "outcome", "http_status") == [
        (1, "REJECTED", 500),
        (2, "INTERRUPTED", None),
        (3, "REJECTED", 500),
        (4, "DELIVERED", 204),
    ]
    times = await tries(merchant, endpoint, "tried_at")
    assert await tries(merchant, endpoint, "next_try_at") == [*times[1:], None]
    (event,) = await merchant.list("/v1/events")
    assert server.ids("/") == [event["id"]] * 4
    assert all(r.event == event and r.signed_by(endpoint["secret"]) for r in server.received["/"])


async def test_retries_end_and_a_resend_starts_them_again(world, merchant, server):
    names = "/down", "/gone", "/busy", "/off"
    down, gone, busy, off = [await subscribe(merchant, server, path) for path in names]
    server.answers |= {"/down": [503] * 11, "/gone": [410], "/off": [500]}
    server.answers["/busy"] = [with_headers(429, Retry_After="7200")]
    await cause_event(merchant)
    await world.advance()
    await act(merchant, off, "disable")

    await world.advance(days=5)

    assert await tries(merchant, down, "number") == list(range(1, 11))
    assert await tries(merchant, off, "outcome") == ["REJECTED", "SKIPPED"]
    first, second = map(datetime.fromisoformat, await tries(merchant, busy, "tried_at"))
    assert second - first == timedelta(hours=2)
    assert pick(await merchant.list(ENDPOINTS), "state", "reason") == [
        ("ENABLED", ""),
        ("DISABLED", "GONE"),
        ("ENABLED", ""),
        ("DISABLED", "DISABLED_BY_MERCHANT"),
    ]

    (event_id,) = server.ids("/gone")
    await act(merchant, off, "enable")
    resends = [{"endpoint_id": each["id"], "event_id": event_id} for each in (down, down, gone)]
    resends.append({"endpoint_id": down["id"], "event_id": "evt_0"})
    results = (await merchant.post(f"{ENDPOINTS}/batch-resend", resends=resends))["results"]
    codes = [each.get("error", {}).get("code") for each in results]
    assert codes == [None, None, "ENDPOINT_DISABLED", "EVENT_NOT_FOUND"]
    await act(merchant, off, "resend", event_id=event_id)
    await world.advance(minutes=1)

    assert (await tries(merchant, down, "number", "http_status"))[10:] == [(1, 503), (2, 204)]
    await cause_event(merchant)
    await world.advance()
    assert [len(server.received[path]) for path in names] == [13, 1, 3, 3]


async def test_both_secrets_sign_during_the_overlap(world, merchant, server):
    endpoint = await subscribe(merchant, server, "/")
    secrets = [endpoint["secret"]]

    async def rotate(**overlap):
        secrets.append((await act(merchant, endpoint, "rotate-secret", **overlap))["secret"])

    async def signers():
        await cause_event(merchant)
        await world.advance()
        return [server.received["/"][-1].signed_by(secret) for secret in secrets]

    await rotate()
    await world.advance(hours=23)
    assert await signers() == [True, True]
    await world.advance(hours=1)
    assert await signers() == [False, True]
    await rotate(overlap_hours=0)
    assert await signers() == [False, False, True]

    assert (await merchant.get(f"{ENDPOINTS}/{endpoint['id']}"))["secret"] is None
    async with world.database("notifier") as db:
        stored = "".join(
            row[0] for row in await db.fetch("SELECT e::text FROM webhook_endpoints e")
        )
    assert endpoint["id"] in stored
    for text in (secret.removeprefix("whsec_") for secret in secrets):
        forms = text, text.encode().hex(), base64.b64decode(text).hex()
        assert not any(form in stored for form in forms)


async def test_an_endpoint_is_changed_and_deleted(world, merchant, server):
    endpoint = await merchant.post(ENDPOINTS, url=f"{server.url}/old", description="Billing")
    path = f"{ENDPOINTS}/{endpoint['id']}"
    changes = {"url": f"{server.url}/new", "event_types": ["mandate.created"]}

    assert endpoint["event_types"] == ["*"]
    assert await merchant.post(path, **changes) == endpoint | changes | {"secret": None}
    await merchant.bill("ok")
    await world.advance()
    assert {path: len(got) for path, got in server.received.items()} == {"/new": 1}

    assert (await act(merchant, endpoint, "delete"))["state"] == "DELETED"
    assert refusal(await merchant.send("GET", path)) == (404, "ENDPOINT_NOT_FOUND")
    assert await tries(merchant, endpoint, "outcome") == ["DELIVERED"]


async def test_what_cannot_be_right_is_refused(world, merchant, server):
    def create(caller=merchant, **terms):
        return caller.send("POST", ENDPOINTS, json={"url": server.url} | terms)

    assert refusal(await create(event_types=["bill.paid"])) == (422, "UNKNOWN_EVENT_TYPE")
    assert refusal(await create(url="mailto:a@example.com")) == (422, "INVALID_URL")
    assert refusal(await create(world.operator, merchant_id="mer_0")) == (422, "UNKNOWN_MERCHANT")
    for query, code in ("type=lease.*", "UNKNOWN_EVENT_TYPE"), ("after=7", "INVALID_FIELD"):
        assert refusal(await merchant.send("GET", f"/v1/events?{query}")) == (422, code)

    answers = await asyncio.gather(*(create() for _ in range(12)))
    assert [refusal(a) for a in answers if a.is_error] == [(409, "TOO_MANY_ENDPOINTS")] * 2

    other = await world.merchant()
    await cause_event(other)
    await world.advance()
    (theirs,) = await other.list("/v1/events")
    path = f"{ENDPOINTS}/{(await merchant.list(ENDPOINTS))[0]['id']}/resend"
    answer = await merchant.send("POST", path, json={"event_id": theirs["id"]})
    assert refusal(answer) == (404, "EVENT_NOT_FOUND")
