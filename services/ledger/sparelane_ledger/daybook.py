"""The journal for the platform's accounting system: each account's movement, day by day."""

from collections.abc import Mapping
from datetime import date
from typing import Final

from sparelane.calendar import DAY, SYDNEY
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import to_message
from sparelane.money import CURRENCY
from sparelane.refusal import Refusal
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import cursor_after, resumed_at
from sparelane.runtime.tables import Table
from sparelane.runtime.writes import Command
from sparelane_ledger import entries
from sparelane_ledger.accounts import ACCOUNTS, Account, unknown_account
from sparelane_ledger.statement import period_of, start_of

# Each day costs a look-up for every account of every merchant.
PAGE_DAYS_MAX: Final = 7
# GST has its own account and its own line, so Xero must not work it out again.
NO_TAX: Final = "BAS Excluded"
_CODES: Final[Mapping[Account, str]] = {
    "fee_revenue": "200",
    "interest": "270",
    "provider_fees": "404",
    "bank_fees": "404",
    "write_off": "407",
    "provider_receivable": "641",
    "provider_balance": "642",
    "bank": "643",
    "merchant_pending": "811",
    "merchant_available": "812",
    "merchant_reserve": "813",
    "merchant_in_transit": "815",
    "merchant_direct": "816",
    "owed_to_payer": "817",
    "gst_payable": "820",
    "suspense": "850",
    "platform_funding": "881",
}


class Coded(Row):
    account: str
    code: str
    tax_rate: str


CODED: Final = Table("journal_accounts", Coded, key=["account"])


async def _coding(tx: Tx) -> dict[str, Coded]:
    usual: dict[str, Coded] = {
        a: Coded(account=a, code=_CODES[a], tax_rate=NO_TAX) for a in ACCOUNTS
    }
    return usual | {row.account: row for row in await CODED.select(tx)}


async def list_accounts(
    tx: Tx, request: pb.ListJournalAccountsRequest
) -> pb.ListJournalAccountsResponse:
    data = [to_message(pb.JournalAccount, each) for each in (await _coding(tx)).values()]
    return pb.ListJournalAccountsResponse(data=data)


async def set_accounts(
    tx: Tx, commands: list[Command[pb.SetJournalAccountRequest]]
) -> list[pb.JournalAccount | Refusal]:
    rows = [
        Coded(account=r.account, code=r.code, tax_rate=r.tax_rate or NO_TAX) for r, _, _ in commands
    ]
    latest = {row.account: row for row in rows if row.account in ACCOUNTS}
    replacing = "(account) DO UPDATE SET code = excluded.code, tax_rate = excluded.tax_rate"
    await CODED.insert(tx, latest.values(), on_conflict=replacing)
    return [
        to_message(pb.JournalAccount, row)
        if row.account in latest
        else unknown_account(row.account)
        for row in rows
    ]


async def get_journal(tx: Tx, request: pb.GetJournalRequest) -> pb.Journal:
    first, last = period_of(request)
    if start_of(last + DAY, SYDNEY).at > tx.now:
        detail = f"to_date: {last} is not over in Sydney, so its journal could still change."
        raise Refusal("FAILED_PRECONDITION", "DAY_NOT_OVER", detail)
    if request.cursor:
        first = min(max(first, resumed_at(request, date)), last)
    count = min((last - first).days + 1, request.limit or PAGE_DAYS_MAX, PAGE_DAYS_MAX)
    journal, coding = pb.Journal(), await _coding(tx)
    before = await entries.sum_accounts(tx, "", start_of(first, SYDNEY))
    for day in (first + DAY * n for n in range(count)):
        after = await entries.sum_accounts(tx, "", start_of(day + DAY, SYDNEY))
        for account, cents in after.items():
            if moved := entries.within_64_bits(account, cents - before.get(account, 0)):
                line = to_message(pb.Journal.Line, coding[account], amount_cents=moved)
                line.date, line.currency = day.isoformat(), CURRENCY
                journal.data.append(line)
        before = after
    if (following := first + DAY * count) <= last:
        journal.next_cursor = cursor_after(request, f'"{following}"')
    return journal
