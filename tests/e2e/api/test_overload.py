"""Work beyond the limits is refused at once, nobody else suffers, and nothing is lost."""

import asyncio
from collections import Counter
from contextlib import ExitStack, asynccontextmanager

import aiohttp
import grpc
import pytest
from calls import bearer, call, cause, channel, refused
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from world import pick

from sparelane.bills.v1 import customers_pb2 as pb
from sparelane.runtime import contracts
from sparelane.runtime.limits import BODY_BYTES_MAX, ROOM_BYTES, weigh

CREATE = contracts.find(pb.CreateCustomerRequest)
CREATE_MANY = contracts.find(pb.BatchCreateCustomersRequest)
# Few such calls fill a key's share, which keeps the test cheap.
PADDING = 2**20
SHARE = ROOM_BYTES // 2 // weigh(PADDING)


@asynccontextmanager
async def stalled(world):
    """No customer can be read or written meanwhile, so whatever is let in stays in flight."""
    async with world.database("bills") as db, db.transaction():
        await db.execute("LOCK customers")
        yield


async def flood(calls, *, room_for):
    """Starts the calls, and returns once all that there is no room for have been answered."""
    tasks = [asyncio.create_task(each) for each in calls]
    answers = asyncio.as_completed(tasks)
    return tasks, [await next(answers) for _ in range(len(tasks) - room_for)]


async def test_a_flood_by_rest_is_shed_and_another_merchant_is_served(world):
    loud, quiet = await world.merchant(), await world.merchant()
    await loud.customer(), await quiet.customer()

    async def create(merchant, number, padding=PADDING):
        body = f'{{"reference": "flood-{number}", "name": "Test payer"}}'.ljust(padding)
        url, headers = f"{world.stack.ready.gateway}/v1/customers", bearer(merchant.key)
        async with http.post(url, data=body.encode(), headers=headers) as response:
            content = await response.json(content_type=None)
            return response.status, content.get("code"), response.headers.get("Retry-After")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        async with stalled(world):
            tasks, shed = await flood([create(loud, n) for n in range(10 * SHARE)], room_for=SHARE)
            assert set(shed) == {(429, "OVERLOADED", "1")}
            assert await quiet.get("/v1/balance")
            waiting = asyncio.create_task(create(quiet, 0, padding=0))
        statuses = [status for status, _, _ in await asyncio.gather(*tasks)]

        assert Counter(statuses) == {200: SHARE, 429: 9 * SHARE}
        assert (await waiting)[0] == 200
        stored = pick(await loud.list("/v1/customers"), "reference")
        accepted = {f"flood-{number}" for number, status in enumerate(statuses) if status == 200}
        assert {each for each in stored if each.startswith("flood")} == accepted
        assert (await create(loud, "again"))[0] == 200


async def test_bodies_that_never_come_do_not_keep_a_providers_webhook_out(table_world):
    address, path = table_world.http.base_url, "/v1/webhooks/sandbox"

    async def stall():
        """The server says "100 Continue" once it has been let in."""
        reader, writer = await asyncio.open_connection(address.host, address.port)
        closing.callback(writer.close)
        head = f"Host: gateway\r\nExpect: 100-continue\r\nContent-Length: {BODY_BYTES_MAX}"
        writer.write(f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        return reader

    with ExitStack() as closing:
        oldest, *_ = [await stall() for _ in range(ROOM_BYTES // 2 // weigh(BODY_BYTES_MAX))]
        unsigned = await table_world.http.post(path, content=bytes(BODY_BYTES_MAX))

        # It has come as far as the check of its signature.
        assert unsigned.status_code == 401
        assert await oldest.readline() == b"HTTP/1.1 429 Too Many Requests\r\n"


async def test_a_flood_of_pages_by_grpc_is_shed_with_a_time_to_come_back(world, merchant):
    rpc, request = contracts.find(pb.ListCustomersRequest), pb.ListCustomersRequest(limit=1000)
    await call(world, "bills", rpc, request, merchant.key)

    async def read():
        try:
            await send(request, metadata=bearer(merchant.key))
        except grpc.aio.AioRpcError as error:
            status = Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
            return *cause(error), RetryInfo.FromString(status.details[1].value).retry_delay.seconds
        return "served"

    async with channel(world, "bills") as opened:
        send = opened.unary_unary(rpc.path, rpc.request.SerializeToString)
        async with stalled(world):
            tasks, shed = await flood([read() for _ in range(100)], room_for=31)
        assert set(shed) == {("RESOURCE_EXHAUSTED", "OVERLOADED", 1)}
        assert "served" in await asyncio.gather(*tasks)
        assert await read() == "served"


@pytest.mark.parametrize(
    ("rpc", "content", "code"),
    [
        (CREATE, pb.CreateCustomerRequest(name="x" * BODY_BYTES_MAX), "BODY_TOO_LARGE"),
        (CREATE_MANY, pb.BatchCreateCustomersRequest(customers=[{}] * 1001), "INVALID_FIELD"),
        (CREATE, b"\xff", "INVALID_MESSAGE"),
        # Unknown groups, one inside the other.
        (CREATE, b"\x7b" * 101 + b"\x7c" * 101, "INVALID_MESSAGE"),
    ],
    ids=["too large", "too many", "not a message", "too deep"],
)
async def test_a_message_past_a_limit_is_refused(table_world, rpc, content, code):
    content = content if isinstance(content, bytes) else content.SerializeToString()
    async with channel(table_world, "bills") as opened:
        sent = opened.unary_unary(rpc.path)(content, metadata=bearer(table_world.operator.key))
        assert await refused(sent) == ("INVALID_ARGUMENT", code)
