"""The notifier inside the test's process, fed events directly."""

import asyncio
from functools import partial

import pytest
from merchant_server import merchant_server
from processes import until
from runtime.conftest import Lab, lab, servers  # noqa: F401 - fixtures

from sparelane.core.v1.core_pb2 import Event
from sparelane.core.v1.runtime_pb2 import StatusRequest, StatusResponse
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.notifier.v1 import webhooks_pb2 as pb
from sparelane.refusal import Refusal
from sparelane.runtime.merchants import store_settings
from sparelane_notifier.webhooks import feed
from sparelane_notifier.webhooks.policy import SHARE

MERCHANT = "mer_1"


@pytest.fixture
async def server():
    async with merchant_server() as server:
        yield server


@pytest.fixture
def start(lab):  # noqa: F811
    async def start(**settings):
        service = await lab.start(await lab.built("notifier", **settings))
        merchants = [MerchantSettings(id=MERCHANT)]
        await service.database.transact(lambda tx: store_settings(tx, merchants))
        service.query = partial(lab.query, service)
        service.other_address = lab.free_address()
        return service

    return start


async def ask(service, request, response):
    key = Lab.keys.operator
    return await service.client.call(request, response, to="notifier", key=key)


async def subscribe(service, url):
    request = pb.CreateWebhookEndpointRequest(merchant_id=MERCHANT, url=url)
    return await ask(service, request, pb.WebhookEndpoint)


async def append(tx, *types, merchant_id=MERCHANT):
    await feed.append(tx, [Event(type=each, merchant_id=merchant_id) for each in types])


async def publish(service, *types, **options):
    await service.database.transact(lambda tx: append(tx, *types, **options))


async def read_feed(service, after=""):
    return (await ask(service, pb.ListEventsRequest(after=after), pb.ListEventsResponse)).data


async def until_rows(service, statement, rows):
    async with asyncio.timeout(60):
        while await service.query(statement) != rows:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_no_event_overtakes_one_that_has_yet_to_commit(start):
    service = await start()
    written, commit = asyncio.Event(), asyncio.Event()

    async def slow_writer(tx):
        await append(tx, "bill.collected")
        written.set()
        await commit.wait()

    slow = asyncio.create_task(service.database.transact(slow_writer))
    await written.wait()
    quick = asyncio.create_task(publish(service, "payout.completed"))
    blocked = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid'"
    await until_rows(service, blocked, [(1,)])
    assert await read_feed(service) == []

    commit.set()
    await asyncio.gather(slow, quick)
    first, second = await read_feed(service)
    assert (first.type, second.type) == ("bill.collected", "payout.completed")
    assert await read_feed(service, after=first.id) == [second]


async def test_only_a_merchants_own_events_reach_the_feed(start):
    service = await start()

    await publish(service, "case.opened")
    await publish(service, "case.resolved", merchant_id="")

    assert [event.type for event in await read_feed(service)] == ["case.opened"]


async def test_a_hanging_endpoint_with_a_backlog_delays_no_other(start, server):
    service = await start()
    server.answers["/hanging"] = [server.hang] * SHARE
    await subscribe(service, f"{server.url}/hanging")
    await publish(service, *["bill.scheduled"] * 600)
    await until(lambda: len(server.received["/hanging"]) == SHARE)
    await subscribe(service, f"{server.url}/quick")

    await publish(service, *["bill.collected"] * 100)

    outcomes = "SELECT outcome, count(*) FROM webhook_deliveries GROUP BY 1"
    await until_rows(service, outcomes, [("DELIVERED", 100)])
    assert [len(server.received[path]) for path in ("/quick", "/hanging")] == [100, SHARE]
    assert (await ask(service, StatusRequest(), StatusResponse)).calls_in_flight == SHARE

    server.let_go.set()
    await until_rows(service, outcomes, [("DELIVERED", 800)])


async def test_two_replicas_send_each_event_once(start, server):
    first = await start()
    await start(database_url=first.settings.database_url, listen=first.other_address)
    # More than one replica may have in flight, so that both must have taken some.
    server.answers["/"] = [server.hang] * 2 * SHARE
    await subscribe(first, server.url)

    await publish(first, *["bill.collected"] * 300)
    await until_rows(first, "SELECT count(DISTINCT claimed_by) FROM webhook_queue", [(2,)])
    server.let_go.set()

    await until_rows(first, "SELECT count(*) FROM webhook_queue", [(0,)])
    assert sorted(zip(server.ids("/"))) == await first.query("SELECT id FROM feed ORDER BY id")
    assert await first.query("SELECT count(*) FROM webhook_deliveries") == [(300,)]


async def test_a_live_service_neither_takes_nor_calls_a_loopback_url(start, server):
    service = await start(sandbox=False, clock=None)
    for url, code in (server.url, "INVALID_URL"), ("https://127.0.0.1/", "URL_NOT_PUBLIC"):
        with pytest.raises(Refusal, match=code):
            await subscribe(service, url)

    # No event exists while the endpoint has this URL, so nothing is sent to it.
    endpoint = await subscribe(service, "https://hooks.example.test/")
    moved = pb.UpdateWebhookEndpointRequest(id=endpoint.id, url="https://localhost/")
    with pytest.raises(Refusal, match="URL_NOT_PUBLIC"):
        await ask(service, moved, pb.WebhookEndpoint)

    await service.query(f"UPDATE webhook_endpoints SET url = '{server.url}'")
    await publish(service, "bill.collected")
    outcomes = "SELECT DISTINCT outcome FROM webhook_deliveries"
    await until_rows(service, outcomes, [("TARGET_REFUSED",)])
    assert not server.received
