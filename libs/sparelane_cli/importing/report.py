"""Says what became of a file's rows."""

from sparelane.files.records import Skipped
from sparelane.files.table import Rejected
from sparelane.importing.outcome import Imported
from sparelane.importing.spool import Repeat
from sparelane.money import dollars
from sparelane_cli.progress import count, say
from sparelane_cli.text import printable


def tell(line: Rejected | Skipped | Repeat) -> None:
    say(f"Row {line.row}: {line.reason}")


def describe(imported: Imported) -> str:
    verb = "Dry run: nothing was stored. Would accept" if imported.dry_run else "Accepted"
    money = f", for {dollars(imported.accepted_cents)}" if imported.accepted_cents else ""
    lines = [f"{verb} {count(imported.accepted, 'row')}{money}."]
    lines += (f"  {number:,} {what}" for number, what in imported.breakdown())
    if imported.repeated:
        lines.append(f"Left out {count(imported.repeated, 'repeated row')}.")
    if imported.skipped:
        rows = count(imported.skipped, "zero or credit row")
        lines.append(
            f"Left out {rows}, for {dollars(imported.skipped_cents)}. "
            "Such a row is never charged, and an earlier bill of its id still stands."
        )
    if imported.rejected and imported.rejects_file:
        where = printable(imported.rejects_file)
        lines.append(f"Correct {count(imported.rejected, 'row')} in {where}, and import that file.")
    return "\n".join(lines)
