"""The Python client against a real stack, and the commands that use it from afar."""

import asyncio
import re
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from command_line import bill_file, run, sparelane
from google.api import annotations_pb2
from merchant_server import merchant_server
from world import pick, run_world

from sparelane.client import AsyncClient, Call, data_of, models, verify_webhook
from sparelane.runtime.contracts import RPCS
from sparelane_cli.stack.names import SERVICES

ROOT = Path(__file__).parents[2]
EXAMPLES = "\n".join(
    re.findall(r"```python\n(.*?)```", (ROOT / "docs/client.md").read_text(), re.S)
)
# mypy reports an `ignore` that it did not need.
MISTAKES = """
client.create_customer(name="No reference")  # type: ignore[call-arg]
client.create_refund(bill_id="b", amount_cents=1.5)  # type: ignore[arg-type]
client.list_bills(state="PAID")  # type: ignore[arg-type]
client.batch_create_customers(customers=[{"reference": "C"}])  # type: ignore[typeddict-item]
next(iter(scheduled)).amount  # type: ignore[attr-defined]
bill.state == "PAID"  # type: ignore[comparison-overlap]
"""


@pytest.fixture(scope="module")
async def module_world():
    """The examples use today's date."""
    async with run_world(start=datetime.now(UTC).replace(microsecond=0)) as world:
        yield world


@pytest.fixture(scope="module")
async def shop(module_world):
    """A merchant who has run the examples, and whose bills have been paid out since."""
    world, merchant = module_world, await module_world.merchant()
    merchant.names = {}
    async with merchant_server() as server:
        terms = {"url": f"{server.url}/hook", "event_types": ["bill.collected"]}
        merchant.secret = (await merchant.post("/v1/webhook-endpoints", **terms))["secret"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SPARELANE_URL", world.stack.ready.gateway)
            patch.setenv("SPARELANE_API_KEY", merchant.key)
            await asyncio.to_thread(exec, EXAMPLES, merchant.names)
        await world.advance(days=16)
    merchant.webhooks = server.received["/hook"]
    return merchant


async def test_the_examples_collect_two_bills_and_hear_of_them(world, shop):
    receive, (first, _) = shop.names["receive"], shop.webhooks

    assert receive(first.body.replace(b":900", b":1"), first.headers, shop.secret) == 400
    assert receive(first.body, first.headers, "whsec_b3RoZXI=") == 400
    assert receive(first.body, {}, shop.secret) == 400
    assert shop.names["paid"] == {}
    assert [receive(each.body, each.headers, shop.secret) for each in shop.webhooks] == [204, 204]
    assert shop.names["paid"] == {"INV-2": 900, "INV-3": 900}
    charges = await world.books("charges", merchant_id=shop.id)
    assert pick(charges, "status", "amount_cents") == [("succeeded", 900)] * 2
    assert b"opening balance" in shop.names["report"].lower().replace(b"_", b" ")
    with pytest.raises(ValueError, match="not about a Payout"):
        data_of(verify_webhook(first.body, first.headers, secret=shop.secret), models.Payout)


async def test_mypy_accepts_the_examples_and_finds_each_mistake(tmp_path):
    (script := tmp_path / "examples.py").write_text(EXAMPLES + MISTAKES)

    ended = await run(sys.executable, "-m", "mypy", script, cwd=ROOT)

    assert ended.status == 0, ended.stdout


async def test_each_route_has_a_method_and_each_answer_keeps_all_its_fields(world, shop):
    paths = (await world.http.get("/openapi.json")).json()["paths"]
    methods = (each for each in vars(AsyncClient.__bases__[-1]).values() if callable(each))
    bound = {
        route for each in methods for route in re.findall(r"`(\w+) (/\S+)`", each.__doc__ or "")
    }
    served = {(verb.upper(), path) for path in paths for verb in paths[path]}
    assert bound <= served
    rules = (rpc.descriptor.GetOptions().Extensions[annotations_pb2.http] for rpc in RPCS)
    second_paths = {other.get for rule in rules for other in rule.additional_bindings}
    files = {path for _, path in served - bound if not path.endswith(".csv")} - second_paths
    assert files == {"/v1/statements"}

    async with AsyncClient(world.stack.ready.gateway, world.operator.key) as client:
        for name in "bills", "customers", "mandates", "attempts", "collections", "payouts":
            typed = [each async for each in getattr(client, f"list_{name}")(limit=1)]
            assert typed
            assert msgspec.to_builtins(typed) == await world.operator.list(f"/v1/{name}")
        raw = await client.with_key(shop.key).send(Call("GET", "/v1/balance", dict))
        assert msgspec.to_builtins(await client.get_balance(merchant_id=shop.id)) == raw


async def test_the_commands_need_only_a_url_and_a_key(world, shop, tmp_path):
    def afar(caller, *arguments):
        url = world.stack.ready.gateway
        return sparelane(*arguments, cwd=tmp_path, SPARELANE_URL=url, SPARELANE_API_KEY=caller.key)

    imported, traced, status, refused = await asyncio.gather(
        afar(
            shop, "bills", "import", bill_file(tmp_path, f"INV-9,C-1,1.00,{world.day(9)}"), "--json"
        ),
        afar(shop, "trace", "INV-2"),
        afar(world.operator, "status", "--json"),
        afar(shop, "status"),
    )

    assert imported.json["accepted"] == 1
    (bill,) = await shop.list("/v1/bills", external_id="INV-2")
    own, payouts = dict.fromkeys(pick(await shop.timeline(bill), "trace_id"))
    assert traced.stdout.endswith(f"Trace id: {own}, linked to {payouts}\n")
    assert pick(status.json["services"], "service", "up") == [(name, True) for name in SERVICES]
    assert (refused.status, refused.stdout) == (1, "")
    assert "answered 403" in refused.stderr
