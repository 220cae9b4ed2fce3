"""Stripe's SDK with its retries off, and what each of its errors says of a request."""

import hashlib
import logging
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Final, TypeVar

import aiohttp
import msgspec
import stripe

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.payment import Payment
from sparelane.provider.stripe.objects import Page, T
from sparelane.refusal import Refusal

A = TypeVar("A")

CALL_TIMEOUT_SECONDS: Final = 80
# The most that Stripe allows.
PAGE_SIZE: Final = 100
# Stripe turns these away before it does anything. No 5xx promises that.
_STATES: Final = {
    **dict.fromkeys((400, 402, 404), "rejected"),
    **dict.fromkeys((401, 403, 429), "unavailable"),
}

# Otherwise the SDK logs two lines a call, and keeps an id for its telemetry in the home directory.
logging.getLogger("stripe").setLevel(logging.WARNING)
stripe.enable_telemetry = False


class Fault(Exception):
    """A request that gave no object. `seen` is what that says of this request alone."""

    def __init__(self, seen: Observation, status: int = 0, *, replayed: bool = False) -> None:
        super().__init__(seen.code)
        self.seen = seen
        self.status = status
        self.replayed = replayed


class Client:
    def __init__(self, api_key: str, url: str) -> None:
        self._api_key = api_key
        self._url = url

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        trusted = ssl.create_default_context(cafile=stripe.ca_bundle_path)
        # The dispatcher bounds the calls. One that is SUBMITTED must not wait in a pool.
        connector = aiohttp.TCPConnector(limit=0, ssl=trusted)
        return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    @cached_property
    def v1(self) -> "stripe._v1_services.V1Services":
        timeout = aiohttp.ClientTimeout(total=CALL_TIMEOUT_SECONDS)
        return stripe.StripeClient(
            self._api_key,
            base_addresses={"api": self._url},
            max_network_retries=0,
            http_client=stripe.AIOHTTPClient(timeout, session=self._http),
        ).v1

    async def close(self) -> None:
        if "_http" in vars(self):
            await self._http.close()


async def read(kind: type[A], request: Awaitable[stripe.StripeObject]) -> A:
    """The answer to one of the SDK's calls. Raises Fault."""
    try:
        response = (await request).last_response
        return msgspec.json.decode(response.body if response else "", type=kind)
    except stripe.StripeError as error:
        raise _fault(error) from None
    except Exception as error:
        # The SDK lets through a body that breaks off, and trips over JSON of another shape.
        raise Fault(Observation(state="no_answer", code=type(error).__name__)) from error


async def find(
    kind: type[Page[T]], payment_id: str, list_: Callable[[Any], Awaitable[stripe.StripeObject]]
) -> T | None:
    """Pages through a list for a payment's object. Unlike a search, a list does not lag."""
    paging: dict[str, object] = {"limit": PAGE_SIZE}
    while True:
        page = await read(kind, list_(paging))
        if found := [each for each in page.data if each.payment_id == payment_id]:
            return found[0]
        if not (page.has_more and page.data):
            return None
        paging["starting_after"] = page.data[-1].id


def labels(payment: Payment) -> dict[str, str]:
    """The metadata by which a payment's objects are found again."""
    given = {
        "sparelane_payment": payment.id,
        "sparelane_merchant": payment.merchant_id,
        "sparelane_payer": payment.payer_id,
        "sparelane_bill": "" if payment.kind == "payout" else payment.subject_id,
    }
    return {name: value for name, value in given.items() if value}


@contextmanager
def under_way() -> Iterator[None]:
    """For the requests that follow one which did something: no refusal of them undoes that."""
    try:
        yield
    except Fault as fault:
        fault.seen.state = "no_answer"
        raise


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """For the calls whose answer is not an observation."""
    try:
        yield
    except Fault as fault:
        detail = f"Stripe could not {what}: {fault.seen.code}."
        if fault.seen.state == "rejected":
            raise Refusal("FAILED_PRECONDITION", "PROVIDER_REFUSED", detail) from None
        raise Refusal("UNAVAILABLE", "PROVIDER_UNAVAILABLE", detail) from None


def digest_of(value: object) -> str:
    payload = value if isinstance(value, bytes) else msgspec.json.encode(value)
    return hashlib.sha256(payload).hexdigest()


def _fault(error: stripe.StripeError) -> Fault:
    if isinstance(error.__cause__, aiohttp.ClientConnectorError):
        return Fault(Observation(state="unavailable", code="cannot_connect"))
    status = error.http_status or 0
    state, code = _STATES.get(status, "no_answer"), error.error and error.error.code
    if throttled := isinstance(error, stripe.RateLimitError):
        state = "unavailable"
    elif isinstance(error, stripe.IdempotencyError):
        # The key's first request may have worked.
        state, code = "no_answer", "idempotency_error"
    elif not error.error:
        # It is not Stripe's word, but perhaps a proxy's.
        state = "no_answer"
    seen = Observation(
        state=state,
        code=code or (f"http_{status}" if status else type(error.__cause__).__name__),
        digest=digest_of(str(error.http_body).encode()),
        throttled=throttled,
    )
    return Fault(seen, status, replayed=(error.headers or {}).get("Idempotent-Replayed") == "true")
