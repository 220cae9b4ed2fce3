"""A service's own copy of merchants' settings and the calendar, which the gateway publishes."""

from collections.abc import Awaitable, Callable, Iterable
from datetime import date
from typing import Any, Final

from sparelane.calendar import Calendar
from sparelane.core.v1.core_pb2 import Event
from sparelane.gateway.v1.gateway_pb2 import BankingDay, MerchantSettings
from sparelane.messages import data_of
from sparelane.rows import Row
from sparelane.runtime.consumer import Consumer, Handlers
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.service import Service
from sparelane.runtime.sql import Statement
from sparelane.runtime.tables import Table
from sparelane.runtime.writes import Command


class StoredSettings(Row):
    id: str
    settings: bytes


class CorrectedDay(Row):
    day: date
    open: bool


SETTINGS: Final = Table("merchant_settings", StoredSettings)
DAYS: Final = Table("banking_days", CorrectedDay, key=["day"])
_ALL_DAYS: Final = Statement(DAYS.query())

SETTINGS_CHANGED: Final = ("merchant.created", "merchant.updated")
CALENDAR_CHANGED: Final = ("calendar.changed",)


def follow_gateway(
    service: Service, changed: Callable[[Tx, list[Event]], Awaitable[None]] | None = None
) -> Consumer:
    """`changed` gets the events once the copy is up to date."""
    handlers = {SETTINGS_CHANGED: note_settings, CALENDAR_CHANGED: note_days}
    also: Handlers = {SETTINGS_CHANGED + CALENDAR_CHANGED: changed} if changed else {}
    return service.consume("gateway", {**handlers, **also})


async def await_merchants(
    database: Database, gateway: Consumer, commands: list[Command[Any]]
) -> list[Any]:
    """A merchant's first request can arrive before the event that announces the merchant."""
    wanted = {command.request.merchant_id for command in commands}
    if wanted - (await database.transact(lambda tx: SETTINGS.by_id(tx, wanted))).keys():
        await gateway.catch_up()
    return [command.request for command in commands]


async def settings_of(
    tx: Tx, merchant_ids: Iterable[str], *, lock: bool = False
) -> dict[str, MerchantSettings]:
    """A merchant that has only just been created may be missing."""
    stored = await SETTINGS.by_id(tx, merchant_ids, lock=lock)
    return {key: MerchantSettings.FromString(row.settings) for key, row in stored.items()}


async def read_calendar(tx: Tx) -> Calendar:
    days = await DAYS.fetch(tx, _ALL_DAYS)
    opened = frozenset(each.day for each in days if each.open)
    return Calendar(opened, frozenset(each.day for each in days) - opened)


async def store_settings(tx: Tx, changed: Iterable[MerchantSettings]) -> None:
    rows = {s.id: StoredSettings(id=s.id, settings=s.SerializeToString()) for s in changed}
    replacing = "(id) DO UPDATE SET settings = excluded.settings"
    await SETTINGS.insert(tx, rows.values(), on_conflict=replacing)


async def store_days(tx: Tx, days: Iterable[BankingDay]) -> None:
    rows = {d.date: CorrectedDay(day=date.fromisoformat(d.date), open=d.open) for d in days}
    await DAYS.insert(tx, rows.values(), on_conflict="(day) DO UPDATE SET open = excluded.open")


async def note_settings(tx: Tx, events: list[Event]) -> None:
    await store_settings(tx, (data_of(event, MerchantSettings) for event in events))


async def note_days(tx: Tx, events: list[Event]) -> None:
    await store_days(tx, (data_of(event, BankingDay) for event in events))
