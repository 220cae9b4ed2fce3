"""Queues webhooks and delivers them. One stays due until the platform has answered for it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter
from typing import Final

import aiohttp
import standardwebhooks

from sparelane.ids import new_id
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import log
from sparelane_sandbox.lifecycle import Announcement
from sparelane_sandbox.records import Webhook
from sparelane_sandbox.store import WEBHOOKS
from sparelane_sandbox.wire import webhook_body

DELIVERED: Final = "webhooks.delivered"

_IN_FLIGHT_MAX: Final = 128
_TIMEOUT_SECONDS: Final = 30


async def enqueue(tx: Tx, announcements: Sequence[Announcement]) -> None:
    """Repeats follow all the first copies, so that they interleave."""
    firsts, repeats = [], []
    for payment, send_at, copies in announcements:
        body = webhook_body(payment)
        webhook = Webhook(event_id=new_id("evt"), subject_id=payment.id, body=body, due_at=send_at)
        firsts.append(webhook)
        repeats += [webhook] * (copies - 1)
    await WEBHOOKS.insert(tx, firsts + repeats)


async def forget(tx: Tx, done: list[Webhook]) -> None:
    await WEBHOOKS.delete(tx, [webhook.number for webhook in done])
    tx.woken.add(DELIVERED)


class Courier:
    def __init__(self, url: str, secret: str) -> None:
        self._url = url
        self._signer = standardwebhooks.Webhook(secret)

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
            by_payment[webhook.subject_id].append(webhook)
        done: list[Webhook] = []

        async def work(queues: Iterator[list[Webhook]]) -> None:
            # A failure ends the worker, so that a platform that is down is not flooded.
            for queue in queues:
                for webhook in queue:
                    await self._post(webhook)
                    done.append(webhook)

        queues = iter(by_payment.values())
        workers = [work(queues) for _ in range(min(len(by_payment), _IN_FLIGHT_MAX))]
        errors = await asyncio.gather(*workers, return_exceptions=True)
        if not done:
            raise ConnectionError(f"no webhook was acknowledged: {errors[0]!r}")
        return done

    async def _post(self, webhook: Webhook) -> None:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": webhook.event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(webhook.event_id, now, webhook.body),
        }
        post = self._http.post(self._url, data=webhook.body, headers=headers, allow_redirects=False)
        async with post as response:
            await response.read()
        if 400 <= response.status < 500 and response.status != 429:
            log.warning("webhook %s is dropped: answered %d", webhook.event_id, response.status)
        elif response.status >= 300:
            raise ConnectionError(f"answered {response.status}")
