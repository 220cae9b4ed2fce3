"""Asks the deployment's OpenID Connect provider who a visitor is."""

from functools import cached_property
from typing import Any, Final

import msgspec
from pydantic import SecretStr
from yarl import URL

from sparelane.refusal import Refusal
from sparelane.runtime.faults import log
from sparelane.runtime.settings import Environment, Misconfigured

_TIMEOUT_SECONDS: Final = 10


class OidcSettings(Environment):
    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: SecretStr = SecretStr("")


class Begun(msgspec.Struct):
    """What the visitor's browser keeps while it is at the provider."""

    state: str
    nonce: str
    code_verifier: str
    next: str = ""


class IdentityProvider:
    """The code flow, with PKCE."""

    def __init__(self, settings: OidcSettings, redirect_uri: str) -> None:
        if not (settings.oidc_client_id and settings.oidc_client_secret.get_secret_value()):
            raise Misconfigured(
                "SPARELANE_OIDC_ISSUER needs SPARELANE_OIDC_CLIENT_ID and"
                " SPARELANE_OIDC_CLIENT_SECRET."
            )
        issuer = URL(settings.oidc_issuer)
        if issuer.scheme != "https" and issuer.host not in ("127.0.0.1", "localhost", "::1"):
            raise Misconfigured("SPARELANE_OIDC_ISSUER must be an https URL.")
        self._settings = settings
        self._redirect_uri = redirect_uri

    @cached_property
    def _client(self) -> Any:
        from authlib.integrations.starlette_client import OAuth

        settings = self._settings
        return OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret.get_secret_value(),
            server_metadata_url=(
                f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration"
            ),
            client_kwargs={
                "scope": "openid email",
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_SECONDS,
            },
        )

    async def begin(self) -> tuple[str, Begun]:
        """Where to send the visitor."""
        try:
            begun = await self._client.create_authorization_url(self._redirect_uri)
        except Exception as error:
            raise _failed(error) from None
        return begun["url"], msgspec.convert(begun, Begun)

    async def verified_email(self, begun: Begun, code: str) -> str:
        client = self._client
        try:
            token = await client.fetch_access_token(
                self._redirect_uri, code=code, code_verifier=begun.code_verifier
            )
            # Checks the signature, issuer, audience, expiry and nonce.
            claims = await client.parse_id_token(token, begun.nonce)
            # Some providers keep their tokens short, and say the rest only when asked.
            if "email" not in claims or "email_verified" not in claims:
                subject, claims = claims["sub"], await client.userinfo(token=token)
                if claims["sub"] != subject:
                    raise ValueError("the user info is not about the token's subject")
        except Exception as error:
            raise _failed(error) from None
        if claims.get("email_verified") is not True or not isinstance(claims.get("email"), str):
            detail = "Your identity provider has not verified your email address."
            raise Refusal("PERMISSION_DENIED", "EMAIL_NOT_VERIFIED", detail)
        return str(claims["email"])


def _failed(error: Exception) -> Refusal:
    log.warning("signing in by OpenID Connect failed: %r", error)
    detail = "The identity provider did not confirm who you are. Try again."
    return Refusal("UNAUTHENTICATED", "SIGN_IN_FAILED", detail)
