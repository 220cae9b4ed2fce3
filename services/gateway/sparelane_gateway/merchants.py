"""Merchants."""

from datetime import datetime
from functools import cache
from typing import Final
from zoneinfo import available_timezones

from sparelane.calendar import SYDNEY
from sparelane.core.v1.core_pb2 import Event
from sparelane.defaults import default_settings
from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.refusal import Refusal, not_found
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import store_settings
from sparelane.runtime.reads import page
from sparelane.runtime.tables import Table
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_gateway.keys import Ring


class Merchant(Row):
    id: str
    name: str
    time_zone: str
    created_at: datetime


MERCHANTS: Final = Table("merchants", Merchant)

_time_zones = cache(available_timezones)


async def create_merchants(
    tx: Tx, commands: list[Command[pb.CreateMerchantRequest]]
) -> list[pb.Merchant | Refusal]:
    merchants, settings, ring = [], [], Ring(tx, {})

    def create(command: Command[pb.CreateMerchantRequest]) -> pb.Merchant | Refusal:
        request, traceparent = command.request, command.traceparent
        if request.time_zone and request.time_zone not in _time_zones():
            return invalid([f"time_zone: {request.time_zone!r} is not a name like Australia/Perth"])
        merchant = Merchant(
            id=new_id("mer"),
            name=request.name,
            time_zone=request.time_zone or SYDNEY.key,
            created_at=tx.now,
        )
        person = request.person or "Owner"
        key = ring.issue(
            command, merchant_id=merchant.id, name="First key", person=person, role="ADMIN"
        )
        if isinstance(key, Refusal):
            return key
        merchants.append(merchant)
        about = Event(merchant_id=merchant.id, subject_id=merchant.id, traceparent=traceparent)
        own = default_settings()
        own.MergeFrom(to_message(pb.MerchantSettings, merchant))
        settings.append(own)
        tx.emit("merchant.created", own, about)
        return to_message(pb.Merchant, merchant, api_key=key.secret)

    results = [create(command) for command in commands]
    await MERCHANTS.insert(tx, merchants)
    await ring.save()
    await store_settings(tx, settings)
    return results


async def list_merchants(tx: Tx, request: pb.ListMerchantsRequest) -> pb.ListMerchantsResponse:
    merchants, cursor = await page(tx, MERCHANTS, request)
    data = [to_message(pb.Merchant, merchant) for merchant in merchants]
    return pb.ListMerchantsResponse(data=data, next_cursor=cursor)


async def get_merchant(tx: Tx, request: pb.GetMerchantRequest) -> pb.Merchant:
    for merchant in (await MERCHANTS.by_id(tx, [request.merchant_id])).values():
        return to_message(pb.Merchant, merchant)
    raise not_found("merchant", request.merchant_id)
