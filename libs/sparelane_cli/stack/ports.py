"""Loopback ports that stay a stack's own while their servers start and restart."""

import socket
import sys
from contextlib import AsyncExitStack

HOST = "127.0.0.1"


def reserve_port(exits: AsyncExitStack) -> int:
    """Picks a free port, and keeps it until `exits` closes.

    Linux gives a bound port to no client and to nobody who asks for any free port. It does let a
    server listen there, as long as both set SO_REUSEADDR and the holder never listens.
    """
    holder = exits.enter_context(socket.socket())
    holder.bind((HOST, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    port: int = holder.getsockname()[1]
    if sys.platform != "linux":
        # macOS would refuse the server. It deals ports in turn, so this one comes round last.
        holder.close()
    return port
