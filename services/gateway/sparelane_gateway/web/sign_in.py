"""Signing in, by a one-time link or by OpenID Connect, and signing out."""

import hmac
import re
import secrets
from functools import partial
from typing import Final

import msgspec
from starlette.responses import RedirectResponse, Response
from yarl import URL

from sparelane.refusal import Refusal
from sparelane.runtime.database import Tx
from sparelane_gateway import keys, sessions
from sparelane_gateway.merchants import MERCHANTS
from sparelane_gateway.web.oidc import Begun
from sparelane_gateway.web.section import Section, recognise
from sparelane_gateway.web.visit import Visit

pages: Final = Section("")

# Anything else could lead to another site.
_is_own_page: Final = re.compile(r"/(dashboard|console)([/?][!-~]*)?").fullmatch


@pages.get("/")
async def home(visit: Visit) -> Response:
    await recognise(visit)
    if not visit.caller:
        return visit.redirect("/sign-in")
    return visit.redirect("/console" if visit.is_operator else "/dashboard")


@pages.get("/sign-in")
async def sign_in(visit: Visit) -> Response:
    return visit.render("sign_in.html", next=_next(visit.query.get("next", "")))


@pages.get(sessions.LINK_PATH)
async def open_link(visit: Visit) -> Response:
    """Another site must not sign a visitor in as someone else, nor a preview use the link up."""
    request = visit.request
    is_meant = (
        request.method == "GET"
        and request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        and "sec-purpose" not in request.headers
    )
    if is_meant:
        return await use_link(visit)
    return visit.render("accounts.html", accounts=[("Sign in", visit.url_with())], asked=True)


@pages.post(sessions.LINK_PATH)
async def use_link(visit: Visit) -> Response:
    token = visit.query.get("token", "")
    if key_id := await visit.site.service.database.transact(
        partial(sessions.use_link, token=token)
    ):
        return await _begin(visit, key_id, visit.query.get("next", ""))
    detail = "This link has been used already, or has expired. Ask for a new one."
    visit.refusal = Refusal("UNAUTHENTICATED", "LINK_EXPIRED", detail)
    return await sign_in(visit)


@pages.get("/sign-in/oidc")
async def go_to_provider(visit: Visit) -> Response:
    if not visit.site.identity_provider:
        return visit.redirect("/sign-in")
    try:
        url, begun = await visit.site.identity_provider.begin()
    except Refusal as refusal:
        visit.refusal = refusal
        return await sign_in(visit)
    begun.next = _next(visit.query.get("next", ""))
    visit.cookies["oidc"] = msgspec.json.encode(begun).decode()
    return RedirectResponse(url, 303)


@pages.get("/sign-in/callback")
async def return_from_provider(visit: Visit) -> Response:
    try:
        email, wanted = await _identify(visit)
        return await _choose_account(visit, email, wanted)
    except Refusal as refusal:
        visit.refusal = refusal
        return await sign_in(visit)


@pages.post("/sign-out")
async def sign_out(visit: Visit) -> Response:
    await _end(visit)
    return visit.redirect("/sign-in", "You have signed out.")


async def _identify(visit: Visit) -> tuple[str, str]:
    kept, visit.cookies["oidc"] = visit.cookie("oidc"), ""
    provider, code = visit.site.identity_provider, visit.query.get("code")
    try:
        begun = msgspec.json.decode(kept, type=Begun)
    except msgspec.DecodeError:
        begun = None
    state = visit.query.get("state", "").encode()
    if not (provider and code and begun and hmac.compare_digest(begun.state.encode(), state)):
        detail = "Signing in was cancelled, or was not begun in this browser. Try again."
        raise Refusal("UNAUTHENTICATED", "SIGN_IN_FAILED", detail)
    return await provider.verified_email(begun, code), begun.next


async def _choose_account(visit: Visit, email: str, wanted: str) -> Response:
    """One address may have been set up by several merchants, and among the operators."""
    transact = visit.site.service.database.transact
    found = await transact(partial(keys.keys_of_email, email=email))
    if not found:
        detail = f"Nobody has been set up as {email}. Ask an admin to add you."
        raise Refusal("PERMISSION_DENIED", "UNKNOWN_PERSON", detail)
    if len(found) == 1:
        return await _begin(visit, found[0].id, wanted)

    async def offer(tx: Tx) -> list[tuple[str, str]]:
        merchants = await MERCHANTS.by_id(tx, (key.merchant_id for key in found))
        names = {"": "Operator's console"} | {each.id: each.name for each in merchants.values()}
        links = await sessions.links_for("", tx, [key.id for key in found])
        return [
            (names[key.merchant_id], str(URL(link.url).extend_query(next=wanted)))
            for key, link in zip(found, links, strict=True)
        ]

    return visit.render("accounts.html", accounts=await transact(offer), asked=False)


async def _begin(visit: Visit, key_id: str, wanted: str) -> Response:
    await _end(visit)
    visit.cookies["session"] = cookie = secrets.token_urlsafe(32)
    begin = partial(sessions.begin, secret=visit.site.session_key(cookie), key_id=key_id)
    await visit.site.service.database.transact(begin)
    return visit.redirect(_next(wanted) or "/")


async def _end(visit: Visit) -> None:
    if cookie := visit.cookie("session"):
        end = partial(sessions.end, secret=visit.site.session_key(cookie))
        await visit.site.service.database.transact(end)
        visit.cookies["session"] = ""


def _next(wanted: str) -> str:
    return wanted if _is_own_page(wanted) else ""
