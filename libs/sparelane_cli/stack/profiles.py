"""A stack's provider profiles. Whichever adapter one names, the sandbox is at the other end."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Final

from sparelane_cli.errors import Failure
from sparelane_cli.stack.files import write_private

Profiles = dict[str, dict[str, Any]]

_USED_FILE: Final = "providers"


def sandbox_profile(url: str) -> dict[str, Any]:
    return {
        "provider": "sandbox",
        "url": url,
        "api_key": "env:SPARELANE_PROVIDER_KEY",
        "webhook_secret": "env:SPARELANE_WEBHOOK_SECRET",
        "fees": {
            "card": {"fixed_cents": 20, "basis_points": 150},
            **{rail: {"basis_points": 100, "max_cents": 350} for rail in ("becs", "payto")},
        },
    }


def stripe_profile(url: str) -> dict[str, Any]:
    return {
        "provider": "stripe",
        "url": f"{url}/stripe",
        "api_key": "env:SPARELANE_STRIPE_KEY",
        "webhook_secrets": ["env:SPARELANE_WEBHOOK_SECRET", "env:SPARELANE_STRIPE_CONNECT_SECRET"],
        "return_url": f"{url}/authenticate/done",
        # The sandbox has no limit unless one is set.
        "calls_per_second": 50_000,
    }


def gocardless_profile(url: str) -> dict[str, Any]:
    return {
        "provider": "gocardless",
        "url": url,
        "access_token": "env:SPARELANE_PROVIDER_KEY",
        "webhook_secret": "env:SPARELANE_WEBHOOK_SECRET",
        "calls_per_second": 50_000,
    }


# For each `--provider`: the profile of that name, given the sandbox's URL.
PROFILES: Final[Mapping[str, Callable[[str], dict[str, Any]]]] = {
    "sandbox": sandbox_profile,
    "stripe": stripe_profile,
    "gocardless": gocardless_profile,
}

# Every stack has it, last, so that it serves only those who name it. No bank has these numbers.
BANK_PROFILE: Final = {
    "provider": "aba",
    "sandbox": True,
    "bank": "XXX",
    "bsb": "000-000",
    "account_number": "00000000",
    "account_name": "Sparelane sandbox",
    "credit_user_id": "000000",
    "debit_user_id": "000000",
}


def choose_providers(data: Path, provider: str) -> list[str]:
    """The one asked for, then the plain sandbox for what that cannot do.

    Those that `data` was started with before come last: they still have payments to finish.
    """
    path = data / _USED_FILE
    earlier = path.read_text().split() if path.exists() else []
    names = list(dict.fromkeys([provider, "sandbox", *earlier]))
    if unknown := [name for name in names if name not in PROFILES]:
        raise Failure(f"The provider {unknown[0]!r} is not one of {', '.join(PROFILES)}.")
    write_private(path, "\n".join(names).encode())
    return names


def make_profiles(providers: Iterable[str], sandbox_url: str, options: Profiles) -> Profiles:
    """`options` are laid over the profile of their name, or else make a further sandbox one."""
    usual = {name: PROFILES[name](sandbox_url) for name in providers} | {"bank": BANK_PROFILE}
    return usual | {
        name: (usual.get(name) or sandbox_profile(sandbox_url)) | given
        for name, given in options.items()
    }
