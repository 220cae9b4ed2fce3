"""A code or a link that a payer is waiting for. It passes any bill run, and is stored nowhere."""

import asyncio
from datetime import datetime
from typing import Final
from zoneinfo import ZoneInfo

from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.ids import new_id
from sparelane.notifier.v1.notifier_pb2 import SendPayerMailRequest, SendPayerMailResponse
from sparelane.refusal import Refusal
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.service import Service
from sparelane_notifier.mail import Person, is_address
from sparelane_notifier.mail_server import CONNECTIONS_MAX, MailServer, MailSettings
from sparelane_notifier.notices_text import address_mail, write_payer_mail

# Less than the time after which the caller gives up.
_PATIENCE_SECONDS: Final = 12


class PayerMail:
    def __init__(self, service: Service, gateway: Consumer) -> None:
        self._transact = service.database.transact
        self._gateway = gateway
        self._settings = MailSettings()
        self._connections = asyncio.Semaphore(CONNECTIONS_MAX)

    async def send(self, request: SendPayerMailRequest) -> SendPayerMailResponse:
        if not is_address(request.email):
            raise _not_sent("BAD_ADDRESS")
        merchant, now = await self._merchant(request.merchant_id)
        server = MailServer(self._settings)
        mail = address_mail(
            write_payer_mail(request, merchant),
            merchant,
            sender=server.sender,
            to=Person(request.name, request.email),
            key=new_id("mail"),
            at=now.astimezone(ZoneInfo(merchant.time_zone)),
        )
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS), self._connections:
                (result,) = (await server.send([mail], now=now)).values()
        except TimeoutError:
            raise _not_sent("TIMED_OUT") from None
        finally:
            await server.close()
        if result.outcome != "SENT":
            raise _not_sent(result.reason)
        return SendPayerMailResponse()

    async def _merchant(self, merchant_id: str) -> tuple[MerchantSettings, datetime]:
        async def read(tx: Tx) -> tuple[dict[str, MerchantSettings], datetime]:
            return await settings_of(tx, [merchant_id]), tx.now

        known, now = await self._transact(read)
        if not known:
            await self._gateway.catch_up()
            known, now = await self._transact(read)
        if not known:
            raise _not_sent("UNKNOWN_MERCHANT")
        return known[merchant_id], now


def _not_sent(reason: str) -> Refusal:
    return Refusal("UNAVAILABLE", "MAIL_NOT_SENT", f"The mail was not sent: {reason}.")
