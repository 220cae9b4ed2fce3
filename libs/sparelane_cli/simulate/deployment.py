"""The simulated deployment's services, keys and settings. None of it guards anything real."""

import json
from typing import Final

from sparelane.runtime.settings import Settings
from sparelane_cli.stack.keys import Keys
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.profiles import PROFILES

# The notifier moves no money, and nothing waits for it.
SIMULATED: Final[tuple[str, ...]] = tuple(name for name in SERVICES if name != "notifier")
PEERS: Final = {name: name for name in SIMULATED}
SANDBOX_URL: Final = "http://sandbox"
KEYS: Final = Keys(
    operator="operator".ljust(32, "0"),
    service="service",
    encryption="encryption",
    provider="provider".ljust(32, "0"),
    webhook="whsec_c2ltdWxhdGVk",
    postgres="",
    nats="",
)


def settings_of(name: str, database_url: str) -> Settings:
    unused = {"nats_url": "nats://127.0.0.1", "listen": "127.0.0.1:0"}
    given = {"database_url": database_url, "peers": PEERS, "sandbox": True}
    return Settings.model_validate(unused | given | KEYS.settings(name))


def environment(provider: str) -> dict[str, str]:
    profiles = {name: PROFILES[name](SANDBOX_URL) for name in (provider, "sandbox")}
    return {
        "SPARELANE_PUBLIC_URL": "http://gateway",
        "SPARELANE_PROVIDER_URL": SANDBOX_URL,
        "SPARELANE_PROVIDER_KEY": KEYS.provider,
        "SPARELANE_WEBHOOK_SECRET": KEYS.webhook,
        "SPARELANE_STRIPE_KEY": f"sk_test_{KEYS.provider}",
        "SPARELANE_STRIPE_CONNECT_SECRET": f"{KEYS.webhook}_connect",
        "SPARELANE_PROVIDERS": json.dumps(profiles),
    }
