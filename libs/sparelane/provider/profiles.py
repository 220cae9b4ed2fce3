"""Provider profiles: the accounts that a deployment has, and which of them serves whom."""

import json
import os
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Final, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError

from sparelane.money import share
from sparelane.provider.adapter import Adapter, Charging, PayingOut
from sparelane.provider.payment import SettlesTo
from sparelane.refusal import Refusal
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment, Misconfigured

# Each module has `Options`, a subclass of Profile, and `connect(name, options, service)`. Only
# those in use are imported, as a provider's SDK is slow to load.
_MODULES: Final = {
    "aba": "sparelane.provider.aba.adapter",
    "gocardless": "sparelane.provider.gocardless",
    "sandbox": "sparelane.provider.sandbox",
    "stripe": "sparelane.provider.stripe",
}
Use = Literal["card", "becs", "payto", "payout"]

# A name is part of a webhook's path.
_NAME: Final = re.compile(r"[a-z0-9-]{1,40}")
_SECRET_LENGTH_MAX: Final = 4096


def _read_secret(place: object) -> str:
    """No message repeats `place`: someone may have put the secret itself there."""
    source, _, name = str(place).partition(":")
    try:
        if source == "env":
            secret = os.environ[name]
        elif source == "file":
            with Path(name).open() as file:
                secret = file.read(_SECRET_LENGTH_MAX + 1)
        else:
            raise ValueError("a secret is given as env:VARIABLE or file:PATH")
    except KeyError:
        raise ValueError("the variable that it names is not set") from None
    except (OSError, UnicodeError):
        raise ValueError("the file that it names cannot be read as text") from None
    if (
        len(secret) > _SECRET_LENGTH_MAX
        or not (secret := secret.strip()).isprintable()
        or not secret
    ):
        raise ValueError(f"a secret is one line of 1 to {_SECRET_LENGTH_MAX} characters")
    return secret


Secret = Annotated[SecretStr, BeforeValidator(_read_secret), Field(min_length=1)]


class Rate(BaseModel):
    """What the provider has agreed to take for a charge."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    fixed_cents: int = Field(default=0, ge=0)
    basis_points: int = Field(default=0, ge=0, le=10_000)
    max_cents: int | None = Field(default=None, ge=0)

    def fee_cents(self, amount_cents: int) -> int:
        cap = amount_cents if self.max_cents is None else min(amount_cents, self.max_cents)
        return min(self.fixed_cents + share(amount_cents, self.basis_points), cap)


class Profile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    provider: str
    # If any are given, it serves no others.
    merchants: frozenset[str] = frozenset()
    uses: frozenset[Use] = frozenset()
    # It still serves the methods and accounts that it has, and takes no new ones.
    retired: bool = False
    # By rail. Any other fee in its report opens a case.
    fees: dict[Literal["card", "becs", "payto"], Rate] = {}
    # In place of the provider's usual limit.
    calls_per_second: float | None = Field(default=None, gt=0, allow_inf_nan=False)


class ProviderSettings(Environment):
    providers: str


class Account(NamedTuple):
    profile: Profile
    adapter: Adapter

    def does(self, use: str) -> bool:
        if use not in (self.profile.uses or [use]):
            return False
        if use == "payout":
            return isinstance(self.adapter, PayingOut)
        return isinstance(self.adapter, Charging) and use in self.adapter.cut_offs


class Providers:
    def __init__(self, profiles: Mapping[str, tuple[Profile, Adapter]]) -> None:
        self._accounts = sorted(
            map(Account._make, profiles.values()), key=lambda each: not each.profile.merchants
        )
        self.by_name = {name: adapter for name, (_, adapter) in profiles.items()}
        # Those that have been removed. Payments are still queued for them.
        self.missing: dict[str, SettlesTo] = {}

    def serving(self, merchant_id: str | None) -> list[Account]:
        """The merchant's own and then the shared ones, each in the order given. None is anyone."""
        return [
            each
            for each in self._accounts
            if merchant_id is None or merchant_id in (each.profile.merchants or [merchant_id])
        ]

    def choose(
        self, merchant_id: str, use: str, wanted: str = "", *, role: type = Adapter
    ) -> Adapter | Refusal:
        """The one that is named, or else the first that serves."""
        for account in self.serving(merchant_id):
            profile, adapter = account
            is_open = wanted in ("", adapter.name) and not profile.retired
            if is_open and account.does(use) and isinstance(adapter, role):
                return account.adapter
        which = f"{wanted[:40]!r} is not a provider that serves" if wanted else "none serves"
        purpose = use if role is Adapter else f"a set-up of {use}"
        return Refusal("INVALID_ARGUMENT", "NO_PROVIDER", f"provider: {which} you for {purpose}.")

    def settles_to(self, name: str) -> SettlesTo:
        return self.by_name[name].settles_to if name in self.by_name else self.missing[name]


def _fault(detail: str) -> Misconfigured:
    return Misconfigured(f"SPARELANE_PROVIDERS: {detail}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise _fault("a profile, or an option of one, is given twice.")
    return found


def read_profiles() -> dict[str, dict[str, Any]]:
    """Each one's options as they are given, by name."""
    try:
        given = json.loads(ProviderSettings().providers, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise _fault(f"it is not JSON ({error.msg}, at character {error.pos + 1}).") from None
    if not (given and isinstance(given, dict)):
        raise _fault('it needs one profile or more, as {"NAME": {"provider": …}}.')
    for place, (name, options) in enumerate(given.items(), 1):
        if not _NAME.fullmatch(name):
            raise _fault(f"the name of profile {place} must be 1 to 40 of a-z, 0-9 and -.")
        if not isinstance(options, dict) or options.get("provider") not in list(_MODULES):
            raise _fault(f"profile {name} needs a `provider`: one of {', '.join(_MODULES)}.")
    return given


def connect_profile(name: str, given: Mapping[str, Any], service: Service) -> Account:
    module = import_module(_MODULES[given["provider"]])
    try:
        profile: Profile = module.Options.model_validate(given)
    except ValidationError as error:
        raise _fault(f"profile {name}: {'; '.join(map(_explain, error.errors()))}.") from None
    account = Account(profile, module.connect(name, profile, service))
    adapter = account.adapter
    adapter.calls_per_second = profile.calls_per_second or adapter.calls_per_second
    if beyond := sorted(use for use in profile.uses if not account.does(use)):
        raise _fault(f"profile {name}: uses: it cannot do {', '.join(beyond)}.")
    return account


def _explain(problem: Any) -> str:
    message = problem["msg"].removeprefix("Value error, ").removesuffix(".")
    return ": ".join([*map(str, problem["loc"][:1]), message])


def connect_providers(service: Service) -> Providers:
    accounts = {}
    for name, given in read_profiles().items():
        profile, adapter = accounts[name] = connect_profile(name, given, service)
        if adapter.is_live and service.settings.sandbox:
            raise _fault(f"profile {name} can move real money, and SPARELANE_SANDBOX is set.")
        if profile.provider == "sandbox" and not service.settings.sandbox:
            raise _fault(f"profile {name} only pretends to move money. It needs SPARELANE_SANDBOX.")
        service.on_stop.append(adapter.close)
    if len({adapter.is_live for _, adapter in accounts.values()}) > 1:
        tests = ", ".join(name for name, (_, adapter) in accounts.items() if not adapter.is_live)
        raise _fault(f"test money would be paid out as real. Remove {tests}, or the live profiles.")
    return Providers(accounts)
