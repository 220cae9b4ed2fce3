"""`bills import`: submits a file's rows a batch at a time, and counts what became of them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

import msgspec

from sparelane.money import dollars
from sparelane_cli.errors import Failure
from sparelane_cli.files.bills import BillRow, Rejected, read_bills
from sparelane_cli.progress import count, say
from sparelane_cli.rest import Api, Json, Refused, batches, connect
from sparelane_cli.stack.ready import read_ready

# Keeps memory flat when every row is bad. Standard error gets them all.
REJECTIONS_KEPT_MAX: Final = 1000


class Imported(msgspec.Struct):
    """Counts rows, so that the total can be checked against the file's own column."""

    accepted: int = 0
    accepted_cents: int = 0
    uncovered: int = 0
    overdue: int = 0
    # Accepted while the mandates could not be read. The service checks them later.
    unchecked: int = 0
    rejected: int = 0
    rejections: list[Rejected] = []

    def accept(self, bill: Json) -> None:
        self.accepted += 1
        self.accepted_cents += bill["amount_cents"]
        if bill["reason"] == "MANDATE_CHECK_PENDING":
            self.unchecked += 1
        elif bill["state"] == "RECEIVED":
            self.uncovered += 1
        elif bill["reason"] == "OVERDUE":
            self.overdue += 1

    def reject(self, rejected: Rejected) -> None:
        report_rejection(rejected)
        self.rejected += 1
        if self.rejected <= REJECTIONS_KEPT_MAX:
            self.rejections.append(rejected)


def report_rejection(rejected: Rejected) -> None:
    say(f"Row {rejected.row}: {rejected.reason}")


async def import_file(path: Path, *, data: Path, url: str | None, key: str | None) -> Imported:
    if not key or not (key.isascii() and key.isprintable()):
        raise Failure("Give a merchant's API key with --key or SPARELANE_API_KEY.")
    if url and not _is_web_address(url):
        raise Failure(f"{url!r} is not a gateway's URL, such as http://127.0.0.1:8000.")
    async with connect(url or read_ready(data).gateway, key) as merchant:
        rows = read_bills(path)
        # An operator's key names no merchant, and would have each row refused in turn.
        try:
            await merchant.get("/v1/balance")
        except Refused as refusal:
            if refusal.status not in (401, 403, 422):
                raise
            raise Failure(f"The key is not a merchant's API key at {merchant.url}.") from None
        return await submit_rows(merchant, rows)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.username is None


async def submit_rows(merchant: Api, rows: Iterable[BillRow | Rejected]) -> Imported:
    """One batch at a time, so that a bill's versions arrive in the order of the file."""
    imported = Imported()
    for batch in batches(rows):
        bills = [_body(row) for row in batch if isinstance(row, BillRow)]
        try:
            results = iter((await merchant.post("/v1/bills/batch", {"bills": bills}))["results"])
        except Failure as failure:
            raise Failure(
                f"{failure}\nThe import stopped at row {batch[0].row}. It is safe to run again."
            ) from failure
        for row in batch:
            if isinstance(row, Rejected):
                imported.reject(row)
            elif "error" in (result := next(results)):
                imported.reject(Rejected(row.row, result["error"]["detail"]))
            else:
                imported.accept(result["bill"])
    return imported


def _body(row: BillRow) -> Json:
    return {
        "external_id": row.external_id,
        "customer_reference": row.customer_reference,
        "amount_cents": row.amount_cents,
        "due_date": row.due_date,
        "version": row.version,
        "description": row.description,
    }


def describe(imported: Imported) -> str:
    lines = [f"Accepted {count(imported.accepted, 'row')}, for {dollars(imported.accepted_cents)}."]
    for number, why in (
        (imported.uncovered, "that no mandate covers: not charged until one does"),
        (imported.overdue, "overdue: not charged until amended with a later due date"),
        (imported.unchecked, "not yet checked against a mandate"),
    ):
        if number:
            lines.append(f"  {number:,} {why}")
    return "\n".join(lines)
