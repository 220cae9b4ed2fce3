"""Stores what providers say of methods, and tells of each that it stops or frees."""

from collections.abc import Mapping, Sequence
from typing import Final

from sparelane.messages import optional_instant
from sparelane.payments.v1.payments_pb2 import Observation, ObserveMethodsRequest, ObserveResponse
from sparelane.runtime.database import Tx
from sparelane_attempts import setup_checks
from sparelane_attempts.mandate import OPEN, Standing
from sparelane_attempts.mandate_drafts import changing, lock_news, read_standings
from sparelane_attempts.mandate_rules import Change
from sparelane_attempts.standing import News
from sparelane_attempts.store import NAMES, NEWS

_EVENTS: Final[Mapping[Standing, str]] = {
    "active": "mandate.method_resumed",
    "suspended": "mandate.method_suspended",
    "cancelled": "mandate.method_cancelled",
}


async def observe_methods(tx: Tx, request: ObserveMethodsRequest) -> ObserveResponse:
    said = request.observations
    if cues := [seen for seen in said if seen.kind == "setup"]:
        await setup_checks.hear(tx, cues)
    verdicts = iter(await _hear(tx, [seen for seen in said if seen.kind == "mandate"]))
    return ObserveResponse(
        verdicts=(next(verdicts) if s.kind == "mandate" else "noted" for s in said)
    )


async def _hear(tx: Tx, said: Sequence[Observation]) -> list[str]:
    """News of a method that no mandate has yet is kept, and applies as soon as one does."""
    if not said:
        return []
    await lock_news(tx, shared=False)
    history = await read_standings(tx, (seen.reference for seen in said))
    heard = [(news := _news(tx, seen), history.hear(news)) for seen in said]
    await NEWS.insert(tx, [news for news, verdict in heard if verdict != "duplicate"])

    changed = {(news.provider, news.reference) for news, verdict in heard if verdict == "apply"}
    names = await NAMES.having_pairs(tx, ("provider", "reference"), changed)
    async with changing(tx, (name.mandate_id for name in names), ()) as drafts:
        for before in [mandate for mandate in drafts.mandates.values() if mandate.state in OPEN]:
            after = drafts.standings.apply(before)
            moved = (m for m in after.methods if after.saved_as(m) != before.saved_as(m))
            drafts.apply(Change(after, _EVENTS[after.saved_as(m).standing]) for m in moved)
    return [verdict for _, verdict in heard]


def _news(tx: Tx, seen: Observation) -> News:
    return News(
        provider=seen.provider,
        reference=seen.reference,
        event_id=seen.event_id,
        digest=seen.digest,
        state=seen.state,
        code=seen.code,
        effective_at=optional_instant(seen, "effective_at") or tx.now,
        observed_at=tx.now,
    )
