"""Routes to pages. Each request is signed in, checked for forgery, and answered even on a fault."""

import hmac
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from typing import Final, NamedTuple, TypeVar
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from sparelane.core.v1.core_pb2 import Role
from sparelane.refusal import Refusal
from sparelane.runtime.auth import key_digest
from sparelane.runtime.rpc import refusal_for
from sparelane_gateway import sessions
from sparelane_gateway.bodies import discard_body
from sparelane_gateway.problems import HttpRefusal, problem_of
from sparelane_gateway.web.forms import Form, serve_form
from sparelane_gateway.web.site import HEADERS, Site
from sparelane_gateway.web.visit import Visit

Handler = Callable[[Visit], Awaitable[Response]]
H = TypeVar("H", bound=Handler)
F = TypeVar("F", bound=Callable[[Visit], Awaitable[Form]])

FORM_BYTES_MAX: Final = 2**20
_FIELDS_MAX: Final = 300
_STALE: Final = (
    "This form was opened before you last signed in or out, or in a browser that refuses cookies."
    " Nothing was changed. Go back, reload the page and try again."
)


class _Page(NamedTuple):
    path: str
    methods: list[str]
    handle: Handler
    bytes_max: int = FORM_BYTES_MAX


class Section:
    """Pages under one path. With `roles`, only for people of those who have signed in.

    `enter` runs before each page. It sets `visit.values["layout"]` and what that needs.
    """

    def __init__(
        self,
        prefix: str,
        *,
        roles: Collection[Role] = (),
        enter: Callable[[Visit], Awaitable[None]] | None = None,
    ) -> None:
        self.prefix = prefix
        self._roles = roles
        self._enter = enter
        self._pages: list[_Page] = []

    def get(self, path: str) -> Callable[[H], H]:
        def add(handle: H) -> H:
            self._pages.append(_Page(path, ["GET"], handle))
            return handle

        return add

    def post(
        self, path: str, *, again: Handler | None = None, bytes_max: int = FORM_BYTES_MAX
    ) -> Callable[[H], H]:
        """After a Refusal, the page `again` is shown with it, and with what was typed."""

        def add(handle: H) -> H:
            self._pages.append(_Page(path, ["POST"], partial(_or_again, handle, again), bytes_max))
            return handle

        return add

    def form(self, path: str) -> Callable[[F], F]:
        """A page that is one form, which makes one call."""

        def add(describe: F) -> F:
            self._pages.append(_Page(path, ["GET", "POST"], partial(serve_form, describe)))
            return describe

        return add

    def refuse_the_rest(self) -> None:
        """Any other address under the prefix gets a page, and not the API's JSON."""
        self.get("/{rest:path}")(_missing)

    def routes(self, site: Site) -> Iterator[Route]:
        for page in self._pages:
            serve = partial(self._serve, site, page)
            yield Route(self.prefix + page.path, serve, methods=page.methods)

    async def _serve(self, site: Site, page: _Page, request: Request) -> Response:
        visit = Visit(site, request)
        try:
            response = await self._answer(visit, page)
        except HTTPException as error:
            response = show_error(visit, error.status_code, error.detail)
        except Exception as error:
            problem = problem_of(refusal_for(error))
            response = show_error(visit, problem["status"], problem["detail"])
        finally:
            await visit.form.close()
        return finish(visit, response)

    async def _answer(self, visit: Visit, page: _Page) -> Response:
        if self._roles:
            await recognise(visit)
            if not visit.caller:
                url = visit.request.url
                wanted = "" if visit.posted else url.path + (url.query and f"?{url.query}")
                return visit.redirect("/sign-in" + (wanted and f"?{urlencode({'next': wanted})}"))
            if visit.caller.role not in self._roles:
                raise HttpRefusal(403, "PERMISSION_DENIED", "This page is for operators.")
        if self._enter:
            await self._enter(visit)
        if visit.posted:
            await _read_form(visit, page.bytes_max)
        return await page.handle(visit)


async def recognise(visit: Visit) -> None:
    """Sets `visit.caller`, if the session and the key behind it both still stand."""
    if not (cookie := visit.cookie("session")):
        return
    service, key = visit.site.service, visit.site.session_key(cookie)
    # Asked each time, so that signing out holds on every replica at once.
    if await service.database.transact(lambda tx: sessions.key_id_of(tx, key_digest(key))):
        try:
            visit.caller, visit.key = await service.authenticator.admit(key, Role.values()), key
        except Refusal as refusal:
            if refusal.status != "UNAUTHENTICATED":
                raise


def show_error(visit: Visit, status: int, detail: str) -> Response:
    visit.refusal = None
    return visit.render("error.html", status=status, code=status, detail=detail)


def finish(visit: Visit, response: Response) -> Response:
    response.headers.update(HEADERS)
    for name, value in visit.cookies.items():
        visit.site.set_cookie(response, name, value)
    return response


async def _missing(visit: Visit) -> Response:
    if not visit.path["rest"]:
        return visit.redirect(visit.request.url.path.removesuffix("/"))
    raise HttpRefusal(404, "NOT_FOUND", "There is no such page.")


async def _read_form(visit: Visit, bytes_max: int) -> None:
    request = visit.request
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise HttpRefusal(403, "CROSS_SITE", "This form was sent from another site.")
    # A browser always gives the length, and the server lets no body pass it.
    if not (length := request.headers.get("content-length", "")).isdecimal():
        raise HttpRefusal(411, "LENGTH_REQUIRED", "A form must say how long it is.")
    if int(length) > bytes_max:
        # A browser shows no answer until it has sent everything.
        await discard_body(request)
        detail = f"This form takes up to {bytes_max // 2**20} MB. Nothing was changed."
        raise HttpRefusal(413, "BODY_TOO_LARGE", detail)
    try:
        visit.form = await request.form(
            max_files=1, max_fields=_FIELDS_MAX, max_part_size=bytes_max
        )
    except ClientDisconnect:
        raise HttpRefusal(400, "BODY_CUT_SHORT", "The form did not all arrive.") from None
    is_ours = hmac.compare_digest(visit.field("csrf").encode(), visit.csrf.encode())
    if not (is_ours and visit.field("once")):
        raise HttpRefusal(403, "STALE_FORM", _STALE)


async def _or_again(handle: Handler, again: Handler | None, visit: Visit) -> Response:
    try:
        return await handle(visit)
    except Refusal as refusal:
        if not again:
            raise
        visit.refusal = refusal
        return await again(visit)
