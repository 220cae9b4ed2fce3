"""Ids that show their kind."""

import hashlib
import secrets
import time
from typing import Final

AGENT_KEY_PREFIX: Final = "spa_"

_last_micros = 0


def rising_micros() -> int:
    """The wall clock, never the same twice in one process."""
    global _last_micros
    _last_micros = max(_last_micros + 1, time.time_ns() // 1000)
    return _last_micros


def new_id(kind: str) -> str:
    """Ids sort by age, so lists come oldest first and new index entries stay together."""
    return f"{kind}_{rising_micros():013x}{secrets.randbits(44):011x}"


def related_id(kind: str, other_id: str) -> str:
    """The id of the one `kind` that belongs to `other_id`."""
    return f"{kind}_{other_id.partition('_')[2]}"


def customer_id(merchant_id: str, reference: str) -> str:
    """Derived, so that any service can name a customer and no event need carry the reference."""
    return "cus_" + hashlib.sha256(f"{merchant_id}/{reference}".encode()).hexdigest()[:32]
