"""Provider profiles: the accounts that a deployment has, and which of them serves whom."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, StringConstraints

from sparelane.provider.adapter import Adapter, Charging, PayingOut
from sparelane.refusal import Refusal
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment

# Each module has `Options`, a subclass of Profile, and `connect(name, options, service)`. Only
# those in use are imported, as a provider's SDK is slow to load.
_MODULES: Final = {
    "aba": "sparelane.provider.aba.adapter",
    "gocardless": "sparelane.provider.gocardless",
    "sandbox": "sparelane.provider.sandbox",
    "stripe": "sparelane.provider.stripe",
}
Use = Literal["card", "becs", "payto", "payout"]


def _read_secret(place: object) -> str:
    source, _, name = str(place).partition(":")
    try:
        if source == "env":
            return os.environ[name]
        if source == "file":
            return Path(name).read_text().strip()
    except (KeyError, OSError):
        raise ValueError(f"{place} cannot be read") from None
    raise ValueError("a secret is given as env:VARIABLE or file:PATH")


Secret = Annotated[SecretStr, BeforeValidator(_read_secret), Field(min_length=1)]


class Profile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    provider: str
    # If any are given, it serves no others.
    merchants: frozenset[str] = frozenset()
    uses: frozenset[Use] = frozenset()
    # In place of the provider's usual limit.
    calls_per_second: float | None = Field(default=None, gt=0, allow_inf_nan=False)


class ProviderSettings(Environment):
    # A name is part of a webhook's path.
    providers: dict[Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]{1,40}$")], dict[str, Any]]


class Providers:
    def __init__(self, profiles: Mapping[str, tuple[Profile, Adapter]]) -> None:
        self._profiles = profiles
        self.by_name = {name: adapter for name, (_, adapter) in profiles.items()}

    def choose(self, merchant_id: str, use: str, wanted: str = "") -> Adapter | Refusal:
        """The one that is named, or else the merchant's own first, or else the first shared one."""
        serving = [
            (not profile.merchants, place, adapter)
            for place, (profile, adapter) in enumerate(self._profiles.values())
            if wanted in ("", adapter.name)
            and merchant_id in (profile.merchants or [merchant_id])
            and use in (profile.uses or [use])
            and _can(adapter, use)
        ]
        if serving:
            return min(serving)[-1]
        which = f"{wanted[:40]!r} is not a provider that serves" if wanted else "none serves"
        return Refusal("INVALID_ARGUMENT", "NO_PROVIDER", f"provider: {which} you for {use}.")


def _can(adapter: Adapter, use: str) -> bool:
    if use == "payout":
        return isinstance(adapter, PayingOut)
    return isinstance(adapter, Charging) and use in adapter.cut_offs


def connect_providers(service: Service) -> Providers:
    profiles = {}
    for name, given in ProviderSettings().providers.items():
        if given.get("provider") not in _MODULES:
            raise SystemExit(f"Profile {name}: `provider` must be one of {', '.join(_MODULES)}.")
        module = import_module(_MODULES[given["provider"]])
        profile: Profile = module.Options.model_validate(given)
        adapter: Adapter = module.connect(name, profile, service)
        if adapter.is_live and service.settings.sandbox:
            raise SystemExit(f"Profile {name} can move real money, and SPARELANE_SANDBOX is set.")
        adapter.calls_per_second = profile.calls_per_second or adapter.calls_per_second
        service.on_stop.append(adapter.close)
        profiles[name] = profile, adapter
    return Providers(profiles)
