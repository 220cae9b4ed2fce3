"""Merchants and their keys. Only a key's digest is kept."""

import secrets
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
from sparelane.runtime.auth import MERCHANT_KEY_PREFIX, key_digest
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import store_settings
from sparelane.runtime.tables import Table
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command


class Merchant(Row):
    id: str
    name: str
    time_zone: str
    created_at: datetime


class ApiKey(Row):
    digest: bytes
    merchant_id: str
    created_at: datetime


MERCHANTS: Final = Table("merchants", Merchant)
API_KEYS: Final = Table("api_keys", ApiKey, key=["digest"])

_time_zones = cache(available_timezones)


async def create_merchants(
    payout_account: str, tx: Tx, commands: list[Command[pb.CreateMerchantRequest]]
) -> list[pb.Merchant | Refusal]:
    merchants, keys, settings = [], [], []

    def create(request: pb.CreateMerchantRequest, traceparent: str) -> pb.Merchant | Refusal:
        if request.time_zone and request.time_zone not in _time_zones():
            return invalid([f"time_zone: {request.time_zone!r} is not a name like Australia/Perth"])
        merchant = Merchant(
            id=new_id("mer"),
            name=request.name,
            time_zone=request.time_zone or SYDNEY.key,
            created_at=tx.now,
        )
        key = MERCHANT_KEY_PREFIX + secrets.token_urlsafe(32)
        merchants.append(merchant)
        keys.append(ApiKey(digest=key_digest(key), merchant_id=merchant.id, created_at=tx.now))
        about = Event(merchant_id=merchant.id, subject_id=merchant.id, traceparent=traceparent)
        own = default_settings()
        own.MergeFrom(to_message(pb.MerchantSettings, merchant, payout_account=payout_account))
        settings.append(own)
        tx.emit("merchant.created", own, about)
        return to_message(pb.Merchant, merchant, api_key=key)

    results = [create(each.request, each.traceparent) for each in commands]
    await MERCHANTS.insert(tx, merchants)
    await API_KEYS.insert(tx, keys)
    await store_settings(tx, settings)
    return results


async def get_merchant(tx: Tx, request: pb.GetMerchantRequest) -> pb.Merchant:
    for merchant in (await MERCHANTS.by_id(tx, [request.merchant_id])).values():
        return to_message(pb.Merchant, merchant)
    raise not_found("merchant", request.merchant_id)


async def authenticate(tx: Tx, request: pb.AuthenticateRequest) -> pb.AuthenticateResponse:
    keys = await API_KEYS.select(tx, API_KEYS.c.digest == request.key_digest)
    return pb.AuthenticateResponse(merchant_id=keys[0].merchant_id if keys else "")
