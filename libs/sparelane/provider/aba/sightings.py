"""What the bank's statement shows of files and their lines. It is the bank's own word."""

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, timestamp
from sparelane.payments.v1.bank_files_pb2 import Sighting
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.aba import moves
from sparelane.provider.aba.file import FOLLOWERS, STATEMENT, direction_of, hold_ends_at
from sparelane.provider.aba.returns import Returns, Told
from sparelane.provider.aba.store import FILES, LINES
from sparelane.provider.desk import Owner
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import P
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import read_calendar
from sparelane.runtime.tables import any_of


async def note_sightings(owner: Owner[P], returns: Returns[P], tx: Tx, events: list[Event]) -> None:
    told = [data_of(event, Sighting) for event in events]
    # The others are the other owner's.
    files = await FILES.by_id(tx, (each.file_id for each in told), lock=True)
    if not (told := [each for each in told if each.file_id in files]):
        return
    await _confirm_lines(owner, tx, [e for e in told if e.reference and not e.return_code])
    if back := [each for each in told if each.return_code]:
        came_back = [Told(e.reference, e.return_code, e.amount_cents) for e in back]
        await returns.hear(tx, came_back, STATEMENT, "A return.")
    for each in told:
        if not each.reference:
            file = await FILES.select(tx, FILES.c.id == each.file_id)
            await moves.presume(tx, file, "confirm", person=STATEMENT, evidence=each.line_id)


async def _confirm_lines(owner: Owner[P], tx: Tx, told: list[Sighting]) -> None:
    """For a bank that shows each line of a file by itself."""
    if not told:
        return
    files = await FILES.by_id(tx, (each.file_id for each in told))
    await moves.presume(tx, files.values(), "lodge", person=STATEMENT, evidence=told[0].line_id)
    files, calendar = await FILES.by_id(tx, files), await read_calendar(tx)
    holds = {key: timestamp(hold_ends_at(calendar, file)) for key, file in files.items()}
    shown, (behind, state) = {each.reference: each for each in told}, FOLLOWERS["CONFIRMED"]
    lines = await LINES.lock(tx, any_of(LINES.c.reference, shown), any_of(LINES.c.state, behind))
    await LINES.update(tx, [replace(line, state=state) for line in lines])
    said = [
        Observation(
            payment_id=line.payment_id,
            state="succeeded",
            source="statement",
            reference=line.reference,
            amount_cents=shown[line.reference].amount_cents,
            note=f"{STATEMENT}: {shown[line.reference].line_id}",
            eligible_at=holds[line.file_id] if direction_of(line.reference) == "debit" else None,
        )
        for line in lines
    ]
    await observe(tx, owner, [Heard(seen, None, "pending") for seen in said])
