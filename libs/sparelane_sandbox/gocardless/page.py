"""The page at which a payer fulfils a billing request. Its address is its key."""

from typing import Final
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from sparelane.runtime.database import Database, Tx
from sparelane_sandbox.authenticate import page
from sparelane_sandbox.behaviours import token_name
from sparelane_sandbox.gocardless import mandates

_ASK: Final = """<form method="post">
<label>Sandbox token <input name="token" value="ok" required></label> <button>Authorise</button>
</form>"""
# A browser holds the redirect after a form to this too.
_ANYWHERE: Final = "*"
_TOKEN_LENGTH_MAX: Final = 200


async def serve(database: Database, request: Request) -> Response:
    flow_id = request.path_params["id"]
    token = parse_qs((await request.body()).decode(errors="replace")).get("token", [""])[0]

    async def visit(tx: Tx) -> Response:
        if not (found := flow_id.isalnum() and await mandates.open_flow(flow_id, tx)):
            return page("<p>Nothing is waiting to be authorised here.</p>", 404)
        if request.method != "POST":
            return page(_ASK, form_action=_ANYWHERE)
        is_sound = token.isprintable() and len(token) <= _TOKEN_LENGTH_MAX
        if not is_sound or token_name(token) == "invalid_token":
            return page(f"<p>That is not one of the sandbox's tokens.</p>{_ASK}", 422, _ANYWHERE)
        flow, billing_request = found
        await mandates.fulfil(tx, billing_request, token)
        if flow.redirect_uri:
            return RedirectResponse(flow.redirect_uri, 303)
        return page("<p>The mandate is set up. You can close this page.</p>")

    return await database.transact(visit)
