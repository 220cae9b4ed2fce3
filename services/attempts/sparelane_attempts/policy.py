"""Whether a bill may be charged now, and by which method."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Final, Literal, NamedTuple

from sparelane.provider.payment import LIVE, REVERSED
from sparelane_attempts.attempt import Attempt, collected_cents
from sparelane_attempts.mandate import Blocked, Mandate, Method, why_not_covered


class Policy(NamedTuple):
    version: str
    # For one bill and one method, by rail.
    tries_max: Mapping[str, int]
    # From a decline to the next try of the same method.
    wait: timedelta
    # For one card, across all bills and merchants.
    card_declines_max: Mapping[timedelta, int]


POLICY: Final = Policy(
    version="default-1",
    # Stripe advises 8 retries of a card at most. A BECS "refer to customer" can also mean an
    # account that takes no debits, and each dishonour may cost the payer a fee.
    tries_max={"card": 8, "payto": 3, "becs": 2},
    wait=timedelta(days=1),
    # The stricter of Visa's and Mastercard's limits.
    card_declines_max={timedelta(hours=24): 10, timedelta(days=30): 15},
)


class Facts(NamedTuple):
    """What is known beyond the bill's own attempts."""

    mandate: Mandate
    blocked: Blocked
    # By token: the times of the tries that count against a card, oldest first.
    card_tries: Mapping[str, Sequence[datetime]]


class Decision(NamedTuple):
    action: Literal["CHARGE", "RETRY", "WAIT", "STOP"]
    reason: str
    retry_at: datetime | None = None
    method: Method | None = None


class Objection(NamedTuple):
    answer: Literal["FAILED", "REFUSED", "WITHDRAWN", "EXPIRED"]
    # How soon another lease may be issued, if at all.
    wait: timedelta | None = None


# Every reason for which a lease ends with nothing sent.
OBJECTIONS: Final[Mapping[str, Objection]] = {
    "MANDATE_REVOKED": Objection("REFUSED"),
    "ABOVE_MANDATE_LIMIT": Objection("REFUSED"),
    "NO_USABLE_METHOD": Objection("REFUSED"),
    "LEASE_EXPIRED": Objection("EXPIRED"),
    "EARLIER_PAYMENT_REVERSED": Objection("FAILED"),
    "EARLIER_ATTEMPT_UNRESOLVED": Objection("WITHDRAWN", timedelta(hours=1)),
    "RECALLED": Objection("WITHDRAWN", timedelta(0)),
    "TOTAL_CHANGED": Objection("WITHDRAWN", timedelta(0)),
    "METHOD_BLOCKED": Objection("WITHDRAWN", timedelta(0)),
    "MONTH_ENDED": Objection("WITHDRAWN", timedelta(0)),
}


def object_to_lease(
    facts: Facts,
    earlier: Sequence[Attempt],
    *,
    amount_cents: int,
    collected_before_cents: int,
    expires_at: datetime,
    now: datetime,
) -> str:
    """Empty if the lease authorises a charge. Asked when it arrives, and again before each send."""
    if any(attempt.status in LIVE or attempt.doubt for attempt in earlier):
        return "EARLIER_ATTEMPT_UNRESOLVED"
    if collected_cents(earlier) != collected_before_cents:
        return "TOTAL_CHANGED"
    if any(attempt.status in REVERSED for attempt in earlier):
        return "EARLIER_PAYMENT_REVERSED"
    if now >= expires_at:
        return "LEASE_EXPIRED"
    bill_cents = collected_before_cents + amount_cents
    return why_not_covered(facts.mandate, bill_cents, facts.blocked, now=now)


def object_to_send(
    attempt: Attempt, facts: Facts, others: Sequence[Attempt], *, now: datetime
) -> str:
    if attempt.recalled:
        return "RECALLED"
    if attempt.period_ends_at and now >= attempt.period_ends_at:
        return "MONTH_ENDED"
    if (attempt.merchant_id, attempt.saved_method) in facts.blocked:
        return "METHOD_BLOCKED"
    return object_to_lease(
        facts,
        others,
        amount_cents=attempt.amount_cents,
        collected_before_cents=attempt.collected_before_cents,
        expires_at=attempt.expires_at,
        now=now,
    )


def decide_objection(reason: str, *, now: datetime) -> Decision:
    wait = OBJECTIONS[reason].wait
    return Decision("STOP", reason) if wait is None else Decision("WAIT", reason, now + wait)


def choose_method(
    policy: Policy, facts: Facts, earlier: Sequence[Attempt], *, now: datetime
) -> Decision:
    """The method that can be charged soonest. Among equals, the first in the mandate."""
    if any(attempt.decline == "authentication" for attempt in earlier):
        # Only the payer can give it. A retry or a backup would go around it.
        return Decision("STOP", "AUTHENTICATION_REQUIRED")
    usable = facts.mandate.usable_methods(facts.blocked)
    options = []
    for method in usable:
        tries = [a for a in earlier if a.submitted_at and a.saved_method == method]
        # A charge that was cancelled because the bill changed is no fault of the method's.
        tries = [a for a in tries if not (a.recalled and a.status == "FAILED")]
        failures = [a.ended_at for a in tries if a.ended_at and a.status != "SUCCEEDED"]
        if len(failures) >= policy.tries_max[method.rail]:
            continue
        primary = method == facts.mandate.methods[0]
        purpose = "RETRY" if failures else "PRIMARY_METHOD" if primary else "BACKUP_METHOD"
        waits = [(now, purpose), *((at + policy.wait, "RETRY") for at in failures)]
        if method.rail == "card":
            counted = facts.card_tries.get(method.token, ())
            for period, most in policy.card_declines_max.items():
                if len(counted) >= most:
                    waits.append((counted[-most] + period, "CARD_NETWORK_LIMIT"))
        ready_at, reason = max(waits, key=lambda wait: wait[0])
        options.append(Decision("CHARGE" if ready_at == now else "WAIT", reason, ready_at, method))
    if not options:
        return Decision("STOP", "RETRIES_SPENT" if usable else "NO_USABLE_METHOD")
    return min(options, key=lambda option: option.retry_at or now)


def decide_retry(
    policy: Policy,
    facts: Facts,
    attempts: Sequence[Attempt],
    *,
    expires_at: datetime,
    now: datetime,
) -> Decision:
    """What may follow an attempt that took nothing."""
    choice = choose_method(policy, facts, attempts, now=now)
    if choice.retry_at is None:
        return choice
    if choice.retry_at >= expires_at:
        return Decision("STOP", "WINDOW_CLOSED")
    return choice._replace(action="RETRY")
