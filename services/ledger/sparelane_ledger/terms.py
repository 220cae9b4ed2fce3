"""Every set of terms that each merchant has had, so that a late report changes no price."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.defaults import default_settings
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings, Terms
from sparelane.messages import data_of, instant
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, any_of


class Agreed(Row):
    merchant_id: str
    revision: int
    effective_at: datetime
    terms: bytes


TERMS: Final = Table("terms", Agreed, key=["merchant_id", "revision"])
_DEFAULT: Final = default_settings().terms


async def keep_terms(tx: Tx, events: list[Event]) -> None:
    rows = [
        Agreed(
            merchant_id=event.merchant_id,
            revision=(settings := data_of(event, MerchantSettings)).revision,
            effective_at=instant(event.occurred_at),
            terms=settings.terms.SerializeToString(),
        )
        for event in events
    ]
    await TERMS.insert(tx, rows)


class TermsHistory:
    def __init__(self, rows: Iterable[Agreed]) -> None:
        self._oldest_first: defaultdict[str, list[tuple[datetime, Terms]]] = defaultdict(list)
        for row in rows:
            self._oldest_first[row.merchant_id].append(
                (row.effective_at, Terms.FromString(row.terms))
            )

    def at(self, merchant_id: str, time: datetime) -> Terms:
        newest_first = reversed(self._oldest_first[merchant_id])
        return next((terms for since, terms in newest_first if since <= time), _DEFAULT)


async def read_terms(tx: Tx, merchant_ids: set[str]) -> TermsHistory:
    theirs = any_of(TERMS.c.merchant_id, merchant_ids)
    return TermsHistory(await TERMS.select(tx, theirs) if merchant_ids else ())
