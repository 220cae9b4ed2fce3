"""Connects a service to its provider, and what the provider says to each payment's owner."""

from collections.abc import Mapping, Sequence
from typing import Final

from sparelane.payments.v1.payments_pb2 import Observation, ObserveRequest, ObserveResponse
from sparelane.provider.adapter import Adapter
from sparelane.provider.payment import Kind
from sparelane.provider.sandbox import SandboxAdapter
from sparelane.runtime.client import Client
from sparelane.runtime.service import Service

_OWNERS: Final[Mapping[Kind, str]] = {"charge": "attempts", "payout": "payouts"}


def connect_provider(service: Service) -> Adapter:
    adapter = SandboxAdapter()
    service.on_stop.append(adapter.close)
    return adapter


async def tell_owners(client: Client, said: Sequence[tuple[Kind, Observation]]) -> list[str]:
    """Gives the verdicts in order, once the owners have committed them."""
    verdicts = {}
    for kind, owner in _OWNERS.items():
        if observations := [seen for about, seen in said if about == kind]:
            request = ObserveRequest(observations=observations)
            verdicts[kind] = iter((await client.call(request, ObserveResponse, to=owner)).verdicts)
    return [next(verdicts[kind]) for kind, _ in said]
