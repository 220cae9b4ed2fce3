"""Queues webhooks and delivers them. One stays due until the platform has answered for it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Final

import aiohttp

from sparelane.runtime.database import Tx
from sparelane.runtime.faults import log
from sparelane_sandbox.records import Announcement, Webhook
from sparelane_sandbox.store import WEBHOOKS
from sparelane_sandbox.wire import Wire

DELIVERED: Final = "webhooks.delivered"

_IN_FLIGHT_MAX: Final = 128
_TIMEOUT_SECONDS: Final = 30


async def enqueue(tx: Tx, wires: Mapping[str, Wire], announcements: Sequence[Announcement]) -> None:
    """Repeats follow all the first copies, so that they interleave."""
    firsts, repeats = [], []
    for news in announcements:
        wire = wires[news.payment.provider]
        event_id = wire.new_id("event")
        if (body := wire.webhook_body(event_id, news)) is None:
            continue
        webhook = Webhook(
            provider=wire.name,
            event_id=event_id,
            subject_id=news.payment.id,
            body=body,
            due_at=news.send_at,
        )
        firsts.append(webhook)
        repeats += [webhook] * (news.copies - 1)
    await WEBHOOKS.insert(tx, firsts + repeats)


async def forget(tx: Tx, done: list[Webhook]) -> None:
    await WEBHOOKS.delete(tx, [webhook.number for webhook in done])
    tx.woken.add(DELIVERED)


class Courier:
    def __init__(self, public_url: str, wires: Mapping[str, Wire]) -> None:
        self._url = public_url.rstrip("/")
        self._wires = wires

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_IN_FLIGHT_MAX),
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._http.close()

    async def deliver(self, due: list[Webhook]) -> list[Webhook]:
        """Returns those that are done with. If there are none it raises, to be retried."""
        by_payment = defaultdict(list)
        for webhook in sorted(due, key=attrgetter("due_at", "number")):
            is_alone = self._wires[webhook.provider].events_per_webhook == 1
            by_payment[webhook.subject_id if is_alone else webhook.provider].append(webhook)
        done: list[Webhook] = []

        async def work(queues: Iterator[list[Webhook]]) -> None:
            # A failure ends the worker, so that a platform that is down is not flooded.
            for queue in queues:
                wire = self._wires[queue[0].provider]
                for start in range(0, len(queue), wire.events_per_webhook):
                    some = queue[start : start + wire.events_per_webhook]
                    await self._post(wire.bundle(some))
                    done.extend(some)

        queues = iter(by_payment.values())
        workers = [work(queues) for _ in range(min(len(by_payment), _IN_FLIGHT_MAX))]
        errors = await asyncio.gather(*workers, return_exceptions=True)
        if not done:
            raise ConnectionError(f"no webhook was acknowledged: {errors[0]!r}")
        return done

    async def _post(self, webhook: Webhook) -> None:
        headers = {"content-type": "application/json"} | self._wires[webhook.provider].sign(webhook)
        url = f"{self._url}/v1/webhooks/{webhook.provider}"
        post = self._http.post(url, data=webhook.body, headers=headers, allow_redirects=False)
        async with post as response:
            await response.read()
        if 400 <= response.status < 500 and response.status != 429:
            log.warning("webhook %s is dropped: answered %d", webhook.event_id, response.status)
        elif response.status >= 300:
            raise ConnectionError(f"answered {response.status}")
