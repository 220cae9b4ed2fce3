"""Takes an erased payer's bank account out of their payments, and out of the files they went in."""

from collections import defaultdict

from sparelane.core.v1.runtime_pb2 import ErasePayersRequest, ErasureHold
from sparelane.provider.aba import writing
from sparelane.provider.aba.store import LINES, Contents
from sparelane.provider.payment import LIVE, P, without_account
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, any_of


async def erase_accounts(
    table: Table[P], contents: Contents, tx: Tx, request: ErasePayersRequest
) -> list[ErasureHold]:
    """A payment that may yet move money keeps its account, and holds the erasure up."""
    holds, erased = [], []
    for payment in await table.lock(tx, any_of(table.c.subject_id, request.bill_ids)):
        digested = without_account(rail=payment.rail, token=payment.destination)
        if payment.status in LIVE or payment.doubt:
            holds.append(ErasureHold(bill_id=payment.subject_id, reason="PAYMENT_IN_PROGRESS"))
        elif digested != payment.destination:
            erased.append(replace(payment, destination=digested))
    if request.dry_run:
        return holds
    await table.update(tx, erased)

    by_file = defaultdict(set)
    for line in await LINES.select(tx, any_of(LINES.c.payment_id, (each.id for each in erased))):
        if line.file_id:
            by_file[line.file_id].add(line.reference)
    for file_id, references in sorted(by_file.items()):
        await contents.rewrite(tx, file_id, writing.without_accounts(references))
    return holds
