"""Stops the files that replaced a cancelled one, when that turns out to have reached the bank."""

from typing import Final

import sqlalchemy as sa

from sparelane.provider.aba.file import ID_KINDS, BankFile
from sparelane.provider.aba.store import FILES, LINES
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of

CASE: Final = "CANCELLED_FILE_LODGED"


def refusal(file: BankFile) -> Refusal:
    advice = "Cancel it. If the bank has it already, lodge it with `despite_repeats`."
    detail = f"{_warning(file)} {advice}" if file.state == "ISSUED" else _warning(file)
    return Refusal("FAILED_PRECONDITION", "BANK_FILE_REPEATS", detail)


def _warning(file: BankFile) -> str:
    earlier = ", ".join(file.repeats)
    return f"{file.id} may repeat payments of {earlier}, which reached the bank though cancelled."


async def mark(tx: Tx, revived: BankFile) -> list[str]:
    """Gives their ids. Each has its own case, which outlasts the confirmation of `revived`."""
    marked = [
        replace(file, repeats=(*file.repeats, revived.id))
        for file in await _unfinished(tx, revived)
        # What a file is yet to hold cannot be known.
        if file.state == "PREPARING" or await _overlaps(tx, file, revived)
    ]
    await FILES.update(tx, marked)
    for file in marked:
        detail = f"{_warning(file)} Cancel it, or have the bank stop it."
        tx.raise_case(CASE, file.id, file, detail, file.total_cents)
    return [file.id for file in marked]


async def unmark(tx: Tx, refused: BankFile) -> None:
    freed = [
        replace(file, repeats=tuple(each for each in file.repeats if each != refused.id))
        for file in await _unfinished(tx, refused)
        if refused.id in file.repeats
    ]
    await FILES.update(tx, freed)
    for file in freed:
        if not (file.repeats or file.is_revived):
            tx.clear_case(CASE, file.id, file)


async def _unfinished(tx: Tx, besides: BankFile) -> list[BankFile]:
    unfinished = any_of(FILES.c.state, ("PREPARING", "ISSUED", "LODGED"))
    return await FILES.lock(tx, unfinished, FILES.c.id != besides.id)


async def _overlaps(tx: Tx, file: BankFile, revived: BankFile) -> bool:
    c = LINES.c
    # A debit is replaced under its bill. A payout or a refund keeps only its merchant.
    shared = c.subject_id if file.id.startswith(ID_KINDS["debit"]) else c.merchant_id
    later = sa.select(shared).where(c.file_id == file.id, c.queued_at >= revived.created_at)
    both = later.intersect(sa.select(shared).where(c.file_id == revived.id))
    return await tx.db.scalar(both.limit(1)) is not None
