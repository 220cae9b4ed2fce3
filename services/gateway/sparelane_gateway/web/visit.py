"""One request for a page, and the API as its visitor may call it."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import count
from typing import Any, Final
from urllib.parse import quote, urlencode

from google.protobuf.message import Message
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from sparelane.calendar import SYDNEY
from sparelane.core.v1.core_pb2 import MERCHANT, OPERATOR, Scope
from sparelane.messages import M
from sparelane.refusal import Refusal, not_found
from sparelane.runtime import contracts
from sparelane.runtime.auth import Caller
from sparelane.runtime.client import TIMEOUT_SECONDS
from sparelane_gateway.csv_route import CsvRoute
from sparelane_gateway.problems import problem_of
from sparelane_gateway.web.site import Site
from sparelane_gateway.web.templating import TEMPLATES

PAGE_ROWS: Final = 25
_find: Final[Callable[..., contracts.Rpc]] = cache(contracts.find)


class Visit:
    def __init__(self, site: Site, request: Request) -> None:
        self.site = site
        self.request = request
        self.path: dict[str, str] = request.path_params
        self.query = request.query_params
        self.form = FormData()
        self.posted = request.method == "POST"
        # Who is signed in, and the key that stands for them. With none, calls are the gateway's.
        self.caller: Caller | None = None
        self.key: str | None = None
        # Put into every request that has the field.
        self.merchant_id = ""
        self.zone = SYDNEY
        # For every template. An error is shown in `layout`.
        self.values: dict[str, Any] = {"layout": "card.html"}
        # To be set by the answer. An empty value removes one.
        self.cookies: dict[str, str] = {}
        # Why the form that was sent is being shown again.
        self.refusal: Refusal | None = None
        self._once = secrets.token_urlsafe(16)
        self._writes = count()

    @property
    def is_operator(self) -> bool:
        return self.caller is not None and self.caller.role == OPERATOR

    def may(self, scope: str) -> bool:
        """Only chooses what to offer. The service that gets a call decides on it."""
        return self.caller is not None and Scope.Value(scope) in self.caller.scopes

    def require(self, scope: str, roles: Collection[int] = (MERCHANT, OPERATOR)) -> None:
        """So that nobody fills in a form which is bound to be refused."""
        if not (self.caller and self.caller.role in roles and self.may(scope)):
            raise Refusal(
                "PERMISSION_DENIED", "PERMISSION_DENIED", "Your role does not allow this."
            )

    def cookie(self, name: str) -> str:
        return self.cookies.get(name, self.site.cookie(self.request, name))

    def field(self, name: str) -> str:
        """What was typed into a field of the form, without outer spaces."""
        value = self.form.get(name, "")
        return value.strip().replace("\r\n", "\n") if isinstance(value, str) else ""

    @property
    def csrf(self) -> str:
        """Proves that a form came from a page which this browser was sent, in this session."""
        if not self.cookie("browser"):
            self.cookies["browser"] = secrets.token_urlsafe(32)
        return _digest(self.cookie("browser"), self.cookie("session"))

    @property
    def once(self) -> str:
        """Names a form as it was shown. One whose outcome is unknown keeps its name."""
        unknown = self.refusal and self.refusal.status in ("UNAVAILABLE", "INTERNAL")
        return self.field("once") if unknown else self._once

    def continue_form(self) -> None:
        """The next page is another step of the form that was sent, and can act only as that."""
        self._once = self.field("once")

    async def call(
        self,
        request: Message,
        response: type[M],
        *,
        to: str | None = None,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> M:
        """Raises Refusal. A form that is sent twice makes its writes under the same keys."""
        asked: Any = request
        rpc = _find(type(request), to)
        if self.merchant_id and hasattr(asked, "merchant_id"):
            asked.merchant_id = self.merchant_id
        if rpc.is_write:
            if not self.posted:
                raise RuntimeError(f"{rpc.path} writes, so only a form may call it")
            place = self.request.url.path, self.field("once"), str(next(self._writes))
            asked.idempotency_key = f"page-{_digest(*place)}"
        return await self.site.service.client.call(
            request,
            response,
            to=to,
            key=self.key,
            timeout_seconds=timeout_seconds,
            # A page says at once that a service is down. A form waits out a restart.
            wait_for_ready=self.posted and not self.refusal,
        )

    async def part(self, request: Message, response: type[M], *, to: str | None = None) -> M | None:
        """For what a page can do without. None if its service is down: show `ui.failed`."""
        try:
            return await self.call(request, response, to=to)
        except Refusal as refusal:
            if refusal.status != "UNAVAILABLE":
                raise
            return None

    async def page(self, request: Any, response: type[M], *, to: str | None = None) -> M:
        """The page of a list that the address names, for `ui.table`."""
        request.limit, request.cursor = PAGE_ROWS, self.query.get("cursor", "")
        return await self.call(request, response, to=to)

    async def download(self, request: type[Message], name: str) -> Response:
        """A report as the API's CSV, for the fields that the path gives."""
        assert self.key
        fields = "".join(f"/{{{field}}}" for field in self.path)
        route = CsvRoute(self.site.service, _find(request), fields)
        response = await route.respond(self.request, self.key)
        response.headers["Content-Disposition"] = f'attachment; filename="{quote(name)}"'
        return response

    def choice(self, name: str, enum: Any) -> Any:
        """The value of `enum` that the query names, or None."""
        wanted = self.query.get(name, "")
        return enum.Value(wanted) if wanted in enum.DESCRIPTOR.values_by_name else None

    def verb(self, moves: Mapping[str, tuple[Any, str]]) -> tuple[str, Any, str]:
        """The path's `verb` as a button says it, and what `moves` has for it."""
        if (verb := self.path["verb"]) not in moves:
            raise not_found("page", verb[:200])
        return verb.title(), *moves[verb]

    def url_with(self, **changes: str | None) -> str:
        """This page, from its start unless a `cursor` is given."""
        query = {**self.query, "cursor": None, **changes}
        kept = urlencode({name: value for name, value in query.items() if value})
        return self.request.url.path + (kept and f"?{kept}")

    def render(self, template: str, /, *, status: int = 200, **values: object) -> Response:
        if flash := self.cookie("flash"):
            self.cookies["flash"] = ""
        given = self.values | {"visit": self, "flash": flash} | values
        if self.refusal:
            status = problem_of(self.refusal)["status"]
        return HTMLResponse(TEMPLATES.get_template(template).render(given), status)

    def redirect(self, path: str, flash: str = "") -> Response:
        """To a page of this site, which then says `flash`. Reloading that sends no form again."""
        if flash:
            self.cookies["flash"] = flash
        return RedirectResponse(path, 303)

    def leave(self, url: str, whither: str) -> Response:
        """To another site after a form. The security policy lets no form redirect there."""
        if not url.startswith(("https://", "http://")):
            raise RuntimeError("only a web address can be left for")
        return self.render("leave.html", url=url, whither=whither)


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
