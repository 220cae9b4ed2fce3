"""What the statement shows of files and their lines: the bank's word, unless matched by hand."""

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
            await moves.presume(tx, file, "confirm", person=_person(each), evidence=_evidence(each))


def _person(seen: Sighting) -> str:
    return seen.decided_by or STATEMENT


def _evidence(seen: Sighting) -> str:
    return f"{seen.reason} ({seen.line_id})" if seen.reason else seen.line_id


async def _confirm_lines(owner: Owner[P], tx: Tx, told: list[Sighting]) -> None:
    """For a bank that shows each line of a file by itself."""
    if not told:
        return
    files = await FILES.by_id(tx, (each.file_id for each in told))
    for file_id, first in {each.file_id: each for each in reversed(told)}.items():
        await moves.presume(
            tx, [files[file_id]], "lodge", person=_person(first), evidence=_evidence(first)
        )
    files, calendar = await FILES.by_id(tx, files), await read_calendar(tx)
    holds = {key: timestamp(hold_ends_at(calendar, file)) for key, file in files.items()}
    named = any_of(LINES.c.reference, (each.reference for each in told))
    lines = {line.reference: line for line in await LINES.lock(tx, named)}
    (behind, state), confirmed, said = FOLLOWERS["CONFIRMED"], {}, []
    for each in told:
        line = lines[each.reference]
        # Any other amount is heard as a mismatch, and leaves the line as it is.
        if each.amount_cents == line.amount_cents:
            if line.state not in behind or line.id in confirmed:
                continue
            confirmed[line.id] = replace(line, state=state)
        is_debit = direction_of(line.reference) == "debit"
        said.append(
            Observation(
                payment_id=line.payment_id,
                state="succeeded",
                source="operator" if each.decided_by else "statement",
                reference=line.reference,
                amount_cents=each.amount_cents,
                note=f"{_person(each)}: {_evidence(each)}",
                eligible_at=holds[each.file_id] if is_debit else None,
            )
        )
    await LINES.update(tx, list(confirmed.values()))
    await observe(tx, owner, [Heard(seen, None, "pending") for seen in said])
