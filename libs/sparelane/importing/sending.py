"""Sends one batch of a file's rows."""

from sparelane.failure import Failure
from sparelane.files.records import Skipped
from sparelane.files.table import Rejected
from sparelane.importing.api import Api
from sparelane.importing.corrections import reject_corrections
from sparelane.importing.kinds import Kind
from sparelane.importing.outcome import Imported
from sparelane.importing.spool import Entry, Item, Repeat


async def send_batch(
    merchant: Api, kind: Kind, batch: list[Entry], imported: Imported
) -> list[Rejected | Skipped | Repeat]:
    """Counts each row in `imported`, and gives those that were left out."""
    items = [entry for entry in batch if isinstance(entry, Item)]
    try:
        results = iter(await kind.send(merchant, items))
        corrections = await reject_corrections(merchant, batch)
    except Failure as failure:
        row = batch[0].record.row if isinstance(batch[0], Item) else batch[0].row
        raise Failure(
            f"{failure}\nThe import stopped at row {row}. It is safe to run again."
        ) from failure
    left_out = []
    for entry in batch:
        if isinstance(entry, Item):
            if "error" not in (result := next(results)):
                imported.accept(entry.record, result)
                continue
            entry = Rejected(entry.record.row, result["error"]["detail"], entry.record.cells)
        entry = corrections.get(entry.row, entry)
        imported.leave_out(entry)
        left_out.append(entry)
    return left_out
