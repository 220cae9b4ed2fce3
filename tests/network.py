"""What a cluster's network does for a service, on loopback: DNS, and a Service's balancing."""

import asyncio
import ctypes
import random
import socket
import struct
from contextlib import closing, suppress

from sparelane_cli.stack.ports import HOST

_A_RECORD = 1
_SO_ATTACH_FILTER = 26


def new_hosts():
    """Loopback addresses that no other test has, so that each replica can use the same ports."""
    chance = random.SystemRandom()
    return (f"127.{b}.{c}.{d}" for b, c in [chance.sample(range(1, 255), 2)] for d in range(1, 255))


class Dns(asyncio.DatagramProtocol):
    """Answers with the addresses in `hosts`, by a name's first label, as for a headless Service."""

    def __init__(self, hosts):
        self._hosts = hosts

    @classmethod
    async def start(cls, exits, hosts):
        """Returns its address."""
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_datagram_endpoint(lambda: cls(hosts), (HOST, 0))
        exits.callback(transport.close)
        return f"{HOST}:{transport.get_extra_info('sockname')[1]}"

    def connection_made(self, transport):
        self._transport = transport

    def datagram_received(self, query, sender):
        # RFC 1035: a header of 12 bytes, a name that ends with 0, its type and its class.
        end = query.index(0, 12) + 5
        name, kind = query[13 : 13 + query[12]].decode().lower(), query[end - 3]
        hosts = self._hosts.get(name, ()) if kind == _A_RECORD else ()
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(hosts), 0, 0)
        record = struct.pack("!3HIH", 0xC00C, _A_RECORD, 1, 0, 4)
        answers = b"".join(record + socket.inet_aton(host) for host in hosts)
        self._transport.sendto(header + query[12:end] + answers, sender)


async def start_proxy(exits, choose, *, delay_seconds=0, accepted=None):
    """Passes each connection to the host and port that `choose` gives. Returns its address.

    The list `accepted` is given each connection's socket.
    """

    async def copy(reader, writer, delay_seconds):
        with closing(writer), suppress(OSError):
            while content := await reader.read(2**16):
                await asyncio.sleep(delay_seconds)
                writer.write(content)

    async def serve(reader, writer):
        if accepted is not None:
            accepted.append(writer.get_extra_info("socket"))
        with closing(writer), suppress(OSError):
            answers, requests = await asyncio.open_connection(*choose())
            await asyncio.gather(copy(reader, requests, 0), copy(answers, writer, delay_seconds))

    server = await asyncio.start_server(serve, HOST, 0)
    exits.callback(server.close)
    return f"{HOST}:{server.sockets[0].getsockname()[1]}"


def go_silent(connection):
    """From now on it drops every packet, and acknowledges none, as a lost machine does."""
    # A BPF program of one instruction: return 0.
    program = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    if connection.fileno() >= 0:
        where = struct.pack("HP", 1, ctypes.addressof(program))
        connection.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)
