"""A payer's own changes take the same path as a merchant's, and are recorded as the payer's."""

from typing import Final, cast

from google.protobuf.message import Message

from sparelane.core.v1.core_pb2 import MERCHANT
from sparelane.runtime import contracts
from sparelane.runtime.auth import Caller
from sparelane.runtime.service import Service

PAYER: Final = "payer"


async def act_as_payer(service: Service, merchant_id: str, request: Message) -> Message:
    """The caller has checked the payer's proof, and that `request` names only what is theirs."""
    caller = Caller(MERCHANT, merchant_id, person=PAYER, hands=(PAYER,), key_id=PAYER)
    handle = service.handlers[contracts.find(type(request), service.name)]
    return cast(Message, await handle(caller, request))
