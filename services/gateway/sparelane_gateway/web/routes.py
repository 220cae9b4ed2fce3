"""Every page that the gateway serves."""

from typing import Final

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from sparelane_gateway.web import console, payer, sign_in
from sparelane_gateway.web.dashboard.sections import SECTIONS as DASHBOARD
from sparelane_gateway.web.site import Site
from sparelane_gateway.web.templating import ICON, STYLE, STYLE_PATH

SECTIONS: Final = (
    sign_in.pages,
    payer.pages,
    payer.approval_pages,
    console.pages,
    console.sandbox_pages,
    *DASHBOARD,
)


def add_pages(app: Starlette, site: Site) -> None:
    routes = (route for section in SECTIONS for route in section.routes(site))
    # /bills/upload must be tried before /bills/{id}, and both before /{rest:path}.
    app.router.routes += sorted(routes, key=lambda r: (":path}" in r.path, r.path.count("{")))
    app.add_route("/static/{version}.css", _style)
    app.add_route("/static/icon.svg", _icon)


async def _icon(request: Request) -> Response:
    return Response(ICON, headers={"Cache-Control": "max-age=86400"}, media_type="image/svg+xml")


async def _style(request: Request) -> Response:
    """In a rollout another release's page may ask. It gets this one's, and does not keep it."""
    keep = "max-age=31536000, immutable" if request.url.path == STYLE_PATH else "no-store"
    return Response(STYLE, headers={"Cache-Control": keep}, media_type="text/css")
