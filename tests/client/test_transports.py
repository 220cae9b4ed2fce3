"""Both clients against a server that answers as it is told."""

import asyncio
import ssl
import sys
from contextlib import asynccontextmanager
from copy import copy
from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from command_line import run
from yarl import URL

from sparelane.client import AsyncClient, Client, Refused, Retries, Unanswered

AUTHORITY = trustme.CA()


@pytest.fixture
async def gateway():
    told = SimpleNamespace(answers=[], requests=[])

    async def serve(request):
        told.requests.append((request.raw_path, request.headers, await request.read()))
        answer = told.answers.pop(0)
        if answer == "drop":
            request.transport.abort()
        elif answer == "hang":
            await asyncio.Event().wait()
        elif isinstance(answer, int):
            return web.Response(status=answer, headers={"Retry-After": "0", "Location": "/other"})
        return web.json_response(answer)

    app, tls = web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    app.router.add_route("*", "/{path:.*}", serve)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(tls)
    server = Server(app)
    await server.start_server(ssl=tls)
    told.url = str(server.make_url(""))
    yield told
    await server.close()


@pytest.fixture(params=[Client, AsyncClient])
def calling(request, gateway):
    """Gives a function that runs one method of that client, or lists all of it."""

    @asynccontextmanager
    async def calling(**options):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        AUTHORITY.configure_trust(tls)
        options = {"tls": tls, "retries": Retries((0, 0))} | options
        client = request.param(gateway.url, "key", **options)

        async def call(name, *ids, **fields):
            method, is_list = getattr(client, name), name.startswith("list")
            if isinstance(client, Client):
                return await asyncio.to_thread(
                    lambda: (list if is_list else copy)(method(*ids, **fields))
                )
            answer = method(*ids, **fields)
            return [each async for each in answer] if is_list else await answer

        try:
            yield call
        finally:
            if closing := client.close():
                await closing

    return calling


async def test_every_try_of_a_write_has_one_key_and_the_next_write_another(gateway, calling):
    gateway.answers += ["drop", 429, 503, {"id": "ref_1"}, {"id": "ref_2"}]

    async with calling() as call:
        made = [await call("create_refund", bill_id="b", amount_cents=5) for _ in range(2)]

    assert [refund.id for refund in made] == ["ref_1", "ref_2"]
    *tries, other = (headers["Idempotency-Key"] for _, headers, _ in gateway.requests)
    assert tries == [tries[0]] * 4
    assert other != tries[0]
    assert {body for *_, body in gateway.requests} == {b'{"bill_id":"b","amount_cents":5}'}


async def test_a_list_sends_its_filters_once_and_then_its_cursor(gateway, calling):
    gateway.answers += [
        {"data": [{"id": "1"}], "next_cursor": "c1"},
        "drop",
        {"data": [{"id": "2"}]},
    ]
    since = datetime(2027, 2, 1, tzinfo=UTC)
    filters = {"due_date": date(2027, 2, 5), "updated_since": since, "newest_first": True}

    async with calling() as call:
        bills = await call("list_bills", limit=1, external_id="A&B +é", **filters)

    assert [bill.id for bill in bills] == ["1", "2"]
    first, *_, last = (dict(URL(path, encoded=True).query) for path, *_ in gateway.requests)
    assert first == {
        "limit": "1",
        "external_id": "A&B +é",
        "due_date": "2027-02-05",
        "updated_since": "2027-02-01T00:00:00Z",
        "newest_first": "true",
    }
    assert last == {"cursor": "c1", "limit": "1"}


async def test_an_id_cannot_lead_to_another_route_nor_can_a_redirect(gateway, calling):
    gateway.answers.append(307)

    async with calling() as call:
        for stray in "", "..", "bill_1/pay":
            with pytest.raises(ValueError, match="is not an id"):
                await call("cancel_bill", stray)
        with pytest.raises(Refused, match="answered 307"):
            await call("cancel_bill", "a?b#c")

    assert [path for path, *_ in gateway.requests] == ["/v1/bills/a%3Fb%23c/cancel"]


async def test_silence_ends_with_the_key_to_try_again_with(gateway, calling):
    gateway.answers.append("hang")

    async with calling(timeout_seconds=0.05, retries=Retries(())) as call:
        with pytest.raises(Unanswered, match="No answer from") as raised:
            await call("cancel_bill", "bill_1", idempotency_key="mine")

    assert raised.value.idempotency_key == "mine"


async def test_a_server_that_is_not_trusted_gets_no_key_and_no_second_try(gateway, calling):
    async with calling(
        tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), retries=Retries((86_400,))
    ) as call:
        with pytest.raises(Unanswered, match="certificate verify failed"):
            await call("get_balance")

    assert gateway.requests == []


async def test_importing_the_client_loads_nothing_heavy():
    ended = await run(sys.executable, "-c", "import sys, sparelane.client; print(*sys.modules)")

    loaded = {name.partition(".")[0] for name in ended.stdout.split()}
    assert "sparelane" in loaded
    assert not loaded & {"aiohttp", "asyncio", "grpc", "pydantic", "sqlalchemy", "urllib3"}
