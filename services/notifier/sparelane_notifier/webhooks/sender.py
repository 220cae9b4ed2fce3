"""Works the queue. Each turn is one transaction, which stores answers and claims more to send."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Final, NamedTuple

from cryptography.fernet import InvalidToken
from standardwebhooks import Webhook

from sparelane.runtime import logs
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import log, wait
from sparelane.runtime.service import Service
from sparelane.runtime.timers import sleep_seconds
from sparelane_notifier.webhooks import deliveries, store
from sparelane_notifier.webhooks.courier import Courier
from sparelane_notifier.webhooks.feed import body_of
from sparelane_notifier.webhooks.policy import GONE, Answer, share_out
from sparelane_notifier.webhooks.signing import Keyring
from sparelane_notifier.webhooks.store import ENDPOINTS, FEED, SENDS, FeedEvent, Key, Queued

_SWEEP_SECONDS: Final = 3.0
# A turn costs as much as a dozen sends, so the next waits this long for its answers to gather.
_GATHER_SECONDS: Final = 0.02
_DRAIN_SECONDS: Final = 3.0


class _Target(NamedTuple):
    url: str
    signers: list[Webhook]


class _Send(NamedTuple):
    key: Key
    event: FeedEvent
    # None if the endpoint is disabled or deleted.
    target: _Target | None


class _Answered(NamedTuple):
    answer: Answer
    url: str = ""


class Sender:
    """Sends at least once: a claim outlives its replica, and is then tried again."""

    _courier: Courier

    def __init__(self, service: Service, keyring: Keyring) -> None:
        self._service = service
        self._replica = service.session.replica
        self._keyring = keyring
        self._in_flight: dict[Key, asyncio.Task[None]] = {}
        # Kept until a turn has committed them.
        self._answered: dict[Key, _Answered] = {}
        self._keeping_up: set[str] = set()
        self._turning = asyncio.Lock()

    async def start(self) -> None:
        self._courier = Courier(sandbox=self._service.settings.sandbox)

    async def drain(self) -> None:
        """Stores the answers that come in time. The other sends are left as if by a crash."""
        await self._turning.acquire()
        if tasks := list(self._in_flight.values()):
            await asyncio.wait(tasks, timeout=_DRAIN_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._courier.close()
        try:
            if self._answered:
                await self._service.database.transact(partial(self._store, self._answered))
        except Exception:
            log.exception("the answers to some webhooks are lost, so they will be sent again")

    async def run(self) -> None:
        loop, session = asyncio.get_running_loop(), self._service.session
        sweep_at = loop.time()
        with session.listen(SENDS.name) as woken:
            while True:
                # Without its session, this replica's claims look abandoned.
                await session.connected.wait()
                woken.clear()
                async with self._turning:
                    if loop.time() >= sweep_at:
                        await self._service.database.transact(self._give_up_abandoned)
                        sweep_at = loop.time() + _SWEEP_SECONDS
                    started, seconds = await self._take_turn()
                if started:
                    await asyncio.wait(started, timeout=_GATHER_SECONDS)
                else:
                    await wait(woken, seconds)

    async def _take_turn(self) -> tuple[list[asyncio.Task[None]], float]:
        answered = dict(self._answered)
        sends, seconds = await self._service.database.transact(partial(self._turn, answered))
        for key in answered:
            del self._answered[key]
        started = {send.key: asyncio.create_task(self._send(send)) for send in sends}
        self._in_flight |= started
        return list(started.values()), seconds

    async def _turn(self, answered: Mapping[Key, _Answered], tx: Tx) -> tuple[list[_Send], float]:
        """What to send and, if that is nothing, for how long there is nothing to do."""
        if answered:
            await self._store(answered, tx)
        firsts = await store.first_sends(tx)
        in_flight = Counter(endpoint_id for _, endpoint_id in self._in_flight)
        due = [endpoint_id for endpoint_id, at in firsts if at <= tx.now]
        if shares := share_out(due, in_flight, self._keeping_up):
            sends = await self._load(tx, await store.claim(tx, shares, self._replica))
            return sends, sleep_seconds(self._service.database, now=tx.now, next_at=tx.now)
        # An endpoint that is due has its share in flight, and an answer wakes the loop.
        next_at = next((at for _, at in firsts if at > tx.now), None)
        seconds = sleep_seconds(self._service.database, now=tx.now, next_at=next_at)
        # Nothing tells of a replica that dies with a send in hand.
        any_claimed = in_flight or await store.is_any_claimed(tx)
        return [], min(seconds, _SWEEP_SECONDS) if any_claimed else seconds

    async def _load(self, tx: Tx, claimed: list[Queued]) -> list[_Send]:
        events = await FEED.by_id(tx, (each.event_id for each in claimed))
        endpoints = await ENDPOINTS.by_id(tx, (each.endpoint_id for each in claimed))
        targets = {}
        for endpoint in endpoints.values():
            if endpoint.state == "ENABLED":
                try:
                    signers = self._keyring.signers(endpoint, now=tx.now)
                except InvalidToken:
                    log.error("the secret of %s is under another encryption key", endpoint.id)
                else:
                    targets[endpoint.id] = _Target(endpoint.url, signers)
        return [_Send(q.key, events[q.event_id], targets.get(q.endpoint_id)) for q in claimed]

    async def _send(self, send: _Send) -> None:
        key, event, target = send
        answered = _Answered(Answer("SKIPPED"))
        try:
            if target:
                url, signers = target
                answer = await self._courier.post(url, event.id, body_of(event), signers)
                answered = _Answered(answer, url)
        except Exception:
            log.exception("sending %s failed", event.id, extra=logs.about(event))
            answered = _Answered(Answer("INTERRUPTED"))
        # The same row is claimed again only if this claim was taken for abandoned.
        self._in_flight.pop(key, None)
        self._answered[key] = answered
        note = self._keeping_up.add if answered.answer.keeps_up else self._keeping_up.discard
        note(key[1])
        self._service.session.wake(SENDS.name)

    async def _store(self, answered: Mapping[Key, _Answered], tx: Tx) -> None:
        released = await store.release(tx, answered, self._replica)
        await deliveries.record(tx, [(each, answered[each.key].answer) for each in released])
        gone = {key[1]: url for key, (a, url) in answered.items() if a.http_status == GONE}
        await deliveries.disable_gone(tx, gone)

    async def _give_up_abandoned(self, tx: Tx) -> None:
        in_hand = self._in_flight.keys() | self._answered.keys()
        abandoned = await store.release_abandoned(tx, self._replica, in_hand)
        await deliveries.record(tx, [(each, Answer("INTERRUPTED")) for each in abandoned])
