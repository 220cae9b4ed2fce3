"""The limits that go by real time: a key's rate, by REST or by gRPC, and a body's speed."""

import asyncio
import os
import time
from itertools import chain, repeat

import httpx
import pytest

from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane.refusal import Refusal
from sparelane_cli import rest
from sparelane_gateway import bodies

ROOT = "operator".ljust(32, "0")


async def test_a_key_past_its_rate_is_told_when_to_come_back(lab, monkeypatch):
    gateway = await lab.start(await lab.built("gateway", key_calls_per_second=1))
    call, url = gateway.client.call, f"http://{os.environ['SPARELANE_HTTP_LISTEN']}"
    loud, quiet = [
        await call(pb.CreateMerchantRequest(name="Water"), pb.Merchant, key=ROOT) for _ in range(2)
    ]
    # The buckets' clock stands still until the command line's client has been refused once.
    times = chain([0] * 9, repeat(1))
    monkeypatch.setattr(gateway.authenticator._rates, "_clock", lambda: next(times))

    for _ in range(5):
        await call(pb.GetSettingsRequest(), pb.MerchantSettings, key=loud.api_key)
    with pytest.raises(Refusal, match="RATE_LIMITED"):
        await call(pb.GetSettingsRequest(), pb.MerchantSettings, key=loud.api_key)
    async with httpx.AsyncClient(base_url=url, trust_env=False) as http:

        async def get(key):
            headers = {"Authorization": f"Bearer {key}"}
            return await http.get(f"/v1/merchants/{quiet.id}", headers=headers)

        late = await get(loud.api_key)
        assert (late.status_code, late.json()["code"]) == (429, "RATE_LIMITED")
        assert late.headers["Retry-After"] == "1"
        assert (await get(quiet.api_key)).is_success
        assert {(await get(ROOT)).status_code for _ in range(6)} == {200}

    started = time.monotonic()
    async with rest.connect(url, loud.api_key) as api:
        assert await api.get("/v1/settings")
    assert time.monotonic() - started >= 0.99


@pytest.mark.parametrize(
    ("rest_of_request", "status"),
    [("Content-Length: 100\r\n\r\n{", 408), (f"Cookie: {'a' * 2**17}\r\n\r\n", 431)],
    ids=["a body that stalls", "long headers"],
)
async def test_a_request_that_would_hold_room_is_refused(lab, monkeypatch, rest_of_request, status):
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.01)
    await lab.start(await lab.built("gateway"))

    reader, writer = await asyncio.open_connection(*os.environ["SPARELANE_HTTP_LISTEN"].split(":"))
    writer.write(f"POST /v1/webhooks/sandbox HTTP/1.1\r\nHost: a\r\n{rest_of_request}".encode())

    assert (await reader.readline()).startswith(b"HTTP/1.1 %d" % status)
    writer.close()
