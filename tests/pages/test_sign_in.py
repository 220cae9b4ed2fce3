"""Signing in and out, sessions, and what keeps a form from being forged or done twice."""

import re
from unittest.mock import AsyncMock

import httpx
import pytest
from browser import MARKUP
from world import Caller

from sparelane.refusal import Refusal
from sparelane_gateway.web.oidc import Begun, IdentityProvider, OidcSettings


class Client:
    """A browser's cookies and forms, without the browser."""

    def __init__(self, http):
        self.http = http

    async def fields(self, path):
        page = await self.http.get(path)
        assert page.status_code == 200, page.text
        return dict(re.findall(r'name="(csrf|once)" value="(.*?)"', page.text))

    async def send(self, path, **typed):
        return await self.http.post(path, data=await self.fields(path) | typed)

    async def is_signed_in(self):
        return (await self.http.get("/")).headers["location"] != "/sign-in"


@pytest.fixture
def client(world):
    async def client(caller=None):
        http = httpx.AsyncClient(base_url=world.http.base_url, transport=world.http._transport)
        http.timeout = 60
        if caller:
            await http.get(await link_for(caller))
        return Client(http)

    return client


async def link_for(caller):
    return (await caller.post("/v1/sign-in-links"))["url"]


async def holder(merchant, role, person="Colleague"):
    key = await merchant.post("/v1/keys", name="Key", person=person, role=role)
    caller = Caller(merchant.world, key["secret"])
    caller.key_id = key["id"]
    return caller


async def test_a_link_signs_in_once_and_signing_out_ends_the_session(merchant, open_tab, client):
    tab, link = await open_tab("keyboard"), await link_for(merchant)
    await tab.go(f"/dashboard/{merchant.id}/bills")
    assert "sparelane sign-in --key" in await tab.text()

    await tab.go(link)
    assert await tab.text("h1") == "Overview"
    copy = await client()
    for cookie in await tab.page.context.cookies():
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
        copy.http.cookies.set(cookie["name"], cookie["value"])
    assert await copy.is_signed_in()

    await tab.click("Sign out")
    assert "You have signed out." in await tab.text()
    assert not await copy.is_signed_in()
    await tab.go(link, 401)
    assert "used already, or has expired" in await tab.text()


async def test_a_link_that_another_site_opens_asks_first(merchant, client):
    person, link = await client(), await link_for(merchant)
    asked = await person.http.get(link, headers={"Sec-Fetch-Site": "cross-site"})
    assert not await person.is_signed_in()

    await person.http.post(link, data=dict(re.findall(r'name="(\w+)" value="(.*?)"', asked.text)))
    assert await person.is_signed_in()


@pytest.mark.parametrize("wanted", ["//elsewhere.example", "https://elsewhere.example", "/\\x"])
async def test_signing_in_leads_only_to_our_own_pages(merchant, client, wanted):
    link = httpx.URL(await link_for(merchant)).copy_add_param("next", wanted)
    assert (await (await client()).http.get(link)).headers["location"] == "/"


async def test_links_and_sessions_expire_and_end_with_their_key(world, merchant, client):
    colleague = await holder(merchant, "VIEWER")
    revoked, late, unused = await client(colleague), await client(merchant), await client()
    link = await link_for(merchant)
    assert await revoked.is_signed_in()
    assert await late.is_signed_in()

    await merchant.post(f"/v1/keys/{colleague.key_id}/revoke")
    assert not await revoked.is_signed_in()
    async with world.database("gateway") as db:
        for table in "sessions", "sign_in_links":
            await db.execute(f"UPDATE {table} SET expires_at = now()")
    assert not await late.is_signed_in()
    assert (await unused.http.get(link)).status_code == 401


async def test_a_cookie_is_no_key_and_one_persons_link_is_not_replayed_to_another(
    world, merchant, client
):
    cookie = (await client(merchant)).http.cookies["sparelane_session"]
    for key in cookie, f"spl_{cookie}":
        headers = {"Authorization": f"Bearer {key}"}
        assert (await world.http.get("/v1/bills", headers=headers)).status_code == 401

    same = {"Idempotency-Key": "link"}
    assert (await merchant.send("POST", "/v1/sign-in-links", headers=same)).is_success
    viewer = await holder(merchant, "VIEWER")
    assert (await viewer.send("POST", "/v1/sign-in-links", headers=same)).status_code == 422


async def test_a_forged_form_changes_nothing_and_one_sent_twice_acts_once(merchant, client):
    person, other = await client(merchant), await client(merchant)
    path, typed = (
        f"/dashboard/{merchant.id}/keys/new",
        {"name": "A", "person": "B", "role": "VIEWER"},
    )
    own, theirs = await person.fields(path), await other.fields(path)
    forgeries = [
        {"data": typed},
        {"data": typed | theirs},
        {"data": typed | own, "headers": {"Sec-Fetch-Site": "cross-site"}},
        {"data": typed | own, "headers": {"Sec-Fetch-Site": "same-site"}},
    ]
    for forged in forgeries:
        assert (await person.http.post(path, **forged)).status_code == 403
    assert await merchant.list("/v1/keys", person="B") == []

    first, again = [await person.http.post(path, data=typed | own) for _ in range(2)]
    assert re.findall(r"spl_[\w-]+", first.text) == re.findall(r"spl_[\w-]+", again.text) != []
    assert len(await merchant.list("/v1/keys", person="B")) == 1
    assert first.headers["content-security-policy"].startswith("default-src 'none'")
    assert first.headers["cache-control"] == "no-store"


async def test_roles_tenancy_and_the_audit_log_are_those_of_the_api(world, merchant, client):
    bill, stranger = await merchant.bill("ok"), await world.merchant()
    here = f"/dashboard/{merchant.id}/bills/{bill['id']}"
    viewer = await client(await holder(merchant, "VIEWER"))
    page = (await viewer.http.get(here)).text
    assert bill["external_id"] in page
    assert "/pay/" not in page
    assert "/cancel" not in page
    form = await viewer.fields(here)
    for path in f"{here}/cancel", f"/dashboard/{merchant.id}/webhooks/whe_1/resend/evt_1":
        assert (await viewer.http.post(path, data=form)).status_code == 403

    outsider = await client(stranger)
    for path in here, here.replace(merchant.id, stranger.id):
        assert (await outsider.http.get(path)).status_code == 404
    assert (await outsider.http.get("/dashboard/new")).status_code == 403
    assert await merchant.state(bill) == "SCHEDULED"

    developer = await holder(merchant, "DEVELOPER", "Platform team")
    assert (await (await client(developer)).send(f"{here}/cancel")).status_code == 303
    (entry,) = await merchant.list("/v1/audit-log", call="CancelBill")
    assert (entry["person"], entry["key_id"]) == ("Platform team", developer.key_id)


async def test_signing_in_again_makes_no_second_person(world, merchant, client):
    here = f"/dashboard/{merchant.id}/payouts/accounts"
    typed = {"bank_account.name": "Water", "bank_account.bsb": "062-000"}
    proposed = await merchant.post("/v1/payout-accounts", token="acct_1")
    bad = await (await client(merchant)).send(f"{here}/new", **typed)
    assert (bad.status_code, "This is needed." in bad.text) == (422, True)

    approve = f"{here}/{proposed['id']}/approve"
    assert (await (await client(merchant)).send(approve)).status_code == 403
    assert (await (await client(await merchant.colleague())).send(approve)).status_code == 303
    (cooling,) = await merchant.list("/v1/payout-accounts", state="COOLING_OFF")
    assert cooling["id"] == proposed["id"]


@pytest.fixture
def sign_on(world, identity_provider, client):
    """Goes through the provider as someone of whom it makes those claims."""

    async def sign_on(state=None, **claims):
        person = await client()
        await world.http.put(f"{identity_provider}/users/someone", json=claims)
        there = (await person.http.get("/sign-in/oidc")).headers["location"]
        assert "code_challenge_method=S256" in there
        back = httpx.URL(
            (await world.http.post(there, data={"sub": "someone"})).headers["location"]
        )
        answer = await person.http.get(back.copy_set_param("state", state) if state else back)
        return answer.status_code, await person.is_signed_in()

    return sign_on


async def test_single_sign_on_admits_only_a_verified_address_that_was_set_up(merchant, sign_on):
    terms = {"name": "Sign-on", "person": "Bookkeeper", "role": "VIEWER"}
    key = await merchant.post("/v1/keys", email="Books@water.example", **terms)
    assert key["secret"] is None
    known = {"email": "books@water.example", "email_verified": True}

    assert await sign_on(**known) == (303, True)
    assert await sign_on(**known, state="another") == (401, False)
    assert await sign_on(**known | {"email_verified": False}) == (403, False)
    assert await sign_on(email=known["email"]) == (403, False)
    assert await sign_on(**known | {"email": "other@water.example"}) == (403, False)
    assert await sign_on(**known | {"email": "boo\N{KELVIN SIGN}s@water.example"}) == (403, False)
    await merchant.post(f"/v1/keys/{key['id']}/revoke")
    assert await sign_on(**known) == (403, False)


async def test_what_a_short_token_leaves_out_is_asked_for_and_must_be_about_its_subject():
    settings = {"oidc_client_id": "id", "oidc_client_secret": "secret"}
    provider = IdentityProvider(OidcSettings(oidc_issuer="https://id.example", **settings), "")
    short, begun = {"sub": "a", "email": "a@water.example"}, Begun("state", "nonce", "verifier")
    provider._client = client = AsyncMock(**{"parse_id_token.return_value": short})

    client.userinfo.return_value = short | {"email_verified": True}
    assert await provider.verified_email(begun, "code") == "a@water.example"
    client.userinfo.return_value["sub"] = "b"
    with pytest.raises(Refusal, match="did not confirm"):
        await provider.verified_email(begun, "code")


@pytest.mark.slow
async def test_a_person_of_two_merchants_chooses_one(world, merchant, identity_provider, open_tab):
    email, tab = "finance@water.example", await open_tab()
    second = await world.operator.post("/v1/merchants", name=MARKUP)
    person = {"name": "Sign-on", "person": "Finance", "role": "VIEWER", "email": email}
    await world.operator.post("/v1/keys", merchant_id=merchant.id, **person)
    await tab.sign_in(second["api_key"], f"/dashboard/{second['id']}/keys/person")
    await tab.fill({"Name": "Finance", "Email": email})
    await tab.click("Add person")
    await tab.click("Sign out")

    claims = {"email": email, "email_verified": True}
    await world.http.put(f"{identity_provider}/users/finance", json=claims)
    await tab.go(f"/dashboard/{second['id']}/payouts")
    await tab.click("Continue with single sign-on")
    await tab.page.locator("input[name=sub]").first.fill("finance")
    await tab.click("Authorize")
    await tab.click(MARKUP)

    assert await tab.text("h1") == "Payouts"
    assert "Keys and people" not in await tab.text("nav")
