"""The schema, the payer's page and trace context."""

import html

from calls import ROUTES
from openapi_spec_validator import validate
from world import Merchant, refusal

MARKUP = "<script>alert('{}')</script>"


async def test_the_schema_is_valid_openapi_and_has_every_route(world):
    schema = (await world.http.get("/openapi.json")).json()

    validate(schema)
    described = {(verb.upper(), path) for path, verbs in schema["paths"].items() for verb in verbs}
    assert described >= {(method, path) for _, method, path in ROUTES}


async def test_an_unknown_route_or_method_is_a_problem(merchant):
    assert refusal(await merchant.send("GET", "/v1/nothing"))[0] == 404
    assert refusal(await merchant.send("DELETE", "/v1/bills"))[0] == 405


async def test_the_clock_never_goes_back(world):
    body = {"to": "2020-01-01T00:00:00Z"}

    response = await world.operator.send("POST", "/v1/sandbox/clock", json=body)

    assert refusal(response) == (422, "CLOCK_BACKWARDS")


async def test_the_payer_page_escapes_users_text(world):
    texts = {name: MARKUP.format(name) for name in ("name", "external_id", "description")}
    merchant = Merchant(world, await world.operator.post("/v1/merchants", name=texts["name"]))
    bill = await merchant.bill(
        "ok", external_id=texts["external_id"], description=texts["description"]
    )

    page = (await world.http.get(bill["payer_url"])).text

    assert "<script" not in page
    assert all(text in html.unescape(page) for text in [*texts.values(), "$100.00"])


async def test_a_payers_link_opens_no_other_bill(world, merchant):
    own, other = await merchant.bills([("ok",)] * 2)

    for url in own["payer_url"].replace(own["id"], other["id"]), f"/pay/{other['id']}":
        assert (await world.http.get(url)).status_code == 404


async def test_a_bills_trace_follows_it_through_bills_attempts_and_the_ledger(world, merchant):
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    customer = await merchant.customer()
    await merchant.mandate(customer, "hard_decline", "ok")

    response = await merchant.send(
        "POST",
        "/v1/bills",
        json=merchant.terms(customer, due_date=world.day(3)),
        headers={"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"},
    )
    await world.advance(days=1)

    timeline = await merchant.timeline(response.json())
    traces = {(entry["service"], entry["trace_id"]) for entry in timeline}
    assert traces == {("bills", trace_id), ("attempts", trace_id), ("ledger", trace_id)}
