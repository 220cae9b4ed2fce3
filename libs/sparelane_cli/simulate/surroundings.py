"""All that the simulator puts in place of the real world, in one list."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

from cachetools import TTLCache

from sparelane.provider.rate import RateLimit
from sparelane.runtime.limits import Rates
from sparelane_cli.simulate.calls import Calls
from sparelane_cli.simulate.cluster import Cluster
from sparelane_cli.simulate.databases import Store
from sparelane_cli.simulate.deployment import environment
from sparelane_cli.simulate.wire import Session, Wire


@contextmanager
def surround(cluster: Cluster, wire: Wire, provider: str) -> Iterator[None]:
    """Nothing else of the product is replaced, and it has no switch for being simulated."""
    fate, elapsed = cluster.fate, cluster.scheduler.time
    entropy = fate.stream("entropy")
    stand_ins = {
        "secrets.randbits": entropy.getrandbits,
        "secrets.randbelow": entropy.randrange,
        "secrets.token_bytes": entropy.randbytes,
        "time.monotonic": elapsed,
        # These took the real clock as a default argument.
        "sparelane.provider.serve.RateLimit": partial(RateLimit, clock=elapsed),
        "sparelane.runtime.auth.Rates": partial(Rates, clock=elapsed),
        "sparelane.runtime.auth.TTLCache": partial(TTLCache, timer=elapsed),
        "time.time_ns": lambda: int(fate.now.timestamp()) * 10**9,
        "sparelane.ids._last_micros": 0,
        "sparelane.runtime.service.Client": partial(Calls, cluster),
        "sparelane.runtime.database.notify": Store.notify,
        "aiohttp.ClientSession": partial(Session, wire),
        "aiohttp.TCPConnector": lambda **options: None,
        "ssl.create_default_context": lambda **options: None,
    }
    with ExitStack() as exits:
        exits.enter_context(patch.dict(os.environ, environment(provider), clear=True))
        for name, stand_in in stand_ins.items():
            exits.enter_context(patch(name, stand_in))
        yield
