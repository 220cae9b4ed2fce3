"""The time that a stack starts at."""

import logging
from datetime import datetime
from zoneinfo import ZoneInfo

import aiohttp

from sparelane_cli.errors import Failure
from sparelane_cli.stack.ready import Ready

logger = logging.getLogger(__name__)


def parse_clock(text: str) -> datetime:
    """Takes an ISO date or time. One with no offset is in Sydney."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise Failure(
            f"{text!r} is not a date or a time, such as 2027-03-01 or 2027-03-01T09:00."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=ZoneInfo("Australia/Sydney"))


async def catch_up(ready: Ready, clock: datetime) -> None:
    """Moves a stored clock forward to `clock`. One that is already past it stays where it is."""
    to = clock.isoformat()
    async with (
        # The answer comes once all that falls due on the way is done, however much that is.
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as http,
        http.post(
            f"{ready.gateway}/v1/sandbox/clock",
            json={"to": to},
            headers={"Authorization": f"Bearer {ready.operator_key}"},
        ) as response,
    ):
        if response.ok:
            return
        if response.status == 422 and (await response.json()).get("code") == "CLOCK_BACKWARDS":
            logger.warning("The stored clock is already past %s, and stays where it is.", to)
            return
        raise Failure(f"Cannot move the clock to {to}: {await response.text()}")
