"""What every page of a deployment shares: its address, its cookies and its headers."""

import hmac
from typing import Final
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from sparelane.runtime.auth import KEY_PREFIX
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment
from sparelane_gateway.web.oidc import IdentityProvider, OidcSettings

HEADERS: Final = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self';"
        " frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    # A payer's link is a credential.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}


class SiteSettings(Environment):
    public_url: str


class Site:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.url = SiteSettings().public_url.rstrip("/")
        self._secure = self.url.startswith("https:")
        # With the first, no other host of the same domain can plant a cookie.
        self._prefix = "__Host-sparelane_" if self._secure else "sparelane_"
        oidc, callback = OidcSettings(), f"{self.url}/sign-in/callback"
        self.identity_provider = IdentityProvider(oidc, callback) if oidc.oidc_issuer else None

    def cookie(self, request: Request, name: str) -> str:
        return unquote(request.cookies.get(self._prefix + name, ""))

    def set_cookie(self, response: Response, name: str, value: str) -> None:
        """It lasts until the browser closes. An empty value removes it."""
        response.set_cookie(
            self._prefix + name,
            quote(value, safe=""),
            max_age=None if value else 0,
            secure=self._secure,
            httponly=True,
            samesite="lax",
        )

    def session_key(self, cookie: str) -> str:
        """What a session calls the services with. No browser has it, so a cookie is no API key."""
        secret = self.service.secret("sessions")
        return KEY_PREFIX + hmac.digest(secret, cookie.encode(), "sha256").hex()
