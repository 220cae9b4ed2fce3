"""Takes what a provider says to the service that owns the payment or the method."""

from collections.abc import Mapping, Sequence
from typing import Final

from sparelane.payments.v1 import payments_pb2 as pb
from sparelane.runtime.client import Client

_Route = tuple[str, type[pb.ObserveRequest | pb.ObserveMethodsRequest]]

_ROUTES: Final[Mapping[str, _Route]] = {
    "charge": ("attempts", pb.ObserveRequest),
    "payout": ("payouts", pb.ObserveRequest),
    "refund": ("payouts", pb.ObserveRequest),
    "mandate": ("attempts", pb.ObserveMethodsRequest),
    "setup": ("attempts", pb.ObserveMethodsRequest),
}


async def tell_owners(client: Client, said: Sequence[pb.Observation]) -> list[str]:
    """Gives the verdicts in order, once the owners have committed them."""
    verdicts = {}
    for route in dict.fromkeys(_ROUTES.values()):
        if theirs := [seen for seen in said if _ROUTES.get(seen.kind) == route]:
            owner, request = route
            answer = await client.call(request(observations=theirs), pb.ObserveResponse, to=owner)
            verdicts[route] = iter(answer.verdicts)
    return [next(verdicts[_ROUTES[s.kind]]) if s.kind in _ROUTES else "unmatched" for s in said]
