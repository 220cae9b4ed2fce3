"""Brings a restored database forward: merchants, their settings, and the end of any key."""

from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.gateway.v1 import keys_pb2
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.messages import data_of, from_message, optional_instant
from sparelane.rows import replace
from sparelane.runtime import merchants
from sparelane.runtime.auth import KEY_ENDED, tell_replicas
from sparelane.runtime.database import Tx
from sparelane.runtime.service import Redo
from sparelane_gateway.keys import KEYS
from sparelane_gateway.merchants import MERCHANTS, Merchant

# No event holds a key's digest, so a call that issues a key counts as lost.
_CALLS: Final = ("UpdateSettings", "UpdateTerms", "SetBankingDay", "RevokeKey")


async def _redo_merchants(tx: Tx, events: list[Event]) -> None:
    told = (data_of(event, MerchantSettings) for event in events)
    rows = [from_message(Merchant, each, created_at=tx.now) for each in told]
    await MERCHANTS.insert(tx, rows, on_conflict="DO NOTHING")
    await merchants.note_settings(tx, events)


async def _end_keys(tx: Tx, events: list[Event]) -> None:
    loaded = await KEYS.by_id(tx, (event.subject_id for event in events))
    keys = dict(loaded)
    for told in (data_of(event, keys_pb2.Key) for event in events if event.subject_id in keys):
        keys[told.id] = replace(
            keys[told.id],
            expires_at=optional_instant(told, "expires_at"),
            revoked_at=optional_instant(told, "revoked_at"),
        )
    await KEYS.save(tx, keys, loaded=loaded)


REDO: Final = Redo(
    {
        merchants.SETTINGS_CHANGED: _redo_merchants,
        merchants.CALENDAR_CHANGED: merchants.note_days,
        KEY_ENDED: _end_keys,
    },
    calls=_CALLS,
    finish=lambda tx: tell_replicas(tx, []),
)
