"""A mandate's states, its terms and their history."""

from datetime import timedelta

from world import CONSENT, mandate_terms, pick, refusal

NEW_CONSENT = {"accepted_at": "2027-02-01T00:00:00Z", "evidence": "Signed form 2"}


def path(mandate, verb=""):
    return f"/v1/mandates/{mandate['id']}/{verb}".rstrip("/")


def in_days(world, days):
    return (world.now + timedelta(days=days)).isoformat()


async def refused(merchant, where, **body):
    return refusal(await merchant.send("POST", where, json=body))


async def bill_under(merchant, mandate, days=5, **terms):
    terms = merchant.terms(
        mandate["customer_reference"], due_date=merchant.world.day(days), **terms
    )
    return await merchant.post("/v1/bills", **terms)


async def test_only_an_active_mandate_is_charged(world, merchant):
    cases = {
        # Name: its terms, the verbs on it, and its state in the end.
        "unapproved": ({"pending": True}, [], "PENDING"),
        "approved": ({"pending": True}, ["activate", "activate"], "ACTIVE"),
        "starts": ({"starts_at": in_days(world, 1)}, [], "ACTIVE"),
        "early": ({"pending": True, "starts_at": in_days(world, 9)}, ["activate"], "PENDING"),
        "suspended": ({}, ["suspend", "suspend"], "SUSPENDED"),
        "resumed": ({}, ["suspend", "resume", "resume"], "ACTIVE"),
        "expires": ({"expires_at": in_days(world, 1)}, [], "EXPIRED"),
        "expires suspended": ({"expires_at": in_days(world, 1)}, ["suspend"], "EXPIRED"),
        "revoked later": ({}, ["revoke"], "REVOKED"),
    }
    mandates, bills = {}, {}
    for name, (terms, verbs, _) in cases.items():
        mandates[name] = await merchant.mandate(await merchant.customer(), "ok", **terms)
        bills[name] = await bill_under(merchant, mandates[name])
        for verb in verbs:
            when = {"effective_at": in_days(world, 1)} if verb == "revoke" else {}
            row = {"id": mandates[name]["id"], **when}
            answer = await merchant.post(f"/v1/mandates/batch-{verb}", mandates=[row])
            assert answer["results"][0]["mandate"]["state"] != "REVOKED"
    await world.advance(days=3)

    for name, (_, _, state) in cases.items():
        bill = await merchant.refresh(bills[name])
        assert (await merchant.get(path(mandates[name])))["state"] == state, name
        if state == "ACTIVE":
            assert await world.charges(bill) == [("succeeded", 10_000)], name
        else:
            assert (bill["reason"], await world.charges(bill)) == (f"MANDATE_{state}", []), name
    assert len(await merchant.list("/v1/mandates", state="EXPIRED")) == 2
    for name, verb, code in (
        ("unapproved", "suspend", "MANDATE_PENDING"),
        ("suspended", "activate", "MANDATE_SUSPENDED"),
        ("expires suspended", "resume", "MANDATE_EXPIRED"),
        ("revoked later", "resume", "MANDATE_REVOKED"),
    ):
        assert await refused(merchant, path(mandates[name], verb)) == (409, code)


async def test_importing_twice_changes_nothing(world, merchant):
    customer = await merchant.customer()
    old = {"accepted_at": "2015-06-01T00:00:00Z", "evidence": "Paper form"}
    row = mandate_terms(customer, "ok", external_id="D1", provider_reference="md_1", consent=old)
    other = row | {"max_amount_cents": 1}

    await merchant.post("/v1/mandates/batch", mandates=[row], dry_run=True)
    assert await merchant.list("/v1/mandates") == []
    first, again, differs = (await merchant.post("/v1/mandates/batch", mandates=[row, row, other]))[
        "results"
    ]
    assert pick([first, again], "change") == ["CREATED", "UNCHANGED"]
    assert (differs["error"]["status"], differs["error"]["code"]) == (409, "MANDATE_CONFLICT")
    assert pick([first["mandate"]], "consent", "provider_reference") == [(old, "md_1")]

    updated = await merchant.post(path(first["mandate"]), max_amount_cents=5)
    assert await merchant.post("/v1/mandates", **row) == updated
    second = await merchant.mandate(customer, "ok")
    await merchant.mandate(await merchant.customer(), "ok")
    assert await merchant.list("/v1/mandates", external_id="D1") == [updated]
    for name in "customer_reference", "customer_id":
        assert await merchant.list("/v1/mandates", **{name: second[name]}) == [updated, second]

    stranger = await world.merchant()
    await stranger.mandate(await stranger.customer(), "ok", external_id="D1")
    ahead = mandate_terms(customer, "ok", consent=old | {"accepted_at": "2099-01-01T00:00:00Z"})
    assert await refused(merchant, "/v1/mandates", **ahead) == (422, "CONSENT_IN_FUTURE")


async def test_wider_terms_need_new_consent_and_every_version_is_kept(world, merchant):
    limits = {"max_monthly_cents": 500, "days_before_due": 3, "days_after_due": 0}
    mandate = await merchant.mandate(
        await merchant.customer(), "ok:aaaa", "ok:bbbb", expires_at=in_days(world, 50), **limits
    )
    a, b, c = ({"rail": "card", "token": f"ok:{letter * 4}"} for letter in "abc")
    b["last4"] = "0042"
    for wider in (
        *({name: value + 1} for name, value in limits.items()),
        *({"remove": [name]} for name in (*limits, "expires_at")),
        {"expires_at": in_days(world, 51)},
        {"methods": [a, c]},
        {"max_amount_cents": 100_001, "consent": CONSENT},
    ):
        assert await refused(merchant, path(mandate), **wider) == (422, "CONSENT_REQUIRED"), wider

    for _ in range(2):
        await merchant.post(path(mandate), methods=[b, a], days_before_due=0)
    assert await refused(merchant, path(mandate), version=1) == (409, "STALE_VERSION")
    await merchant.post(path(mandate), remove=["max_monthly_cents"], consent=NEW_CONSENT, version=2)

    versions = await merchant.list(path(mandate, "versions"))
    assert pick(versions, "version", "days_before_due", "max_monthly_cents", "consent") == [
        (1, 3, 500, CONSENT),
        (2, 0, 500, CONSENT),
        (3, 0, None, NEW_CONSENT),
    ]
    assert [each["methods"][0]["masked"] for each in versions] == ["card", *["card ****0042"] * 2]


async def test_a_later_ceiling_counts_the_month_so_far_and_the_window_holds(world, merchant):
    """The audit at the end has to judge each charge by the terms of its day."""
    mandate = await merchant.mandate(await merchant.customer(), "ok:old", "ok:new")
    narrow = await merchant.mandate(await merchant.customer(), "ok", days_before_due=1)
    paid, held_back = await bill_under(merchant, mandate, 4), await bill_under(merchant, narrow, 4)
    await world.advance(to=paid["collect_at"])
    assert await world.charges(paid) == [("succeeded", 10_000)]
    assert await world.charges(held_back) == []

    lower = {"max_amount_cents": 3_000, "max_monthly_cents": 16_000}
    await merchant.post(path(mandate), methods=[{"rail": "card", "token": "ok:new"}], **lower)
    bills = [await bill_under(merchant, mandate, 4, amount_cents=3_000) for _ in range(5)]
    await world.advance(days=3)

    assert [len(await world.charges(bill)) for bill in bills].count(1) == 2
    assert await world.charges(held_back) == [("succeeded", 10_000)]


async def test_a_queued_charge_is_not_sent_under_terms_that_have_changed(world, merchant):
    suspended, lowered = [await merchant.mandate(await merchant.customer(), "ok") for _ in "ab"]
    bills = [await bill_under(merchant, each, 4) for each in (suspended, lowered)]
    async with world.controlled(outage=True):
        await world.advance(to=bills[0]["collect_at"])
        await merchant.post(path(suspended, "suspend"))
        await merchant.post(path(lowered), max_monthly_cents=9_999)
    await world.advance(hours=2)

    assert await world.books("charges", merchant_id=merchant.id) == []
    assert pick(await merchant.list("/v1/attempts"), "explanation") == [
        "It was not sent because the mandate is suspended.",
        "It was not sent because the mandate's terms changed while this charge was queued.",
    ]


async def test_cover_looks_ahead_to_the_charge(world, merchant):
    lasting = await merchant.mandate(customer := await merchant.customer(), "ok")
    await merchant.mandate(customer, "ok", expires_at=in_days(world, 1))
    capped = await merchant.mandate(await merchant.customer(), "ok", max_monthly_cents=9_999)

    assert (await bill_under(merchant, lasting))["mandate_id"] == lasting["id"]
    assert (await bill_under(merchant, capped))["reason"] == "ABOVE_MONTHLY_LIMIT"
