"""An Idempotency-Key makes a write happen once."""

import asyncio

from world import mandate_terms, pick, refusal

DUMP = """
SELECT string_agg(query_to_xml(query, true, false, '')::text, '')
FROM pg_tables, format('SELECT t::text FROM %I t', tablename) query WHERE schemaname = 'public'
"""


async def post(caller, path, key, body):
    return await caller.send("POST", path, json=body, headers={"Idempotency-Key": key})


async def test_a_replay_gives_the_first_answer_though_the_bill_has_moved_on(world, merchant):
    terms = merchant.terms(await merchant.customer())
    first = await post(merchant, "/v1/bills", "key", terms)
    await merchant.cancel(first.json())

    again = await post(merchant, "/v1/bills", "key", terms)

    assert (again.status_code, again.json()) == (200, first.json())
    assert pick(await merchant.list("/v1/bills"), "state") == ["CANCELLED"]


async def test_a_replayed_batch_gives_its_first_answers_refusals_too(world, merchant):
    rows = [mandate_terms(each, "ok") for each in (await merchant.customer(), "later")]
    first = await post(merchant, "/v1/mandates/batch", "key", {"mandates": rows})
    await merchant.post("/v1/customers", reference="later", name="Test payer")

    again = await post(merchant, "/v1/mandates/batch", "key", {"mandates": rows})

    assert again.json() == first.json()
    assert len(await merchant.list("/v1/mandates")) == 1


async def test_a_key_is_refused_with_another_body_or_on_another_call(world, merchant):
    customer = await merchant.customer()
    await post(merchant, "/v1/bills", "key", merchant.terms(customer))

    other_body = await post(merchant, "/v1/bills", "key", merchant.terms(customer))
    other_call = await post(merchant, "/v1/customers", "key", {"reference": "b", "name": "B"})

    assert refusal(other_body) == refusal(other_call) == (422, "IDEMPOTENCY_KEY_REUSED")
    assert len(await merchant.list("/v1/bills")) == 1


async def test_concurrent_requests_under_one_key_write_once(world, merchant):
    terms = mandate_terms(await merchant.customer(), "ok")

    answers = await asyncio.gather(*(post(merchant, "/v1/mandates", "k", terms) for _ in range(50)))

    (mandate,) = await merchant.list("/v1/mandates")
    assert [answer.json() for answer in answers] == [mandate] * 50


async def test_of_concurrent_bodies_under_one_key_one_wins(world, merchant):
    customer = await merchant.customer()

    answers = await asyncio.gather(
        *(post(merchant, "/v1/bills", "key", merchant.terms(customer)) for _ in range(20))
    )

    assert sorted(answer.status_code for answer in answers) == [200] + [422] * 19
    assert len(await merchant.list("/v1/bills")) == 1


async def test_each_merchant_has_its_own_keys(world):
    merchants = [await world.merchant(), await world.merchant()]
    body = {"reference": "same", "name": "Test payer"}

    answers = [(await post(each, "/v1/customers", "key", body)).json() for each in merchants]

    assert pick(answers, "merchant_id") == [each.id for each in merchants]


async def test_an_api_key_is_replayed_but_never_stored_in_clear(world):
    first = (await post(world.operator, "/v1/merchants", "new", {"name": "Gas"})).json()
    again = (await post(world.operator, "/v1/merchants", "new", {"name": "Gas"})).json()
    await world.advance()

    assert again == first
    assert (await world.operator.get(f"/v1/merchants/{first['id']}"))["api_key"] is None
    async with world.database("gateway") as db:
        stored = await db.fetchval(DUMP)
    assert first["id"] in stored
    key = first["api_key"]
    # Bytes are dumped as hex.
    assert not any(form in stored for form in (key, key.encode().hex()))
