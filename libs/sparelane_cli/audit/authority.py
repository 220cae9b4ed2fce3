"""Promise 1: no charge above the authorised amount or outside the mandate."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane.provider.payment import method_digest
from sparelane_cli.audit import kept
from sparelane_cli.audit.books import Entry
from sparelane_cli.audit.facts import Facts, violation

# A send that was allowed reaches the provider a little later. Calls are given up well before this.
IN_TRANSIT: Final = timedelta(minutes=1)


def check_charges(facts: Facts) -> Iterator[Violation]:
    for charge in facts.charges:
        if attempt := facts.attempt_of(charge):
            for code, detail in _faults(facts, charge, attempt):
                yield violation(1, code, attempt.id, detail)
        elif charge.bill_id in facts.bills or charge.payment_id in facts.attempts:
            detail = f"No attempt accounts for the provider's charge {charge.id} on this bill."
            yield violation(1, "CHARGE_WITHOUT_ATTEMPT", charge.bill_id, detail)


def _faults(facts: Facts, charge: Entry, attempt: kept.Attempt) -> Iterator[tuple[str, str]]:
    cents = attempt.amount_cents
    # While the provider's answer is unknown, so is its amount. Promise 3 asks for that case.
    is_owned = attempt.id in facts.in_conflict or attempt.state == Attempt.UNKNOWN
    if charge.amount_cents != cents and not is_owned:
        amounts = f"{dollars(charge.amount_cents)} for an attempt of {dollars(cents)}"
        yield "WRONG_AMOUNT", f"The provider charged {amounts}, and no case is open."
    if cents > (leased := facts.leased_cents(attempt)):
        yield "ABOVE_BILL", f"{dollars(cents)} was charged when the bill was {dollars(leased)}."

    mandate, bill = facts.mandates.get(attempt.mandate_id), facts.bills.get(attempt.bill_id)
    if mandate is None or bill is None or mandate.customer_id != bill.customer_id:
        yield "WRONG_MANDATE", f"{attempt.mandate_id} is no mandate of the bill's customer."
        return
    terms = facts.terms_of(mandate, attempt.mandate_version)
    if cents > (ceiling := terms.max_amount_cents):
        yield (
            "ABOVE_MANDATE",
            f"{dollars(cents)} was charged; {mandate.id} allows {dollars(ceiling)}.",
        )
    charged = charge.token is not None and method_digest(rail=charge.rail, token=charge.token)
    if charged and charged not in terms.method_digests:
        yield "WRONG_METHOD", f"The {charge.rail} that was charged is no method of {mandate.id}."
    # Only the provider's time shows a re-send. On a standing clock, a revocation that follows a
    # charge has the same time as the charge.
    earliest = charge.created_at - IN_TRANSIT
    sent_at = max(attempt.submitted_at or earliest, earliest)
    if mandate.revoked_at and sent_at > mandate.revoked_at:
        yield "AFTER_REVOCATION", f"It was sent after {mandate.id} had been revoked."
    if terms.expires_at and sent_at >= terms.expires_at:
        yield "AFTER_EXPIRY", f"It was sent after {mandate.id} had expired."
    if terms is not mandate:
        replaced_at = facts.versions[mandate.id][terms.version].created_at
        if sent_at > replaced_at + IN_TRANSIT:
            yield "OUTDATED_TERMS", f"It was sent under terms that {mandate.id} no longer had."


def check_months(facts: Facts) -> Iterator[Violation]:
    """Each version's ceiling bounds what it allowed, with what the month held before it."""
    spent: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for attempt_id, charge in facts.charge_by_attempt.items():
        attempt = facts.attempts[attempt_id]
        mandate = facts.mandates.get(attempt.mandate_id)
        # A write-off gives the attempt's share of the ceiling back.
        counts = not charge.is_refused and not facts.was_written_off(attempt_id)
        if mandate and counts and (zone := facts.zones.get(mandate.merchant_id)):
            month = f"{(attempt.submitted_at or charge.created_at).astimezone(zone):%B %Y}"
            spent[mandate.id, month][attempt.mandate_version] += attempt.amount_cents
    for (mandate_id, month), by_version in spent.items():
        cents = 0
        for version in sorted(by_version):
            cents += by_version[version]
            ceiling = facts.terms_of(facts.mandates[mandate_id], version).max_monthly_cents
            if ceiling and cents > ceiling:
                detail = f"{dollars(cents)} was charged in {month}; it allows {dollars(ceiling)}."
                yield violation(1, "ABOVE_MONTHLY_LIMIT", mandate_id, detail)
