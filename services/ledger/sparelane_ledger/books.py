"""The one way into the books."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.money import CURRENCY, dollars
from sparelane.runtime.database import Tx
from sparelane_ledger import entries, late
from sparelane_ledger.accounts import Key, Position, Posting, unfunded_cents
from sparelane_ledger.entries import ENTRIES, POSTINGS, Locked, Mark
from sparelane_ledger.store import ALLOCATIONS, Allocation

# A change to one of these may need telling.
_WATCHED: Final = ("merchant_available", "merchant_reserve", "write_off", "platform_funding")


async def lock(tx: Tx, merchant_ids: Iterable[str]) -> Locked:
    """Nobody else posts to these merchants' books until the transaction ends."""
    await tx.lock(wanted := set(merchant_ids))
    return await entries.read_accounts(tx, wanted)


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
    touched = set[Key]().union(*[legs for _, legs in booked])
    if locked is None:
        locked = await lock(tx, {a.merchant_id for a in allocations} | {m for m, _ in touched})
    ids = locked.ids | await entries.open_accounts(tx, touched - locked.ids.keys())

    # A writer that read the clock first may get the lock last. No merchant's time runs backwards,
    # and all legs of a posting share one, so the books balance as of every instant.
    posted_at, number = max(tx.now, locked.last.at), locked.last.number
    cents = dict.fromkeys(touched, 0) | locked.cents
    heads, lines = [], []
    for posting, legs in booked:
        number += 1
        name, kind, subject_id, _, currency, _, reason, person, _, digest = posting
        heads.append((name, kind, subject_id, currency, reason, person, digest, posted_at))
        for key, amount in legs.items():
            cents[key] = balance = cents[key] + amount
            lines.append((ids[key], posted_at, number, amount, balance, name))
    await POSTINGS.copy(tx, heads)
    await ENTRIES.copy(tx, lines)
    await entries.keep_balances(
        tx, {ids[key]: cents[key] for key in touched}, Mark(posted_at, number)
    )
    await ALLOCATIONS.insert(tx, allocations)
    if undoing := [posting for posting, _ in booked if posting.kind in late.UNDOES]:
        await late.point_back(tx, undoing, posted_at)
    if watched := {merchant_id for merchant_id, account in touched if account in _WATCHED}:
        await _tell(tx, _positions(locked.cents, watched), _positions(cents, watched))
    return posted_at


def _positions(cents: dict[Key, int], merchant_ids: set[str]) -> dict[str, Position]:
    positions = {merchant_id: Position() for merchant_id in sorted(merchant_ids)}
    for (merchant_id, account), balance in cents.items():
        if merchant_id in positions:
            positions[merchant_id][account] = balance
    return positions


async def _tell(tx: Tx, before: dict[str, Position], after: dict[str, Position]) -> None:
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
