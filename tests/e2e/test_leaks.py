"""Secrets, bank accounts and payers' details are in no log, trace, metric, error or event."""

from collector import log_records, spans
from merchant_server import merchant_server
from planted import Payer, found_in, in_files, in_tables, send_file
from walker import MERCHANTS_RPCS, Estate, open_wires, single
from world import run_world

from sparelane_cli.bench.collector import collecting
from sparelane_cli.stack.keys import load_keys
from sparelane_cli.stack.names import SERVICES

CARD, WRONG_KEY = "4111111111111111", "spl_" + "MarkedWrongKey"
# Where a detail is needed. None of these is an event, a feed or an audit log.
KEEPERS = {
    *("bills.customers", "bills.bills", "bills.external_payments"),
    *("attempts.mandates", "attempts.setups", "attempts.agents", "attempts.disputes"),
    *("payouts.refunds", "reconciler.case_notes"),
}


async def good_requests(world, merchant, payer, hooks_url):
    """Gives the secrets that they bring."""
    endpoint = await payer.post("/v1/webhook-endpoints", url=hooks_url, event_types=["*"])
    account = {"bsb": "062-000", "number": "736251409", "name": "Water Pty Ltd"}
    await payer.post("/v1/payout-accounts", provider="bank", bank_account=account)
    async with world.controlled(dispute_days=0):
        await payer.begin(11_100)
        await payer.set_up()
        await world.advance(hours=1)
    await send_file(world, "debit")
    await payer.dispute_and_refund()
    bill = await payer.bill(5_000)
    await (await world.payer(bill)).pay()
    key = await payer.post("/v1/keys", name="Laptop", person="Analyst", role="VIEWER")
    await world.advance()
    link = bill["payer_url"].rpartition("/")[2].rpartition(".")[2]
    issued = [merchant.key, key["secret"], payer.agent["api_key"], endpoint["secret"]]
    return [*issued, link, account["number"]]


async def bad_requests(world, merchant, payer, hooks_url):
    """Gives the text of each answer."""
    marks, answers = payer.marks, []
    said = f"{marks['name']} {marks['email']} {marks['number']} {merchant.key}"

    async def send(path, **options):
        answers.append(response := await merchant.send("POST", path, **options))
        assert response.is_error, response.text

    bank = {"bsb": "62-000", "number": marks["number"], "name": marks["holder"]}
    terms = world.mandate_terms(payer.reference)
    for method in {"rail": "becs", "bank_account": bank}, {"rail": "card", "token": CARD}:
        await send("/v1/mandates", json=terms | {"methods": [method]})
    await send("/v1/customers", json={"reference": payer.reference, "name": said})
    await send("/v1/customers", json={"reference": "a", "name": [said], "email": said})
    await send("/v1/customers", content=f'{{"name": "{said}", ')
    await send("/v1/customers", json={}, headers={"Authorization": f"Bearer {WRONG_KEY}"})
    await send("/v1/webhooks/sandbox", content=said)
    # A fault of our own, whose error from PostgreSQL quotes the whole row.
    async with world.database("bills") as db:
        await db.execute("ALTER TABLE customers ADD CONSTRAINT trap CHECK (reference != 'trap')")
    await send("/v1/customers", json={"reference": "trap", "name": said})
    assert answers[-1].status_code == 500
    answers.append(await world.http.get(f"/pay/{marks['name']}?email={marks['email']}"))

    # Every text of every call, made too long to be taken.
    async with open_wires(world) as wires:
        estate = Estate(wires, merchant, hooks_url)
        await estate.survey()
        for rpc in MERCHANTS_RPCS:
            fields = single(rpc).request.DESCRIPTOR.fields
            texts = (f.name for f in fields if f.type == f.TYPE_STRING and not f.is_repeated)
            long = {name: f"{said}\0" for name in texts if name != "merchant_id"}
            answer = await wires.by_grpc(rpc, estate.request(rpc, **long), merchant.key)
            assert answer.code != "INTERNAL", rpc.path
    return [answer.text for answer in answers]


def own_secrets(world):
    keys = load_keys(world.stack.data)
    own = [keys.operator, keys.provider, keys.webhook]
    return own + [f(name) for name in SERVICES for f in (keys.service_key, keys.database_password)]


async def test_nothing_that_is_planted_gets_out(tmp_path, monkeypatch):
    async with collecting() as collector, merchant_server() as hooks:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_on")
        for processor in "BSP", "BLRP":
            monkeypatch.setenv(f"OTEL_{processor}_SCHEDULE_DELAY", "500")
        async with run_world(data=tmp_path, own_servers=True) as world:
            merchant = await world.merchant()
            payer = Payer(merchant, "Marked", "736251401")
            secrets = await good_requests(world, merchant, payer, hooks.url)
            errors = await bad_requests(world, merchant, payer, hooks.url)
            await world.advance()
            secrets += [
                *own_secrets(world),
                CARD,
                WRONG_KEY,
                payer.marks["number"],
                payer.marks["holder"],
            ]
            marks = [*secrets, *payer.marks.values()]
            tables = await in_tables(world, marks)
            assert await world.violations() == []

    assert tables.keys() == KEEPERS
    assert {
        table: held & set(secrets) for table, held in tables.items() if held & set(secrets)
    } == {}
    assert in_files(tmp_path / "logs", marks) == {}
    told = {
        "errors": "".join(errors),
        "webhooks": "".join(str(each) for sent in hooks.received.values() for each in sent),
        **{
            name: str([r.SerializeToString() for r in got])
            for name, got in collector.received.items()
        },
    }
    assert {name: found for name, text in told.items() if (found := found_in(text, marks))} == {}

    # Each of those places had something in it to search.
    assert "bill.collected" in told["webhooks"]
    assert {"bills.log", "postgres.log"} <= in_files(tmp_path / "logs", ["trap"]).keys()
    assert "trap" in str(log_records(collector))
    assert {span.service for span in spans(collector)} >= {"gateway", "bills", "attempts", "ledger"}
    assert "sparelane." in told["metrics"]
