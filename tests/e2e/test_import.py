import re
from datetime import timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from command_line import bill_file, sparelane

from sparelane.client import Retries
from sparelane.importing.kinds import Bills
from sparelane_cli import rest
from sparelane_cli.errors import Failure
from sparelane_cli.importing.engine import import_file


@pytest.fixture
async def customer(merchant):
    """One whose mandate covers $1,000."""
    reference = await merchant.customer()
    await merchant.mandate(reference, "ok")
    return reference


@pytest.fixture
def due(world):
    return world.today + timedelta(days=10)


async def run_import(merchant, file, *options):
    data = merchant.world.stack.data
    return await sparelane("bills", "import", file, "--data", data, "--key", merchant.key, *options)


async def test_bad_rows_are_named_and_the_rest_go_on(world, merchant, customer, due, tmp_path):
    file = bill_file(
        tmp_path,
        f"A-1,{customer},100.00,{due}",
        f"A-2,Nobody [bold],5.00,{due}",
        "",
        f"A-3,{customer},1.005x,{due}",
        f"A-4,{customer},2000.00,{due}",
        f"A-5,{customer},30.00,{world.today - timedelta(days=1)}",
    )

    ended = await run_import(merchant, file, "--json")

    assert ended.status == 1
    expected = {"accepted": 3, "accepted_cents": 213_000, "uncovered": 1, "overdue": 1}
    assert ended.json.items() >= expected.items()
    unknown, unreadable = ended.json["rejections"]
    assert (unknown["row"], unreadable["row"], ended.json["rejected"]) == (3, 5, 2)
    assert "Nobody [bold]" in unknown["reason"]
    assert f"Row 3: {unknown['reason']}\nRow 5: amount '1.005x'" in ended.stderr
    assert [b["external_id"] for b in await merchant.list("/v1/bills")] == ["A-1", "A-4", "A-5"]


async def test_importing_twice_changes_nothing(world, merchant, customer, due, tmp_path):
    rows = f"A-1,{customer},100.00,{due}", f"A-2,{customer},0.50,{due}"
    file = bill_file(tmp_path, *rows, f"A-2,{customer},0.70,{due},2")
    first = await run_import(merchant, file)
    (bill, _) = before = await merchant.list("/v1/bills")
    history = await merchant.list(f"/v1/bills/{bill['id']}/history")

    variables = {"SPARELANE_URL": world.stack.ready.gateway, "SPARELANE_API_KEY": merchant.key}
    second = await sparelane("bills", "import", file, **variables)

    assert first == (0, "Accepted 3 rows, for $101.20.\n  2 created\n  1 amended\n", "")
    assert second == (0, "Accepted 3 rows, for $101.20.\n  3 unchanged\n", "")
    assert await merchant.list("/v1/bills") == before
    assert await merchant.list(f"/v1/bills/{bill['id']}/history") == history


async def test_the_longest_rows_fit_and_keep_their_numbers(merchant, due, tmp_path):
    wide, escaped = "\N{DROPLET}", "\x01"
    await merchant.post("/v1/customers", reference=wide * 200, name="Customer 1")
    rows = [f"{n:04}{wide * 196},{wide * 200},1.00,{due},1,{escaped * 500}" for n in range(1000)]

    file = bill_file(tmp_path, *rows, f"A-1,Nobody,1.00,{due}")
    ended = await run_import(merchant, file, "--json")

    assert ended.json["accepted"] == len(await merchant.list("/v1/bills")) == 1000
    assert [each["row"] for each in ended.json["rejections"]] == [1002]


async def test_what_stops_an_import_is_named(world, merchant, due, tmp_path):
    file = bill_file(tmp_path, f"A-1,Customer 1,1.00,{due}")
    here = "--data", world.stack.data
    for options, cause in [
        (here, "SPARELANE_API_KEY"),
        ((*here, "--key", "wrong"), "not a merchant's API key"),
        ((*here, "--key", world.operator.key), "not a merchant's API key"),
        (("--data", tmp_path, "--key", merchant.key), "No stack is running"),
        (("--url", "gateway", "--key", merchant.key), "not a gateway's URL"),
        (("--url", world.stack.ready.sandbox, "--key", merchant.key), "answered 404"),
    ]:
        ended = await sparelane("bills", "import", file, "--json", *options)
        assert (ended.status, ended.stdout) == (1, "")
        assert cause in ended.stderr


def faulty_proxy(world, faults):
    """Lets each request reach the gateway, and spoils an answer for each fault."""

    async def forward(request):
        headers = {name: request.headers[name] for name in ("Authorization", "Idempotency-Key")}
        answer = await world.http.post(request.path, content=await request.read(), headers=headers)
        status = faults.pop(0) if faults else answer.status_code
        if status == "drop":
            request.transport.abort()
            return web.Response()
        return web.Response(status=status, body=answer.content)

    app = web.Application()
    app.router.add_post("/v1/bills/batch", forward)
    return Server(app)


async def test_a_lost_answer_is_asked_for_again(world, merchant, customer, due, tmp_path):
    # Without its idempotency key, a repeat of the first row would be found unchanged.
    file = bill_file(tmp_path, f"A-1,{customer},1.00,{due},1", f"A-1,{customer},2.00,{due},2")
    faults = ["drop", 503, 429]

    async with (
        faulty_proxy(world, faults) as proxy,
        rest.connect(str(proxy.make_url("")), merchant.key) as api,
    ):
        imported = await import_file(api, Bills(), file)

    assert (faults, imported.created, imported.amended) == ([], 1, 1)
    assert [bill["amount_cents"] for bill in await merchant.list("/v1/bills")] == [200]


async def test_retries_end(world, merchant, customer, due, tmp_path):
    file = bill_file(tmp_path, f"A-1,{customer},1.00,{due}")

    async with (
        faulty_proxy(world, [503] * 3) as proxy,
        rest.connect(str(proxy.make_url("")), merchant.key, Retries((0, 0))) as api,
    ):
        with pytest.raises(Failure, match=re.compile("answered 503.*stopped at row 2", re.DOTALL)):
            await import_file(api, Bills(), file)
