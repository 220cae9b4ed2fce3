"""Hosted set-up on the sandbox's own wire, and a payer's changes to a mandate at their bank."""

import hashlib
import secrets
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Final, Literal
from urllib.parse import parse_qsl, urlsplit

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from sparelane.ids import new_id, related_id
from sparelane.rows import Row, replace
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.tables import Table
from sparelane_sandbox.api import guarded_route, key_of
from sparelane_sandbox.authenticate import page
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.http import error, json
from sparelane_sandbox.records import OWN_WIRE, Text, Webhook
from sparelane_sandbox.store import WEBHOOKS

_PATH: Final = "/save"
_LIFETIME: Final = timedelta(days=7)
_FORM: Final = """<form method="post">
<p><label>Sandbox token <input name="token" value="ok" required></label></p>
<button>Save</button> <button name="refuse" value="true" formnovalidate>Refuse</button>
</form>"""
_GONE: Final = "<p>Nothing is waiting to be saved here.</p>"


class Setup(Row):
    id: str
    key: str
    # The end of its page's address.
    secret: str
    return_url: str
    expires_at: datetime
    status: Literal["open", "saved", "failed"] = "open"
    token: str = ""
    fingerprint: str = ""

    def status_at(self, now: datetime) -> str:
        return "failed" if self.status == "open" and now >= self.expires_at else self.status


SETUPS: Final = Table("own_setups", Setup)


class _Order(msgspec.Struct):
    return_url: Annotated[str, msgspec.Meta(max_length=2000, pattern=r"^https?://[!-~]+\Z")]


class _Form(msgspec.Struct):
    token: Text = ""
    # Two tokens that name one card get one fingerprint.
    card: Text = ""
    refuse: bool = False
    webhook: bool = True


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    # A set-up's mandate, or any token.
    reference: Text
    state: Text
    updated_at: datetime | None = None


async def _begin(key: str, order: _Order, tx: Tx) -> Setup:
    setup = Setup(
        id=new_id("su"),
        key=key,
        secret=secrets.token_urlsafe(24),
        return_url=order.return_url,
        expires_at=tx.now + _LIFETIME,
    )
    await SETUPS.insert(tx, [setup], on_conflict="DO NOTHING")
    return (await SETUPS.select(tx, SETUPS.c.key == key))[0]


async def _find_open(secret: str, tx: Tx) -> Setup | None:
    found = await SETUPS.lock(tx, SETUPS.c.secret == secret) if secret.isprintable() else []
    return next((each for each in found if each.status_at(tx.now) == "open"), None)


async def _submit(secret: str, form: _Form, tx: Tx) -> Setup | None:
    if setup := await _find_open(secret, tx):
        fingerprint = hashlib.sha256((form.card or form.token).encode()).hexdigest()[:16]
        saved = replace(setup, status="saved", token=form.token, fingerprint=fingerprint)
        await SETUPS.update(
            tx, [setup := replace(setup, status="failed") if form.refuse else saved]
        )
        if form.webhook:
            await _announce(tx, "setup", _Change(setup.id, setup.status))
    return setup


async def _announce(tx: Tx, kind: str, change: _Change) -> None:
    at = change.updated_at or tx.now
    data = {"kind": kind, "id": change.reference, "status": change.state, "updated_at": at}
    webhook = Webhook(
        provider=OWN_WIRE,
        event_id=new_id("evt"),
        subject_id=change.reference,
        body=msgspec.json.encode({"type": f"{kind}.updated", "data": data}),
        due_at=tx.now,
    )
    await WEBHOOKS.insert(tx, [webhook])


def routes(database: Database, panel: Panel, key: str, own_url: str) -> list[Route]:
    async def describe(setup: Setup) -> Response:
        shown = {"reference": setup.id, "state": setup.status_at(await database.now())}
        if shown["state"] == "open":
            shown["url"] = f"{own_url.rstrip('/')}{_PATH}/{setup.secret}"
        if shown["state"] == "saved":
            shown["token"], shown["fingerprint"] = setup.token, setup.fingerprint
            shown["last4"] = f"{int(setup.fingerprint, 16) % 10_000:04}"
            shown["mandate_reference"] = related_id("md", setup.id)
        return json(shown)

    async def begin(request: Request) -> Response:
        order = msgspec.json.decode(await request.body(), type=_Order)
        return await describe(await database.transact(partial(_begin, key_of(request), order)))

    async def read(request: Request) -> Response:
        wanted = key_of(request)
        found = await database.transact(lambda tx: SETUPS.by_id(tx, [wanted]))
        return await describe(found[wanted]) if found else error(404, "not_found")

    async def show(request: Request) -> Response:
        setup = await database.transact(partial(_find_open, request.path_params["secret"]))
        if setup is None:
            return page(_GONE, 404)
        # A browser holds the redirect that follows a form to the page's policy too.
        return page(_FORM, form_action=f"'self' {urlsplit(setup.return_url).scheme}:")

    async def submit(request: Request) -> Response:
        fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
        form = msgspec.convert(fields, _Form, strict=False)
        if not (form.token or form.refuse):
            return page("<p>Give a token, such as ok.</p>", 400)
        setup = await database.transact(partial(_submit, request.path_params["secret"], form))
        return RedirectResponse(setup.return_url, 303) if setup else page(_GONE, 404)

    async def change_mandate(request: Request) -> Response:
        change = msgspec.json.decode(await request.body(), type=_Change)
        await database.transact(lambda tx: _announce(tx, "mandate", change))
        return json(change)

    return [
        guarded_route(panel, key, "POST", "/v1/setups", begin),
        guarded_route(panel, key, "GET", "/v1/setups/{key}", read),
        Route(f"{_PATH}/{{secret}}", show),
        Route(f"{_PATH}/{{secret}}", submit, methods=["POST"]),
        Route("/mandate-changes", change_mandate, methods=["POST"]),
    ]
