"""A GoCardless profile."""

from typing import Final, Literal, Self

from pydantic import AwareDatetime, HttpUrl, model_validator

from sparelane.provider.profiles import Profile, Secret

_LIVE_HOST: Final = "api.gocardless.com"
_SANDBOX_HOST: Final = "api-sandbox.gocardless.com"


class Options(Profile):
    access_token: Secret
    webhook_secret: Secret
    # Also accepted, while the secret is being changed.
    previous_webhook_secret: Secret | None = None
    # In place of the host that the token belongs to.
    url: HttpUrl | None = None
    # `merchant`: the account is that merchant's own, and GoCardless pays it.
    settles_to: Literal["provider_balance", "merchant"] = "provider_balance"
    # For an account with a history: earlier payouts are not read.
    payouts_from: AwareDatetime | None = None

    @model_validator(mode="after")
    def _pays_one_merchant(self) -> Self:
        if self.settles_to == "merchant" and len(self.merchants) != 1:
            raise ValueError('settles_to "merchant" needs exactly one id in `merchants`')
        return self

    @property
    def base_url(self) -> HttpUrl:
        is_test = self.access_token.get_secret_value().startswith("sandbox_")
        return self.url or HttpUrl(f"https://{_SANDBOX_HOST if is_test else _LIVE_HOST}")

    @property
    def is_live(self) -> bool:
        host = (self.base_url.host or "").rstrip(".")
        return host == _LIVE_HOST or self.access_token.get_secret_value().startswith("live_")
