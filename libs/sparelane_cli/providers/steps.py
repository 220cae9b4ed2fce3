"""The steps of a check. Each can be taken again, under the same keys."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Final, Literal

import msgspec

from sparelane.ids import related_id
from sparelane.money import CURRENCY, dollars
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import HostingSetups, SetupOrder
from sparelane.provider.payment import Kind, Payment
from sparelane.refusal import Refusal
from sparelane_cli.progress import say
from sparelane_cli.providers.listener import Listener

Result = Literal["works", "pending", "failed", "skipped"]
Outcome = tuple[Result, str]

_CENTS: Final = 200
_NAME: Final = "sparelane-check"
_RETURN_URL: Final = "https://example.com/"
_POLL_SECONDS_MAX: Final = 3.0


class Progress(msgspec.Struct, kw_only=True):
    """All that a later run needs to go on."""

    id: str
    profile: str
    rail: str
    setup_reference: str = ""
    url: str = ""
    token: str = ""
    # By kind of payment. A reference may be known before the payment is accepted.
    begun_at: dict[Kind, datetime] = {}
    references: dict[Kind, str] = {}
    accepted: set[Kind] = set()
    has_had_webhook: bool = False


class Steps:
    def __init__(self, adapter: HostingSetups, progress: Progress, wait_seconds: int) -> None:
        self._adapter = adapter
        self._done = progress
        self._wait_seconds = wait_seconds

    async def set_up(self) -> Outcome:
        done = self._done
        try:
            if not done.setup_reference:
                order = SetupOrder(done.id, _NAME, done.id, done.rail, _CENTS, _RETURN_URL)
                begun = await self._adapter.begin_setup(order)
                done.setup_reference, done.url = begun.reference, begun.url
            if not done.token:
                say(f"Save one of the provider's test methods at {done.url}")
            async for _ in self._polls():
                setup = await self._adapter.read_setup(done.setup_reference)
                if setup.state == "saved":
                    done.token = setup.token
                    return "works", f"{setup.reference} saved a {done.rail} method."
                if setup.state == "failed":
                    return "failed", f"{setup.reference} ended with nothing saved."
        except Refusal as refusal:
            return "failed", refusal.detail
        return "pending", f"Nothing was saved within {self._wait_seconds} s at {done.url}"

    async def send(self, kind: Kind) -> Outcome:
        done = self._done
        done.begun_at.setdefault(kind, datetime.now(UTC))
        if kind in self._adapter.prepares and kind not in done.references:
            seen = await self._adapter.call("prepare", self._payment(kind))
            if seen.state != "prepared":
                return _failed(seen)
            done.references[kind] = seen.reference
        seen = await self._adapter.call(
            "look_up" if kind in done.accepted else "send", self._payment(kind)
        )
        if seen.state not in ("succeeded", "pending"):
            return _failed(seen)
        done.references[kind] = seen.reference
        done.accepted.add(kind)
        ending = "It succeeded" if seen.state == "succeeded" else "Its result is yet to come"
        return "works", f"{seen.reference} for {dollars(_CENTS)} was accepted. {ending}."

    async def look_up(self) -> Outcome:
        async for _ in self._polls():
            seen = await self._adapter.call("look_up", self._payment("charge"))
            if seen.state not in ("succeeded", "pending"):
                return _failed(seen)
            if seen.HasField("amount_cents") and seen.amount_cents != _CENTS:
                return "failed", f"The provider has it as {dollars(seen.amount_cents)}."
            if seen.state == "succeeded":
                return "works", f"{seen.reference} is found, and has succeeded."
            if self._done.rail == "becs":
                return "pending", "It is found, and is with the bank. That takes some banking days."
        return "pending", f"It is found, and has no result after {self._wait_seconds} s."

    async def await_webhook(self, listener: Listener, *, may_be_early: bool) -> Outcome:
        async for _ in self._polls():
            self._note_webhooks(listener)
            if self._done.has_had_webhook:
                return "works", "One about this payment came, and its signature is right."
            if may_be_early and not listener.refusal:
                return "pending", "None has come yet."
        if listener.refusal:
            return "failed", f"One came and was refused. {listener.refusal}"
        return "failed", f"None about this payment came to {listener.address}."

    def _note_webhooks(self, listener: Listener) -> None:
        done = self._done
        names = {*done.references.values(), *map(self._key, done.begun_at)}
        done.has_had_webhook |= any(names & {s.reference, s.payment_id} for s in listener.heard)

    def _key(self, kind: Kind) -> str:
        return related_id(kind, self._done.id)

    def _payment(self, kind: Kind) -> Payment:
        done = self._done
        return Payment(
            id=self._key(kind),
            kind=kind,
            merchant_id=_NAME,
            subject_id=done.id,
            external_id=done.id,
            payer_id=done.id,
            provider=done.profile,
            settles_to=self._adapter.settles_to,
            rail=done.rail,
            destination=done.token,
            amount_cents=_CENTS,
            currency=CURRENCY,
            traceparent="",
            created_at=done.begun_at[kind],
            submitted_at=done.begun_at[kind],
            status="SUBMITTED",
            provider_reference=done.references.get(kind, ""),
            charge_reference=done.references["charge"] if kind == "refund" else "",
        )

    async def _polls(self) -> AsyncIterator[None]:
        """At once, and then less and less often until the wait is over."""
        ends_at, pause = time.monotonic() + self._wait_seconds, 0.1
        yield
        while (left := ends_at - time.monotonic()) > 0:
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 1.5, _POLL_SECONDS_MAX)
            yield


def _failed(seen: Observation) -> Outcome:
    return "failed", f"The answer was {seen.state.replace('_', ' ')} ({seen.code})."
