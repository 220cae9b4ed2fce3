"""Bad input gets a 4xx problem that names the cause, and nothing is stored."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
import webhooks
from calls import ROUTES
from world import CONSENT, mandate_terms, pick, refusal

from sparelane.core.v1.core_pb2 import AGENT, OPERATOR

INVALID = (422, "INVALID_FIELD")
OVERSIZED = b" " * 20 * 2**20
EVENT = json.dumps({"data": {"kind": "charge", "status": "succeeded", "id": "ch_1"}})
ROWS = """
SELECT tablename, query_to_xml(format('SELECT count(*) FROM %I', tablename), false, true, '')::text
FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'audit_log' ORDER BY tablename
"""


@pytest.fixture(scope="module")
async def merchant(table_world):
    merchant = await table_world.merchant()
    await merchant.post("/v1/customers", reference="known", name="Test payer")
    return merchant


@pytest.fixture(scope="module")
async def count_rows(table_world, merchant):
    async with (
        table_world.database("gateway") as gateway,
        table_world.database("bills") as bills,
        table_world.database("attempts") as attempts,
    ):

        async def count():
            await table_world.advance()
            return [await db.fetch(ROWS) for db in (gateway, bills, attempts)]

        yield count


@pytest.fixture
async def nothing_stored(count_rows):
    before = await count_rows()
    yield
    assert await count_rows() == before


def assert_refused(response, expected, cause):
    assert refusal(response) == expected
    assert cause in response.json()["detail"]


def bodies(merchant):
    return {
        "bills": merchant.terms("known"),
        "customers": {"reference": "new", "name": "Test payer"},
        "mandates": mandate_terms("known", "ok"),
    }


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        *(
            ("bills", "amount_cents", value)
            for value in (0, -1, 10.5, 100.0, "100", True, None, 10**10, 2**63, 10**30)
        ),
        *(("bills", "currency", value) for value in ("USD", "aud", "")),
        *(
            ("bills", "due_date", value)
            for value in ("2027-02-30", "01/03/2027", "20270301", "9999-12-31", "", 20270301)
        ),
        *(("bills", "version", value) for value in (0, -1, 2**31)),
        *(("bills", "external_id", value) for value in ("", "x" * 201, 7)),
        *(
            ("bills", field, "a\0b")
            for field in ("external_id", "customer_reference", "description", "mandate_id")
        ),
        ("bills", "amount", 100),
        ("bills", "state", "COLLECTED"),
        ("customers", "name", "a\0b"),
        ("customers", "email", "nobody"),
        ("mandates", "max_amount_cents", 0),
        ("mandates", "max_monthly_cents", -1),
        ("mandates", "methods", []),
        ("mandates", "methods", [{"rail": "cheque", "token": "ok"}]),
        ("mandates", "methods", [{"rail": "card", "token": "a\0b"}]),
        ("mandates", "consent", None),
        ("mandates", "consent", CONSENT | {"evidence": "a\0b"}),
        ("mandates", "consent", CONSENT | {"accepted_at": "2027-01-01T00:00:00"}),
        ("mandates", "consent", CONSENT | {"accepted_at": "0001-01-01T00:00:00+14:00"}),
        ("mandates", "consent", CONSENT | {"accepted_at": "9999-12-31T23:59:59-14:00"}),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_a_bad_field_is_named(merchant, nothing_stored, kind, field, value):
    body = bodies(merchant)[kind] | {field: value}

    assert_refused(await merchant.send("POST", f"/v1/{kind}", json=body), INVALID, field)


@pytest.mark.parametrize("kind", ["bills", "mandates"])
async def test_an_unknown_customer_is_named(merchant, nothing_stored, kind):
    body = bodies(merchant)[kind] | {"customer_reference": "stranger"}

    response = await merchant.send("POST", f"/v1/{kind}", json=body)

    assert_refused(response, (422, "UNKNOWN_CUSTOMER"), "stranger")


@pytest.mark.parametrize("time_zone", ["Mars/Olympus", "a\0b"])
async def test_an_unknown_time_zone_is_named(table_world, nothing_stored, time_zone):
    body = {"name": "Water", "time_zone": time_zone}

    response = await table_world.operator.send("POST", "/v1/merchants", json=body)

    assert_refused(response, INVALID, "time_zone")


@pytest.mark.parametrize("path", ["/v1/customers", "/v1/customers/batch"])
@pytest.mark.parametrize(
    ("content", "expected", "cause"),
    [
        (b'{"reference": "a", ', (400, "INVALID_JSON"), "EOF"),
        (b'{"reference": "\\ud800", "name": "a"}', (400, "INVALID_JSON"), "escape"),
        (b'{"reference": "\xff", "name": "a"}', (400, "INVALID_JSON"), "unicode"),
        (b"[" * 10_000, (422, "BODY_TOO_DEEP"), "200"),
        (b"[" * 201 + b"]" * 201 + b" ", INVALID, "body"),
        (json.dumps(dict.fromkeys(range(30_000))), INVALID, "of its fields"),
        (OVERSIZED, (413, "BODY_TOO_LARGE"), "bytes"),
    ],
    ids=[
        "cut short",
        "lone surrogate",
        "not UTF-8",
        "too deep",
        "not an object",
        "all wrong",
        "oversized",
    ],
)
async def test_a_body_that_cannot_be_read_is_refused(
    merchant, nothing_stored, path, content, expected, cause
):
    assert_refused(await merchant.send("POST", path, content=content), expected, cause)


@pytest.mark.parametrize("path", ["/v1/bills", webhooks.PATH])
async def test_an_oversized_body_with_no_content_length_is_refused(merchant, nothing_stored, path):
    async def chunks():
        yield OVERSIZED

    response = await merchant.send("POST", path, content=chunks())

    assert "content-length" not in response.request.headers
    assert_refused(response, (413, "BODY_TOO_LARGE"), "bytes")


@pytest.mark.parametrize("kind", ["bills", "customers", "mandates"])
async def test_a_batch_of_over_1000_is_refused_whole(merchant, nothing_stored, kind):
    body = {kind: [bodies(merchant)[kind]] * 1001}

    assert_refused(await merchant.send("POST", f"/v1/{kind}/batch", json=body), INVALID, "1000")


async def test_a_bad_row_is_reported_by_number_and_the_rest_go_on(table_world):
    merchant = await table_world.merchant()
    customer = await merchant.customer()
    rows = [merchant.terms(customer) for _ in range(1000)]
    faults = {
        2: ({"amount_cents": 0}, "amount_cents"),
        3: ({"amount_cents": "ten"}, "amount_cents"),
        5: ({"description": "a\0b"}, "description"),
        8: ({"customer_reference": "stranger"}, "stranger"),
        13: ({"colour": "red"}, "colour"),
        21: ({"external_id": rows[0]["external_id"], "amount_cents": 1}, "version"),
        1000: ({"due_date": "2027-02-30"}, "due_date"),
    }
    for row, (fault, _) in faults.items():
        rows[row - 1] |= fault

    results = (await merchant.post("/v1/bills/batch", bills=rows))["results"]

    errors = {row: each["error"] for row, each in enumerate(results, 1) if "error" in each}
    assert list(errors) == pick(errors.values(), "row") == list(faults)
    assert all(faults[row][1] in error["detail"] for row, error in errors.items())
    assert all(400 <= error["status"] < 500 for error in errors.values())
    good = [terms["external_id"] for row, terms in enumerate(rows, 1) if row not in faults]
    assert [each["bill"]["external_id"] for each in results if "bill" in each] == good
    assert sorted(pick(await merchant.list("/v1/bills"), "external_id")) == sorted(good)


async def test_nul_in_any_path_or_query_is_refused(table_world, merchant, nothing_stored):
    urls = []
    for rpc, method, path in ROUTES:
        if OPERATOR not in rpc.roles:
            assert rpc.roles == {AGENT}
            continue
        fields = rpc.request.DESCRIPTOR.fields
        texts = {field.name for field in fields if field.type == field.TYPE_STRING}
        if "{" in path:
            urls.append((method, path.format_map(dict.fromkeys(texts, "a%00b"))))
        elif method == "GET":
            urls += [(method, f"{path}?{name}=a%00b") for name in texts]

    statuses = {url: refusal(await table_world.operator.send(*url))[0] for url in urls}
    statuses["the payer's page"] = (await table_world.http.get("/pay/a%00b")).status_code

    assert {url: status for url, status in statuses.items() if status not in (404, 422)} == {}


async def test_nul_in_an_idempotency_key_is_refused(table_world, merchant, nothing_stored):
    """No HTTP client sends one, and the HTTP server itself refuses it."""
    address, body = table_world.http.base_url, json.dumps(bodies(merchant)["customers"])
    reader, writer = await asyncio.open_connection(address.host, address.port)
    writer.write(
        f"POST /v1/customers HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {merchant.key}\r\n"
        f"Idempotency-Key: a\0b\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )

    assert await reader.readline() == b"HTTP/1.1 400 Bad Request\r\n"
    writer.close()


async def test_an_overlong_idempotency_key_is_named(merchant, nothing_stored):
    body, headers = bodies(merchant)["customers"], {"Idempotency-Key": "k" * 256}

    response = await merchant.send("POST", "/v1/customers", json=body, headers=headers)

    assert_refused(response, INVALID, "idempotency_key")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *(("limit", value, INVALID) for value in ("1001", "-1", "ten", "9" * 30)),
        ("state", "PAID", INVALID),
        ("colour", "red", INVALID),
        *(("cursor", value, (422, "INVALID_CURSOR")) for value in ("nonsense", "é", "AAAA", "=")),
    ],
)
async def test_a_bad_query_is_named(merchant, name, value, expected):
    assert_refused(await merchant.send("GET", "/v1/bills", params={name: value}), expected, name)


@pytest.mark.parametrize(
    "forge",
    [
        lambda world: {},
        lambda world: webhooks.signed(world, EVENT.replace("ch_1", "ch_2")),
        lambda world: webhooks.signed(world, EVENT, secret="whsec_b3RoZXI="),
        lambda world: webhooks.signed(world, EVENT, at=datetime.now(UTC) - timedelta(hours=1)),
        lambda world: webhooks.signed(world, EVENT) | {"webhook-id": "evt_other"},
        lambda world: webhooks.signed(world, EVENT) | {"webhook-signature": "nonsense"},
        lambda world: webhooks.signed(world, EVENT) | {"webhook-signature": "v1,a"},
        lambda world: webhooks.signed(world, EVENT) | {"webhook-timestamp": "1e999"},
    ],
    ids=["none", "other body", "other secret", "old", "other id", "garbled", "short", "no time"],
)
async def test_a_webhook_with_a_bad_signature_is_refused(table_world, nothing_stored, forge):
    response = await table_world.http.post(webhooks.PATH, content=EVENT, headers=forge(table_world))

    assert_refused(response, (401, "BAD_SIGNATURE"), "signature")


async def test_a_webhook_that_is_not_text_is_refused(table_world, nothing_stored):
    headers = webhooks.signed(table_world, EVENT)

    response = await table_world.http.post(webhooks.PATH, content=b"\xff", headers=headers)

    assert refusal(response) == (401, "BAD_SIGNATURE")


@pytest.mark.parametrize(
    "body",
    [
        "{",
        "{}",
        EVENT.replace("ch_1", "a\\u0000b"),
        EVENT.replace('"ch_1"', f'"ch_1", "amount_cents": {2**63}'),
    ],
    ids=["cut short", "empty", "NUL", "overflowing amount"],
)
async def test_a_signed_webhook_that_cannot_be_read_is_refused(table_world, nothing_stored, body):
    headers = webhooks.signed(table_world, body)

    response = await table_world.http.post(webhooks.PATH, content=body, headers=headers)

    assert refusal(response)[0] == 422
