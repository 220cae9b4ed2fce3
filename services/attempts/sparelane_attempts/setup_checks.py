"""Asks the provider about set-ups. Only its own record, read here, ever completes one."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, Final, NamedTuple

from sparelane.attempts.v1 import setups_pb2 as pb
from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider import adapter
from sparelane.provider.profiles import Providers
from sparelane.provider.rate import RateLimit
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime.auth import Caller
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import is_transient
from sparelane.runtime.reads import get
from sparelane.runtime.rpc import Unary
from sparelane.runtime.service import Service
from sparelane.runtime.tables import any_of
from sparelane_attempts import setup as rules
from sparelane_attempts.mandate_drafts import Drafts, changing
from sparelane_attempts.mandate_rules import catch_up
from sparelane_attempts.setup import Setup
from sparelane_attempts.setups import tell_end
from sparelane_attempts.store import SETUPS
from sparelane_attempts.tokens import Claims, Tokens

# A caller is waiting, and the gateway gives up on it soon after.
_PATIENCE_SECONDS: Final = 15
# Of a profile's allowance. The rest is for charges.
_SHARE: Final = 0.5


class Checked(NamedTuple):
    # As it stood when the provider was asked.
    setup: Setup
    record: adapter.Setup | Refusal


class Checker:
    def __init__(self, service: Service, providers: Providers, tokens: Tokens) -> None:
        self._tokens = tokens
        self._transact = service.database.transact
        self._hosts = {
            name: (host, RateLimit(host.calls_per_second * _SHARE, service.session.count_replicas))
            for name, host in providers.by_name.items()
            if isinstance(host, adapter.HostingSetups)
        }

    async def then_open(self, write: Unary, caller: Caller, request: Any) -> pb.Setup:
        """If the provider is down, the same idempotency key comes back to the same set-up."""
        created: Any = await write(caller, request)
        setup, refusal = await self._refresh(created.id, created.merchant_id)
        if refusal and not setup.reference:
            raise refusal
        return to_message(pb.Setup, setup)

    async def get(self, request: pb.GetSetupRequest) -> pb.Setup:
        setup, _ = await self._refresh(request.id, request.merchant_id)
        return to_message(pb.Setup, setup)

    async def _refresh(self, setup_id: str, merchant_id: str) -> tuple[Setup, Refusal | None]:
        setup = await self._transact(lambda tx: get(tx, SETUPS, "setup", setup_id, merchant_id))
        if setup.state != "OPEN":
            return setup, None
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                checked = await self._ask(setup)
        except TimeoutError:
            checked = Checked(setup, _unavailable(f"{setup.provider} gives no answer."))
        after = await self._transact(partial(store_checks, self._tokens, checks=[checked]))
        return after[setup_id], checked.record if isinstance(checked.record, Refusal) else None

    async def ask_about(self, due: list[Setup]) -> list[Checked]:
        return await asyncio.gather(*map(self._ask, due))

    async def _ask(self, setup: Setup) -> Checked:
        if setup.provider not in self._hosts:
            return Checked(setup, _unavailable(f"The profile {setup.provider} is missing."))
        host, rate = self._hosts[setup.provider]
        await rate.take(1)
        try:
            if setup.reference:
                return Checked(setup, await host.read_setup(setup.reference))
            return Checked(setup, await host.begin_setup(setup.order))
        except Refusal as refusal:
            return Checked(setup, refusal)


def _unavailable(detail: str) -> Refusal:
    return Refusal("UNAVAILABLE", "PROVIDER_UNAVAILABLE", detail)


async def store_timed_checks(tokens: Tokens, tx: Tx, checks: list[Checked]) -> None:
    await store_checks(tokens, tx, checks)


async def store_checks(tokens: Tokens, tx: Tx, checks: Sequence[Checked]) -> dict[str, Setup]:
    """A set-up's lock, and its end in the same transaction, are why it completes only once."""
    loaded = await SETUPS.by_id(tx, (each.setup.id for each in checks), lock=True)
    setups = dict(loaded)
    records = [each.record for each in checks if isinstance(each.record, adapter.Setup)]
    names = [name for each in records for name in (each.token, each.mandate_reference)]
    async with (
        changing(tx, (each.mandate_id for each in loaded.values()), names) as drafts,
        tokens.claims(tx, (each.token for each in records)) as claims,
    ):
        for checked in checks:
            if (setup := setups[checked.setup.id]).state == "OPEN":
                setups[setup.id] = setup = _advance(drafts, claims, setup, checked)
                if setup.state != "OPEN":
                    tell_end(tx, setup)
    await SETUPS.save(tx, setups, loaded=loaded)
    return setups


def _advance(drafts: Drafts, claims: Claims, setup: Setup, checked: Checked) -> Setup:
    now, record = drafts.tx.now, checked.record
    is_late = now >= setup.expires_at
    if isinstance(record, Refusal):
        if not (setup.reference or is_transient(record)):
            return setup.ended("FAILED", "REFUSED_BY_PROVIDER", now=now)
        # The payer may have saved a method, unless there never was a page.
        if is_late and not (setup.reference and is_transient(record)):
            return setup.ended("EXPIRED", now=now)
    elif not setup.reference:
        setup = replace(setup, reference=record.reference, url=record.url, checks=0)
        return setup.ended("EXPIRED", now=now) if is_late else setup.waiting(now=now)
    elif record.state == "saved" and record.token:
        return _complete(drafts, claims, setup, record)
    elif is_late:
        return setup.ended("EXPIRED", now=now)
    elif record.state == "failed":
        return setup.ended("FAILED", "NOT_SAVED", now=now)
    is_due = setup.check_at is not None and setup.check_at <= now
    return setup.waiting(now=now) if is_due and setup.cues == checked.setup.cues else setup


def _complete(drafts: Drafts, claims: Claims, setup: Setup, record: adapter.Setup) -> Setup:
    now = drafts.tx.now
    if setup.mandate_id:
        drafts.apply(catch_up(drafts.mandates[setup.mandate_id], now=now))
        decided = rules.add_method(setup, record, drafts.mandates[setup.mandate_id], now=now)
    else:
        setup = replace(setup, mandate_id=new_id("man"))
        decided = rules.new_mandate(setup, record, new_id=setup.mandate_id, now=now)
    decided = claims.admit(decided, drafts.mandates.get(setup.mandate_id))
    if isinstance(decided, Refusal):
        return setup.ended("FAILED", decided.code, now=now)
    drafts.apply(decided)
    return setup.ended("COMPLETED", now=now)


async def hear(tx: Tx, said: Sequence[Observation]) -> None:
    """A webhook is only a cue to read. One that comes too early is made up for by the timer."""
    named = {(seen.provider, seen.reference) for seen in said}
    found = await SETUPS.lock(tx, any_of(SETUPS.c.reference, {name for _, name in named} - {""}))
    cued = (s for s in found if s.state == "OPEN" and (s.provider, s.reference) in named)
    await SETUPS.update(tx, [replace(s, cues=s.cues + 1, checks=0, check_at=tx.now) for s in cued])
