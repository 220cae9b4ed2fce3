"""A call as a value, and the HTTP request that it becomes."""

import uuid
from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Final, Generic, NamedTuple, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec

T = TypeVar("T")
Content = bytes | Iterable[bytes] | AsyncIterable[bytes]

CONNECT_SECONDS: Final = 10
CONNECTIONS_MAX: Final = 100


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    # What the JSON is read as. `bytes` gives the body as it came.
    answer: type[T]
    # Those that are None are left out.
    fields: Mapping[str, object] = field(default_factory=dict)
    idempotency_key: str | None = None
    # A file, which each try reads afresh. The fields then go in the query.
    file: Content | None = None


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: Content | None
    # None for no limit.
    read_seconds: float | None


class Response(NamedTuple):
    status: int
    retry_after: str
    body: bytes


class Lost(NamedTuple):
    """In place of a response."""

    cause: str
    # A certificate that is not trusted will be no better in a moment.
    may_pass: bool = True


def path_of(template: str, **ids: str) -> str:
    for name, value in ids.items():
        # Escaping is not enough: servers and proxies would still take these for another route.
        if value in ("", ".", "..") or "/" in value:
            raise ValueError(f"{name}: {value!r} is not an id.")
    return template.format_map({name: quote(value, safe="") for name, value in ids.items()})


def request_for(call: Call[T], url: str, key: str, timeout_seconds: float) -> Request:
    """Made once for all the tries, so that one whose answer was lost is not done again."""
    fields = {name: value for name, value in call.fields.items() if value is not None}
    url, headers, body = url + call.path, {"Authorization": f"Bearer {key}"}, call.file
    if call.method == "POST":
        once = str(uuid.uuid4()) if call.idempotency_key is None else call.idempotency_key
        if not once:
            raise ValueError("The idempotency key is empty.")
        headers["Idempotency-Key"] = check_header("The idempotency key", once)
    if call.method == "POST" and body is None:
        headers["Content-Type"], body = "application/json", msgspec.json.encode(fields)
    elif fields:
        plain = msgspec.to_builtins(fields).items()
        query = {name: str(v).lower() if isinstance(v, bool) else v for name, v in plain}
        url += f"?{urlencode(query, errors='replace')}"
    # These answer only when all their work is done.
    is_long = call.file is not None or call.path == "/v1/sandbox/clock"
    return Request(call.method, url, headers, body, None if is_long else timeout_seconds)


def check_header(name: str, value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"{name} must be printable ASCII.")
    return value


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or parts.username is not None or parts.query or parts.fragment:
        # A password in it stays out of the message.
        shown = url.rpartition("@")[2]
        raise ValueError(f"{shown!r} is not a gateway's URL, such as https://pay.example.com.")
    if parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
        raise ValueError(f"Use https: {url!r} would send the key over the network in the clear.")
    return url.rstrip("/")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
