"""The one way into the books."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.money import CURRENCY, dollars
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of
from sparelane_ledger import entries
from sparelane_ledger.accounts import Account, Position, Posting, unfunded_cents
from sparelane_ledger.entries import BALANCES, ENTRIES, POSTINGS, Balance
from sparelane_ledger.store import ALLOCATIONS, Allocation

# By merchant and account.
Locked = dict[tuple[str, Account], Balance]

# A change to one of these may need telling.
_WATCHED: Final = ("merchant_available", "merchant_reserve", "write_off", "platform_funding")


async def lock(tx: Tx, merchant_ids: Iterable[str]) -> Locked:
    """Nobody else posts to these merchants' books until the transaction ends."""
    await tx.lock(wanted := set(merchant_ids))
    rows = await BALANCES.select(tx, any_of(BALANCES.c.merchant_id, wanted))
    return {(row.merchant_id, row.account): row for row in rows}


async def post(
    tx: Tx,
    postings: Sequence[Posting],
    allocations: Sequence[Allocation] = (),
    *,
    locked: Locked | None = None,
) -> datetime:
    """Writes the entries, keeps the balances, and tells of what changed. Gives the entries' time.

    `locked` is what `lock` gave for all these merchants, if nothing has been posted since.
    """
    booked = [(posting, legs) for posting in postings if (legs := posting.all_legs())]
    if not booked and not allocations:
        return tx.now
    touched = {leg[:2] for _, legs in booked for leg in legs}
    if locked is None:
        locked = await lock(
            tx, {each.merchant_id for each in allocations} | {m for m, _ in touched}
        )
    opened = await entries.open_accounts(tx, touched - locked.keys())
    locked = locked | {(row.merchant_id, row.account): row for row in opened}

    # A writer that read the clock first may get the lock last. No merchant's time runs backwards,
    # and all legs of a posting share one, so the books balance as of every instant.
    posted_at = max([tx.now, *(row.posted_at for row in locked.values())])
    number = max((row.number for row in locked.values()), default=0)
    cents = {row.id: row.balance_cents for row in map(locked.__getitem__, touched)}
    heads, lines = [], []
    for posting, legs in booked:
        number += 1
        name, kind, subject_id, _, currency, _, reason, person, _, digest = posting
        heads.append((name, kind, subject_id, currency, reason, person, digest, posted_at))
        for merchant_id, account, amount in legs:
            account_id = locked[merchant_id, account].id
            cents[account_id] = balance = cents[account_id] + amount
            lines.append((account_id, posted_at, number, amount, balance, name))
    await POSTINGS.copy(tx, heads)
    await ENTRIES.copy(tx, lines)
    await entries.keep_balances(tx, cents, entries.Mark(posted_at, number))
    await ALLOCATIONS.insert(tx, allocations)
    if watched := {merchant_id for merchant_id, account in touched if account in _WATCHED}:
        await _tell(tx, (row for row in locked.values() if row.merchant_id in watched), cents)
    return posted_at


async def _tell(tx: Tx, were: Iterable[Balance], cents: dict[int, int]) -> None:
    before: defaultdict[str, Position] = defaultdict(Position)
    after: defaultdict[str, Position] = defaultdict(Position)
    for row in were:
        before[row.merchant_id][row.account] = row.balance_cents
        after[row.merchant_id][row.account] = cents.get(row.id, row.balance_cents)
    for merchant_id, now in after.items():
        if gained := before[merchant_id]["merchant_available"] - now["merchant_available"]:
            _announce(tx, merchant_id, balance_message(now), gained)
    if rise := sum(unfunded_cents(after[each]) - unfunded_cents(before[each]) for each in after):
        _announce_shortfall(tx, await entries.add_to_shortfall(tx, rise), rise)


def _announce_shortfall(tx: Tx, cents: int, rise_cents: int) -> None:
    kind, platform = "FUNDING_SHORTFALL", Event(subject_id="platform_funding")
    if cents > 0:
        detail = f"Debts and write-offs are {dollars(cents)} more than the platform's funding."
        tx.raise_case(kind, platform.subject_id, platform, detail, min(cents, entries.CENTS_MAX))
    elif cents - rise_cents > 0:
        tx.clear_case(kind, platform.subject_id, platform)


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
