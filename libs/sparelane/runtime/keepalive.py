"""Connections to PostgreSQL that notice when its machine has gone.

Such a server closes nothing. A statement would wait for a quarter of an hour, or for ever, while
the standby that has taken over stood idle.
"""

import asyncio
import socket
from typing import Any, Final

import asyncpg

# The kernel answers for a server that is only busy, so a long statement is not cut short.
SILENCE_SECONDS: Final = 15


class _Connection(asyncpg.Connection):
    """asyncpg has none of libpq's `keepalives` and `tcp_user_timeout`."""

    def __init__(self, protocol: Any, transport: asyncio.Transport, *others: Any) -> None:
        super().__init__(protocol, transport, *others)
        own = transport.get_extra_info("socket")
        # Only Linux has all of these.
        if own.family != socket.AF_UNIX and hasattr(socket, "TCP_USER_TIMEOUT"):
            own.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL:
                own.setsockopt(socket.IPPROTO_TCP, option, max(SILENCE_SECONDS // 3, 1))
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000)


# For `asyncpg.connect`.
KEEPALIVE: Final[dict[str, Any]] = {"connection_class": _Connection, "timeout": SILENCE_SECONDS}
