"""Rows that correct a bill to nothing. No amendment can say so, and the bill is still charged."""

import asyncio
from typing import Final

from sparelane.batches import batches
from sparelane.files.records import Record, Skipped
from sparelane.files.table import Rejected
from sparelane.importing.api import Api
from sparelane.importing.spool import Entry

_LOOK_UPS_AT_ONCE: Final = 16


async def reject_corrections(merchant: Api, batch: list[Entry]) -> dict[int, Rejected]:
    """By row: the zero and credit rows whose bill may yet be charged."""
    records = (each.corrects for each in batch if isinstance(each, Skipped) and each.corrects)
    rejected: dict[int, Rejected] = {}
    for some in batches(records, _LOOK_UPS_AT_ONCE):
        found = await asyncio.gather(*(_check(merchant, record) for record in some))
        rejected |= {each.row: each for each in found if each}
    return rejected


async def _check(merchant: Api, record: Record) -> Rejected | None:
    external_id = record.body["external_id"]
    for bill in (await merchant.get("/v1/bills", external_id=external_id))["data"]:
        superseded = bill["version"] > record.body.get("version", bill["version"])
        if not superseded and bill["state"] not in ("CANCELLED", "COLLECTED"):
            reason = (
                f"a zero or credit amount cannot amend bill {external_id!r}, which is still to be "
                f"charged; cancel the bill ({bill['id']})"
            )
            return Rejected(record.row, reason, record.cells)
    return None
