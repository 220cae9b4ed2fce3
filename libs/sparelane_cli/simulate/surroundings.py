"""All that the simulator puts in place of the real world, in one list."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Final
from unittest.mock import patch

from cachetools import TTLCache

from sparelane.provider.rate import RateLimit
from sparelane.runtime.settings import Settings
from sparelane_cli.simulate.calls import Calls
from sparelane_cli.simulate.cluster import Cluster
from sparelane_cli.simulate.wire import Session, Wire
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.profiles import PROFILES

# The notifier moves no money, and nothing waits for it.
SIMULATED: Final = tuple(name for name in SERVICES if name != "notifier")
PEERS: Final = {name: name for name in SIMULATED}
SANDBOX_URL: Final = "http://sandbox"
OPERATOR_KEY: Final = "operator".ljust(32, "0")
_PROVIDER_KEY: Final = "provider".ljust(32, "0")
_WEBHOOK_SECRET: Final = "whsec_c2ltdWxhdGVk"


def settings_of(name: str, database_url: str) -> Settings:
    return Settings.model_validate(
        {
            "database_url": database_url,
            "nats_url": "nats://127.0.0.1",
            "listen": "127.0.0.1:0",
            "peers": PEERS,
            "operator_key": OPERATOR_KEY,
            "service_key": "service".ljust(32, "0"),
            "encryption_key": "encryption".ljust(32, "0"),
            "sandbox": True,
        }
    )


def _environment(provider: str) -> dict[str, str]:
    profiles = {name: PROFILES[name](SANDBOX_URL) for name in (provider, "sandbox")}
    return {
        "SPARELANE_PUBLIC_URL": "http://gateway",
        "SPARELANE_PROVIDER_URL": SANDBOX_URL,
        "SPARELANE_PROVIDER_KEY": _PROVIDER_KEY,
        "SPARELANE_WEBHOOK_SECRET": _WEBHOOK_SECRET,
        "SPARELANE_STRIPE_KEY": f"sk_test_{_PROVIDER_KEY}",
        "SPARELANE_STRIPE_CONNECT_SECRET": f"{_WEBHOOK_SECRET}_connect",
        "SPARELANE_PROVIDERS": json.dumps(profiles),
    }


@contextmanager
def surround(cluster: Cluster, wire: Wire, provider: str) -> Iterator[None]:
    """Nothing else of the product is replaced, and it has no switch for being simulated."""
    fate, elapsed = cluster.fate, cluster.scheduler.time
    entropy = fate.stream("entropy")
    stand_ins = {
        "secrets.randbits": entropy.getrandbits,
        "secrets.token_bytes": entropy.randbytes,
        "time.monotonic": elapsed,
        # These two took the real clock as a default argument.
        "sparelane.provider.serve.RateLimit": partial(RateLimit, clock=elapsed),
        "sparelane.runtime.auth.TTLCache": partial(TTLCache, timer=elapsed),
        "time.time_ns": lambda: int(fate.now.timestamp()) * 10**9,
        "sparelane.ids._last_micros": 0,
        "sparelane.runtime.service.Client": partial(Calls, cluster),
        "aiohttp.ClientSession": partial(Session, wire),
        "aiohttp.TCPConnector": lambda **options: None,
        "ssl.create_default_context": lambda **options: None,
    }
    with ExitStack() as exits:
        exits.enter_context(patch.dict(os.environ, _environment(provider), clear=True))
        for name, stand_in in stand_ins.items():
            exits.enter_context(patch(name, stand_in))
        yield
