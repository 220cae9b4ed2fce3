"""Takes what a provider says to each payment's owner."""

from collections.abc import Mapping, Sequence
from typing import Final

from sparelane.payments.v1.payments_pb2 import Observation, ObserveRequest, ObserveResponse
from sparelane.runtime.client import Client

_OWNERS: Final[Mapping[str, str]] = {"charge": "attempts", "payout": "payouts", "refund": "payouts"}


async def tell_owners(client: Client, said: Sequence[Observation]) -> list[str]:
    """Gives the verdicts in order, once the owners have committed them."""
    verdicts = {}
    for owner in dict.fromkeys(_OWNERS.values()):
        if theirs := [seen for seen in said if _OWNERS.get(seen.kind) == owner]:
            answer = await client.call(
                ObserveRequest(observations=theirs), ObserveResponse, to=owner
            )
            verdicts[owner] = iter(answer.verdicts)
    return [next(verdicts[_OWNERS[s.kind]]) if s.kind in _OWNERS else "unmatched" for s in said]
