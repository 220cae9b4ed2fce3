"""Takes what people wrote about an erased payer out of the cases on their bills."""

from sparelane.core.v1.runtime_pb2 import ErasePayersRequest, ErasureHold
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.idempotency import Memory
from sparelane.runtime.personal import ERASED
from sparelane.runtime.tables import any_of
from sparelane_reconciler.store import CASES, NOTES, Note


async def erase_notes(memory: Memory, tx: Tx, request: ErasePayersRequest) -> list[ErasureHold]:
    """No merchant may learn of a security case, or change what is kept of one."""
    cases = await CASES.select(
        tx, any_of(CASES.c.subject_id, request.bill_ids), CASES.c.owner != "security"
    )
    resolved = [case.id for case in cases if case.state == "RESOLVED"]
    notes = filter(_is_erasable, await NOTES.lock(tx, any_of(NOTES.c.case_id, resolved)))
    await NOTES.update(tx, [replace(note, text=ERASED, reference="") for note in notes])
    await memory.erase(tx, resolved)
    return [ErasureHold(bill_id=c.bill_id, reason="CASE_OPEN") for c in cases if c.state == "OPEN"]


def _is_erasable(note: Note) -> bool:
    """An operator's evidence and reasons are the record of a decision about money, and stay."""
    if note.kind in ("ASSIGNMENT", "LOOK_UP"):
        return False
    return note.kind == "COMMENT" or not note.operator
