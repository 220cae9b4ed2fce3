"""What becomes of a correction, and who is told."""

from collections.abc import Collection

from sparelane.messages import to_message
from sparelane.money import dollars
from sparelane.payments.v1 import corrections_pb2 as pb
from sparelane.provider.marks import NEEDS_APPROVAL
from sparelane.provider.store import CORRECTIONS, Correction, CorrectionState
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of


def reach(tx: Tx, correction: Correction, state: CorrectionState) -> Correction:
    """Tells of the move. The event leaves out the operator's words, as merchants see timelines."""
    moved = replace(correction, state=state, changed_at=tx.now)
    told = to_message(pb.Correction, moved, reason="", evidence="")
    tx.emit(f"correction.{state.lower()}", told, moved)
    if state == "APPLIED":
        tx.count("manual_corrections", moved.provider, moved.new_state)
    if state == "WAITING":
        detail = f"A correction of {dollars(moved.amount_cents)} waits for a second person."
        tx.raise_case(NEEDS_APPROVAL, moved.id, moved, detail, moved.amount_cents)
    elif correction.state == "WAITING" and correction.needs_approval:
        tx.clear_case(NEEDS_APPROVAL, moved.id, moved)
    return moved


async def overtake(
    tx: Tx, payment_ids: Collection[str], *, was: CorrectionState, becomes: CorrectionState
) -> None:
    """For what the evidence does to a correction. The payments must be locked."""
    if payment_ids:
        c = CORRECTIONS.c
        found = await CORRECTIONS.select(tx, any_of(c.payment_id, payment_ids), c.state == was)
        await CORRECTIONS.update(tx, [reach(tx, each, becomes) for each in found])
