"""Certificates that are renewed on disk, and the rule that nothing leaves the host in the clear."""

import asyncio
import ipaddress
import os
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from sparelane.runtime.faults import log
from sparelane.runtime.settings import Misconfigured, Settings

# As cert-manager names them.
CERTIFICATE_FILE: Final = "tls.crt"
KEY_FILE: Final = "tls.key"
AUTHORITY_FILE: Final = "ca.crt"
_CHECK_SECONDS: Final = 1


class Identity(NamedTuple):
    """In PEM."""

    chain: bytes
    key: bytes
    authorities: bytes


class Certificates:
    """The last whole and matching set that was in `folder`. Only `mutual` ones have a ca.crt."""

    def __init__(self, folder: Path, setting: str, *, mutual: bool = True) -> None:
        self.on_change: list[Callable[[], object]] = []
        self._folder = folder
        self._mutual = mutual
        try:
            self._adopt(self._read())
        except (OSError, ValueError) as error:
            raise Misconfigured(f"{setting} holds no certificate that works: {error}") from None

    async def watch(self) -> None:
        """Raises at files that do not work, as when half of them are written, and keeps the old."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if (found := self._read()) != self.identity:
                self._adopt(found)
                log.info("the certificate in %s is renewed", self._folder)
                for tell in self.on_change:
                    tell()

    def _read(self) -> Identity:
        return Identity(
            (self._folder / CERTIFICATE_FILE).read_bytes(),
            (self._folder / KEY_FILE).read_bytes(),
            (self._folder / AUTHORITY_FILE).read_bytes() if self._mutual else b"",
        )

    def _adopt(self, found: Identity) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # With no password, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(self._folder / CERTIFICATE_FILE, self._folder / KEY_FILE, b"")
        if self._mutual:
            context.load_verify_locations(cadata=found.authorities.decode())
        if self._read() != found:
            raise OSError("the files changed while they were read")
        self.identity, self.client_context = found, context


def is_loopback(address: str) -> bool:
    """Takes a host, with or without a port."""
    try:
        host = urlsplit(f"//{address}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def nats_servers(settings: Settings) -> list[str]:
    return [url.strip() for url in settings.nats_url.get_secret_value().split(",")]


def require_tls(settings: Settings) -> None:
    if not settings.tls_dir:
        needs = "is not on loopback, so it needs TLS: set SPARELANE_TLS_DIR."
        if not is_loopback(settings.listen):
            raise Misconfigured(f"SPARELANE_LISTEN {needs}")
        for name, target in settings.peers.items():
            addresses = re.sub(r"^(ipv[46]:|dns:(//[^/]*/)?)", "", target).split(",")
            if not all(map(is_loopback, addresses)):
                raise Misconfigured(f"SPARELANE_PEERS: {name} {needs}")
    for url in nats_servers(settings):
        if not url.startswith("tls://") and not is_loopback(url.split("://")[-1]):
            raise Misconfigured("SPARELANE_NATS_URL is not on loopback, so it must begin tls://.")
    require_database_tls(settings.database_url.get_secret_value())


def require_database_tls(url: str) -> None:
    """asyncpg takes libpq's parameters and variables, and reads their files for each connection."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise Misconfigured("SPARELANE_DATABASE_URL must begin postgresql://.")
    parts = urlsplit(url)
    given = dict(parse_qsl(parts.query))
    hosts = parts.netloc.rpartition("@")[2] or given.get("host") or os.environ.get("PGHOST", "/")
    is_local = all(each.startswith(("/", "%2F")) or is_loopback(each) for each in hosts.split(","))
    if not is_local and given.get("sslmode", os.environ.get("PGSSLMODE")) != "verify-full":
        raise Misconfigured(
            "SPARELANE_DATABASE_URL is not on loopback, so it needs TLS:"
            " give it sslmode=verify-full and sslrootcert, or set PGSSLMODE and PGSSLROOTCERT."
        )
