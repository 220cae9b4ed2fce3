"""Where a webhook may go. A merchant's URL must not reach into the network that Sparelane is on."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Final

from yarl import URL

from sparelane.refusal import Refusal

# An IPv4 address lies in the last 32 bits of these: IPv4-mapped, and NAT64.
_WRAPPERS: Final = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))
_IPV6_UNICAST: Final = ip_network("2000::/3")
# What `is_global` lets through in some Python releases: protocol assignments, 6to4 and its relays,
# documentation, and the address at which Azure serves its machines.
_ALSO_REFUSED: Final = tuple(
    map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16"))
)
_LOCAL_NAMES: Final = (".localhost", ".local", ".localdomain", ".internal", ".home.arpa")
# No top-level domain is a number. Resolvers read 127.1 and 0x7f.0.0.0x1 as addresses.
_DOMAIN: Final = re.compile(r"([a-z0-9_-]+\.)+[a-z][a-z0-9-]*")


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if any(address in wrapper for wrapper in _WRAPPERS):
        return is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _IPV6_UNICAST:
        return False
    refused = address.is_multicast or any(address in network for network in _ALSO_REFUSED)
    return address.is_global and not refused


def check_url(text: str, *, sandbox: bool) -> Refusal | None:
    """Looks up no name: where one leads is checked at each connection."""
    try:
        # The client's own parser, so that the host that is checked is the one that is called.
        url = URL(text)
        host = (url.raw_host or "").removesuffix(".")
    except ValueError:
        return _invalid("is not a URL")
    if url.scheme not in (("https", "http") if sandbox else ("https",)):
        return _invalid("must begin with https://")
    if not host or not url.port or not text.isprintable() or " " in text:
        return _invalid("is not a URL")
    if url.raw_user is not None or url.raw_password is not None:
        return _invalid("must hold no user name or password")
    if sandbox or _may_be_public(host):
        return None
    detail = "url: must lead to a public address, not a private, local or reserved one."
    return Refusal("INVALID_ARGUMENT", "URL_NOT_PUBLIC", detail)


def _may_be_public(host: str) -> bool:
    try:
        return is_public(ip_address(host))
    except ValueError:
        return bool(_DOMAIN.fullmatch(host)) and not host.endswith(_LOCAL_NAMES)


def _invalid(why: str) -> Refusal:
    return Refusal("INVALID_ARGUMENT", "INVALID_URL", f"url: {why}.")
