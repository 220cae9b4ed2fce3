"""Promise 5, for money out: each payout and refund is sent once, as our records say."""

from collections.abc import Iterator, Mapping
from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane_cli.audit.books import Entry
from sparelane_cli.audit.facts import Facts, violation
from sparelane_cli.audit.payments import Outgoing

_ANY: Final = ("pending", "succeeded", "declined", "cancelled", "reversed")
# What the provider may show for each state. "" is no record at all. It may be ahead of a payment
# that is under way.
_AT_PROVIDER: Final[Mapping[str, tuple[str, ...]]] = {
    "REQUESTED": ("",),
    "SUBMITTED": ("", *_ANY),
    "UNKNOWN": ("", *_ANY),
    "PENDING": _ANY,
    "SUCCEEDED": ("succeeded",),
    "FAILED": ("", "declined", "cancelled"),
    "RETURNED": ("reversed",),
}


def check_sent(facts: Facts) -> Iterator[Violation]:
    for each in facts.outgoing.values():
        entries, kind = facts.sent.get(each.id, []), each.kind.upper()
        if not entries and not facts.is_in_books(each.provider):
            continue
        status = entries[0].status if entries else ""
        # Stripe says only that it failed, also of one that it had paid before anybody heard.
        if (each.provider, each.state, status) == ("stripe", "FAILED", "reversed"):
            status = "declined"
        ended_alike = status in _AT_PROVIDER[each.state] or facts.is_excused(each.id, status)
        same = each.id in facts.in_conflict or all(_is_same(facts, each, e) for e in entries)
        if len(entries) > 1:
            detail = f"The provider has been told to pay it {len(entries)} times."
            yield violation(5, f"{kind}_SENT_TWICE", each.id, detail)
        elif not (ended_alike and same):
            ours = f"{each.state.lower()}, {dollars(each.amount_cents)}"
            theirs = [f"{e.status}, {dollars(e.amount_cents)} for {e.merchant_id}" for e in entries]
            detail = f"It is {ours}. The provider shows {''.join(theirs) or 'nothing'}."
            yield violation(5, f"{kind}_DIFFERS", each.id, detail)


def _is_same(facts: Facts, ours: Outgoing, entry: Entry) -> bool:
    charge = facts.charge_by_attempt.get(ours.attempt_id)
    theirs = entry.merchant_id, entry.amount_cents, entry.charge_id
    return theirs == (ours.merchant_id, ours.amount_cents, charge.id if charge else "")
