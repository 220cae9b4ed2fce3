"""The page at which a payer approves a charge, as a bank would show it. Its address is its key."""

from functools import partial
from typing import Final
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from sparelane.money import dollars
from sparelane.runtime.database import Database
from sparelane_sandbox import store
from sparelane_sandbox.handlers import Provider

PATH: Final = "/authenticate"

_HEADERS: Final = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}
_PAGE: Final = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sandbox bank</title>
<h1>Sandbox bank</h1>
{}
</html>
"""
_ASK: Final = '<p>Approve a payment of {}?</p><form method="post"><button>Approve</button></form>'
_DONE: Final = "<p>The payment is approved. You can close this page.</p>"
_GONE: Final = "<p>No payment is waiting for approval here.</p>"


def routes(database: Database, provider: Provider) -> list[Route]:
    def address(request: Request) -> str:
        return f"{provider.pages_url}/{quote(request.path_params['secret'])}"

    async def show(request: Request) -> Response:
        its = store.has_page(address(request))
        found = await database.transact(lambda tx: store.PAYMENTS.select(tx, its))
        if found and found[0].awaits_payer:
            return page(_ASK.format(dollars(found[0].amount_cents)))
        return page(_GONE, 404)

    async def approve(request: Request) -> Response:
        if await database.transact(partial(provider.approve, address(request))):
            return RedirectResponse("done", 303, _HEADERS)
        return page(_GONE, 404)

    async def done(request: Request) -> Response:
        return page(_DONE)

    return [
        Route(f"{PATH}/done", done),
        Route(f"{PATH}/{{secret}}", show),
        Route(f"{PATH}/{{secret}}", approve, methods=["POST"]),
    ]


def page(body: str, status: int = 200, form_action: str = "'self'") -> Response:
    policy = f"default-src 'none'; form-action {form_action}; frame-ancestors 'none'"
    return HTMLResponse(_PAGE.format(body), status, _HEADERS | {"Content-Security-Policy": policy})
