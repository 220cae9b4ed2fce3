"""Merchants' settings and the calendar. The other services follow them by event."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import DAYS, settings_of, store_days, store_settings
from sparelane.runtime.reads import page
from sparelane.runtime.writes import Command


async def get_settings(tx: Tx, request: pb.GetSettingsRequest) -> pb.MerchantSettings:
    for settings in (await settings_of(tx, [request.merchant_id])).values():
        return settings
    raise not_found("merchant", request.merchant_id)


async def update_settings(
    tx: Tx, commands: Sequence[Command[Any]]
) -> list[pb.MerchantSettings | Refusal]:
    """Serves UpdateSettings and UpdateTerms, each of which has its own groups of settings."""
    settings = await settings_of(tx, (each.request.merchant_id for each in commands), lock=True)

    def update(request: Any, traceparent: str) -> pb.MerchantSettings | Refusal:
        if (before := settings.get(request.merchant_id)) is None:
            return not_found("merchant", request.merchant_id)
        after = pb.MerchantSettings()
        after.CopyFrom(before)
        groups = {field.name: value for field, value in request.ListFields() if field.message_type}
        after.MergeFrom(pb.MerchantSettings(**groups))
        if after != before:
            after.revision += 1
            settings[after.id] = after
            about = Event(merchant_id=after.id, subject_id=after.id, traceparent=traceparent)
            tx.emit("merchant.updated", after, about)
        return after

    results = [update(each.request, each.traceparent) for each in commands]
    await store_settings(tx, settings.values())
    return results


async def set_banking_days(
    tx: Tx, commands: list[Command[pb.SetBankingDayRequest]]
) -> list[pb.BankingDay]:
    days = [pb.BankingDay(date=each.request.date, open=each.request.open) for each in commands]
    await store_days(tx, days)
    for day, command in zip(days, commands, strict=True):
        tx.emit(
            "calendar.changed", day, Event(subject_id="calendar", traceparent=command.traceparent)
        )
    return days


async def list_banking_days(
    tx: Tx, request: pb.ListBankingDaysRequest
) -> pb.ListBankingDaysResponse:
    days, cursor = await page(tx, DAYS, request, merchant_id=lambda _: sa.true())
    data = [pb.BankingDay(date=str(each.day), open=each.open) for each in days]
    return pb.ListBankingDaysResponse(data=data, next_cursor=cursor)
