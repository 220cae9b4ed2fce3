"""Brings a service up to date before a payment that has waited is let go."""

from typing import Final, TypeVar

from sparelane.ledger.v1.ledger_pb2 import ReserveRequest, ReserveResponse
from sparelane.runtime.service import Service

T = TypeVar("T")

# The services that can take away the authority for a payment.
AUTHORITIES: Final = ("gateway", "bills", "ledger")


async def hear_objections(service: Service, commands: T) -> T:
    """A cancellation, pause or dispute that has come by now must count."""
    if service.name == "payouts":
        # Even with no claims, the ledger first books all that is known elsewhere.
        await service.client.call(ReserveRequest(), ReserveResponse)
    for consumer in service.consumers:
        if consumer.producer in AUTHORITIES:
            await consumer.catch_up()
    return commands
