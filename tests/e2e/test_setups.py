"""Hosted set-up, what providers say of methods, and several profiles in one stack."""

import asyncio

import pytest
from world import CONSENT, mandate_terms, pick, refusal, run_world

RETURN_URL = "https://biller.example/saved"
PROFILES = {
    "second": {"uses": ["card"]},
    "old": {"retired": True},
    "theirs": {"merchants": ["mer_other"]},
}


@pytest.fixture(scope="module")
async def module_world():
    async with run_world(profiles=PROFILES) as world:
        yield world


async def begin(merchant, customer=None, **terms):
    usual = {"rail": "card", "return_url": RETURN_URL}
    if "mandate_id" not in terms:
        usual["max_amount_cents"] = 50_000
    customer = customer or await merchant.customer()
    return await merchant.post("/v1/setups", customer_reference=customer, **usual | terms)


async def save(merchant, setup, **form):
    """Gives the set-up as it then stands."""
    response = await merchant.world.http.post(setup["url"], data=form)
    assert (response.status_code, response.headers["location"]) == (303, RETURN_URL)
    return await merchant.get(f"/v1/setups/{setup['id']}")


async def mandate_of(merchant, setup):
    return await merchant.get(f"/v1/mandates/{setup['mandate_id']}")


async def change_at_bank(world, reference, state, **more):
    url = f"{world.stack.ready.sandbox}/mandate-changes"
    response = await world.http.post(url, json={"reference": reference, "state": state, **more})
    assert response.is_success
    await world.advance()


async def pay(merchant, customer):
    bill = await merchant.post("/v1/bills", **merchant.terms(customer))
    await merchant.send(
        "POST", f"/v1/bills/{bill['id']}/pay", json={"version": 1, "amount_cents": 10_000}
    )
    await merchant.world.advance()
    return await merchant.refresh(bill)


async def events(merchant, family):
    return pick(await merchant.list("/v1/events", type=f"{family}.*"), "type")


async def test_a_saved_method_makes_one_mandate_however_many_roads_tell_of_it(world, merchant):
    setup = await begin(merchant, max_monthly_cents=70_000, consent_evidence="Terms 3.")
    customer, path = setup["customer_reference"], f"/v1/setups/{setup['id']}"
    bill = await merchant.post("/v1/bills", **merchant.terms(customer))
    assert "<form" in (await world.http.get(setup["url"])).text
    assert (await merchant.get(path))["state"] == "OPEN"

    await world.http.post(setup["url"], data={"token": "ok:hosted"})
    reads = await asyncio.gather(*(merchant.get(path) for _ in range(6)))
    await world.advance()

    (mandate,) = await merchant.list("/v1/mandates")
    assert set(pick(reads, "state", "mandate_id", "url")) == {("COMPLETED", mandate["id"], "")}
    assert (mandate["max_amount_cents"], mandate["max_monthly_cents"]) == (50_000, 70_000)
    assert setup["id"] in mandate["consent"]["evidence"]
    assert mandate["consent"]["evidence"].endswith("Terms 3.")
    assert await events(merchant, "setup") == ["setup.completed"]
    assert await merchant.state(bill) == "SCHEDULED"
    assert (await pay(merchant, customer))["state"] == "COLLECTED"
    assert refusal(await merchant.send("POST", f"{path}/cancel")) == (409, "SETUP_COMPLETED")


async def test_each_set_up_ends_by_itself_but_not_while_the_provider_is_silent(world, merchant):
    told, untold, refused, cancelled, _ = [await begin(merchant) for _ in range(5)]
    await merchant.post(f"/v1/setups/{cancelled['id']}/cancel")
    forms = [{"token": "ok:a"}, {"token": "ok:b", "webhook": "false"}, {"refuse": "true"}]
    for setup, form in zip([told, untold, refused, cancelled], [*forms, forms[0]], strict=True):
        await world.http.post(setup["url"], data=form)

    async def states(**by):
        await world.advance(**by)
        return pick(await merchant.list("/v1/setups"), "state")

    assert await states() == ["COMPLETED", "OPEN", "FAILED", "CANCELLED", "OPEN"]
    async with world.controlled(outage=True):
        assert await states(days=7) == ["COMPLETED", "OPEN", "FAILED", "CANCELLED", "OPEN"]
    assert await states(days=1) == ["COMPLETED", "COMPLETED", "FAILED", "CANCELLED", "EXPIRED"]
    assert len(await merchant.list("/v1/mandates")) == 2


async def test_a_request_that_met_an_outage_comes_back_to_the_same_set_up(world, merchant):
    body = {"rail": "becs", "return_url": RETURN_URL, "max_amount_cents": 1}
    body["customer_reference"] = await merchant.customer()

    def send():
        return merchant.send("POST", "/v1/setups", json=body, headers={"Idempotency-Key": "1"})

    async with world.controlled(outage=True):
        assert refusal(await send()) == (503, "PROVIDER_UNAVAILABLE")
    first, again = (await send()).json(), (await send()).json()
    assert first["url"]
    assert [first] == [again] == await merchant.list("/v1/setups")
    await merchant.post(f"/v1/setups/{first['id']}/cancel")


async def test_bad_requests_are_refused(merchant):
    customer = await merchant.customer()
    full = await merchant.mandate(customer, *["ok"] * 5)
    anothers = await merchant.mandate(await merchant.customer(), "ok")
    usual = {"customer_reference": customer, "rail": "card", "return_url": RETURN_URL}
    new = {"max_amount_cents": 1}
    for body, expected in [
        ({}, (422, "INVALID_FIELD")),
        (new | {"return_url": "javascript:alert(1)"}, (422, "INVALID_FIELD")),
        (new | {"expires_at": "2020-01-01T00:00:00Z"}, (422, "INVALID_FIELD")),
        (new | {"mandate_id": full["id"]}, (422, "INVALID_FIELD")),
        (new | {"customer_reference": "nobody"}, (422, "UNKNOWN_CUSTOMER")),
        (new | {"provider": "old"}, (422, "NO_PROVIDER")),
        (new | {"provider": "theirs"}, (422, "NO_PROVIDER")),
        (new | {"provider": "second", "rail": "becs"}, (422, "NO_PROVIDER")),
        ({"mandate_id": full["id"]}, (409, "TOO_MANY_METHODS")),
        ({"mandate_id": anothers["id"]}, (404, "MANDATE_NOT_FOUND")),
    ]:
        assert refusal(await merchant.send("POST", "/v1/setups", json=usual | body)) == expected

    terms = mandate_terms(customer) | {
        "methods": [{"rail": "card", "token": "4242 4242 4242 4242"}]
    }
    response = await merchant.send("POST", "/v1/mandates", json=terms)
    assert refusal(response) == (422, "CARD_NUMBER")
    assert "4242" not in response.text


async def test_a_method_is_added_to_a_mandate_that_is_still_as_the_payer_saw_it(merchant):
    customer = await merchant.customer()
    mandate = await merchant.mandate(customer, "ok")
    path, (old,) = f"/v1/mandates/{mandate['id']}", pick(mandate["methods"], "digest")
    first, second, third = [
        await begin(merchant, customer, mandate_id=mandate["id"], primary=True) for _ in range(3)
    ]

    added = await mandate_of(merchant, await save(merchant, first, token="ok:added"))
    new, backup = pick(added["methods"], "digest")
    assert (added["version"], backup) == (2, old)
    assert first["id"] in added["consent"]["evidence"]
    assert pick((await merchant.post(path, keep_methods=[new]))["methods"], "digest") == [new]

    consent = CONSENT | {"accepted_at": merchant.world.now.isoformat()}
    await merchant.post(path, max_amount_cents=900_000, consent=consent)
    assert (await save(merchant, second, token="ok"))["reason"] == "MANDATE_CHANGED"
    await merchant.post(f"{path}/revoke")
    assert (await save(merchant, third, token="ok"))["reason"] == "MANDATE_REVOKED"


async def test_a_blocked_card_stays_blocked_under_a_new_token(merchant):
    stolen = await save(merchant, await begin(merchant), token="hard_decline:1", card="stolen")
    await pay(merchant, stolen["customer_reference"])
    again = await save(merchant, await begin(merchant), token="ok:again", card="stolen")

    bill = await pay(merchant, again["customer_reference"])
    assert (bill["reason"], await merchant.world.charges(bill)) == ("NO_USABLE_METHOD", [])


async def test_a_cards_declines_are_counted_across_its_tokens(world, merchant):
    tokens = ["mastercard_25:wait", "ok:waits"]
    setups = [await save(merchant, await begin(merchant), token=t, card="one") for t in tokens]
    declined, held_back = [await pay(merchant, setup["customer_reference"]) for setup in setups]

    assert await world.charges(declined) == [("declined", 10_000)]
    assert await world.charges(held_back) == []
    assert pick(await merchant.of(held_back, "decisions"), "reason") == ["CARD_NETWORK_ADVICE"]


async def test_news_stops_one_method_and_leaves_its_backup_at_another_provider(world, merchant):
    customer = await merchant.customer()
    methods = [
        {"rail": "card", "token": "ok:shared"},
        {"rail": "card", "token": "ok:shared", "provider": "second"},
    ]
    mandate = await merchant.post("/v1/mandates", **mandate_terms(customer) | {"methods": methods})
    await change_at_bank(world, "ok:shared", "cancelled")

    shown = (await merchant.get(f"/v1/mandates/{mandate['id']}"))["methods"]
    assert pick(shown, "provider", "state") == [("sandbox", "CANCELLED"), ("second", "ACTIVE")]
    assert await events(merchant, "mandate") == ["mandate.created", "mandate.method_cancelled"]
    bill = await pay(merchant, customer)
    assert bill["state"] == "COLLECTED"
    async with world.database("attempts") as db:
        query = "SELECT provider FROM attempts WHERE subject_id = $1"
        assert await db.fetchval(query, bill["id"]) == "second"


async def test_bills_follow_the_news_and_nothing_revives_a_cancelled_method(world, merchant):
    setup = await save(merchant, await begin(merchant, rail="payto"), token="ok:payto")
    reference = (await mandate_of(merchant, setup))["provider_reference"]
    bill = await merchant.post("/v1/bills", **merchant.terms(setup["customer_reference"]))
    long_ago = {"updated_at": "2020-01-01T00:00:00Z"}
    for state, more, expected in [
        ("suspended", {}, "RECEIVED"),
        ("active", long_ago, "RECEIVED"),
        ("active", {}, "SCHEDULED"),
        ("some_new_word", {}, "SCHEDULED"),
        ("cancelled", long_ago, "RECEIVED"),
        ("active", {}, "RECEIVED"),
    ]:
        await change_at_bank(world, reference, state, **more)
        assert await merchant.state(bill) == expected, state
    told = [f"mandate.method_{each}" for each in ("suspended", "resumed", "cancelled")]
    assert (await events(merchant, "mandate"))[1:] == told

    # The news came before this mandate did.
    imported = await merchant.mandate(await merchant.customer(), "ok", provider_reference=reference)
    assert pick(imported["methods"], "state") == ["CANCELLED"]


async def test_a_caller_is_shown_the_profiles_that_serve_it(world, merchant):
    own, bank, second, old = (await merchant.get("/v1/providers"))["data"]
    assert pick(own["rails"], "rail", "cut_off") == [
        ("card", None),
        ("becs", "12:00"),
        ("payto", None),
    ]
    assert (own["pays_out"], own["hosts_setups"], own["live"]) == (True, True, False)
    assert (pick(second["rails"], "rail"), second["pays_out"]) == (["card"], False)
    assert (bank["hosts_setups"], old["retired"]) == (False, True)
    assert len((await world.operator.get("/v1/providers"))["data"]) == 5
