"""The one way into the books."""

from collections import Counter
from collections.abc import Sequence

from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.money import CURRENCY, dollars
from sparelane.runtime.database import Tx
from sparelane_ledger import store
from sparelane_ledger.accounts import Account, Position, Posting
from sparelane_ledger.store import ALLOCATIONS, ENTRIES, Allocation, Balance, Entry


async def post(tx: Tx, postings: Sequence[Posting], allocations: Sequence[Allocation] = ()) -> None:
    """Writes the entries, keeps the balances, and tells of each change to what is available."""
    entries = [
        Entry(
            posting_id=posting.id,
            account=account,
            merchant_id=posting.merchant_id,
            amount_cents=cents,
            currency=posting.currency,
            posted_at=tx.now,
        )
        for posting in postings
        for account, cents in posting.legs.items()
    ]
    if not entries and not allocations:
        return
    changes: Counter[tuple[str, Account]] = Counter()
    for entry in entries:
        changes[entry.merchant_id, entry.account] += entry.amount_cents
    await tx.lock({posting.merchant_id for posting in postings})
    await ENTRIES.insert(tx, entries)
    await ALLOCATIONS.insert(tx, allocations)
    await store.add_to_balances(
        tx, [Balance(merchant_id=m, account=a, balance_cents=c) for (m, a), c in changes.items()]
    )
    gained = {m: -cents for (m, a), cents in changes.items() if a == "merchant_available" and cents}
    if gained:
        for merchant_id, accounts in (await store.read_balances(tx, gained)).items():
            _announce(tx, merchant_id, balance_message(accounts), gained[merchant_id])


def balance_message(accounts: Position) -> pb.Balance:
    """As the merchant sees it: what is owed is positive."""
    return pb.Balance(
        pending_cents=-accounts["merchant_pending"],
        available_cents=-accounts["merchant_available"],
        reserve_cents=-accounts["merchant_reserve"],
        in_transit_cents=-accounts["merchant_in_transit"],
        owed_to_payers_cents=-accounts["owed_to_payer"],
        currency=CURRENCY,
    )


def _announce(tx: Tx, merchant_id: str, balance: pb.Balance, gained_cents: int) -> None:
    merchant = Event(merchant_id=merchant_id, subject_id=merchant_id)
    tx.emit("balance.changed", balance, merchant)
    if balance.available_cents < 0:
        debt = -balance.available_cents
        detail = f"The merchant owes {dollars(debt)}. Later collections pay it off first."
        tx.raise_case("MERCHANT_DEBT", merchant_id, merchant, detail, debt)
    elif balance.available_cents - gained_cents < 0:
        tx.clear_case("MERCHANT_DEBT", merchant_id, merchant)
