"""Looks for every acknowledged request in the API, and in the provider's own books."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sparelane_cli.bench.faults.clients import Merchant
from sparelane_cli.rest import Api, Json


class Finding(NamedTuple):
    # lost, doubled or error.
    kind: str
    detail: str


def _compare(what: str, found: Counter[int], wanted: Counter[int]) -> Iterator[Finding]:
    if extra := found - wanted:
        yield Finding("doubled", f"{what}: {list(extra.elements())} too many.")
    if missing := wanted - found:
        yield Finding("lost", f"{what}: {list(missing.elements())} missing.")


async def account_for(
    merchant: Merchant, api: Api, provider: Api, named: set[str]
) -> list[Finding]:
    """`named` has the ids of what a restore has reported as lost."""

    async def rows(kind: str) -> list[Json]:
        return [row async for row in api.rows(f"/v1/{kind}")]

    bills = await rows("bills")
    merchant_id = bills[0]["merchant_id"]
    books = {
        kind: (await provider.get(f"/books/{kind}", merchant_id=merchant_id))["data"]
        for kind in ("charges", "refunds", "payouts")
    }
    moved = {kind: [e for e in own if e["status"] == "succeeded"] for kind, own in books.items()}
    charged, refunds = defaultdict[str, Counter[int]](Counter), await rows("refunds")
    for charge in moved["charges"]:
        charged[charge["bill_id"]][charge["amount_cents"]] += 1

    found: list[Finding] = []
    shown = {bill["external_id"]: bill for bill in bills}
    for name in shown.keys() - merchant.bills.keys():
        found.append(Finding("doubled", f"Bill {name} was never acknowledged."))
    for name, owed in merchant.bills.items():
        state = "CANCELLED" if owed.cancelled else "COLLECTED"
        bill = shown.get(name, {})
        if [bill.get(key) for key in ("id", "amount_cents", "state")] != [
            owed.id,
            owed.cents,
            state,
        ]:
            found.append(Finding("lost", f"{owed} is now {bill}."))
        wanted = Counter([] if owed.cancelled else [owed.cents])
        found += _compare(f"Charges of {owed.id}", charged.pop(owed.id, Counter()), wanted)
    found += (Finding("doubled", f"{key} was charged, and is no bill.") for key in charged)

    asked = Counter(cents for owed in merchant.bills.values() for cents in owed.refunds)
    for where, listed in ("the API", refunds), ("the provider", moved["refunds"]):
        found += _compare(f"Refunds at {where}", Counter(e["amount_cents"] for e in listed), asked)

    present = {row["id"] for kind in ("customers", "mandates") for row in await rows(kind)}
    found += (Finding("lost", f"{key} is gone.") for key in merchant.added.keys() - present - named)

    earned = sum(each["amount_cents"] - each["fee_cents"] for each in moved["charges"])
    paid = sum(each["amount_cents"] for kind in ("refunds", "payouts") for each in moved[kind])
    if paid != earned:
        detail = f"{merchant_id} has earned {earned} cents, and {paid} have been paid out."
        found.append(Finding("doubled" if paid > earned else "lost", detail))
    return found
