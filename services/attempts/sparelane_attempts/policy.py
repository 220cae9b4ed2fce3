"""Whether a bill may be charged now, and by which method."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Final, Literal, NamedTuple

from sparelane.defaults import default_settings
from sparelane.gateway.v1.gateway_pb2 import Retries
from sparelane.provider.payment import LIVE
from sparelane.rows import Row
from sparelane_attempts import networks
from sparelane_attempts.attempt import Attempt, Grant, collected_cents
from sparelane_attempts.mandate import Blocked, Mandate, Method, why_not_covered

_SETTINGS: Final = ("card_tries", "payto_tries", "becs_tries", "wait_hours", "use_backups")
_DEFAULTS: Final = default_settings().retries
_NEVER: Final = datetime.min.replace(tzinfo=UTC)


class Policy(Row):
    """A merchant's retry settings, with the networks' limits."""

    merchant_id: str
    version: str
    # Of one method, in one round.
    card_tries: int
    payto_tries: int
    becs_tries: int
    # From a decline to the next try of the same method.
    wait_hours: int
    use_backups: bool
    card_declines_per_day: int = networks.CARD_DECLINES_PER_DAY
    card_declines_per_30_days: int = networks.CARD_DECLINES_PER_30_DAYS

    def tries_max(self, rail: str) -> int:
        return {"card": self.card_tries, "payto": self.payto_tries, "becs": self.becs_tries}[rail]


def policy_from(merchant_id: str, retries: Retries) -> Policy:
    """The version derives from the content, so the same policy always has the same version."""
    own = {name: getattr(retries, name) for name in _SETTINGS}
    digest = hashlib.sha256(repr(own).encode()).hexdigest()[:12]
    edition = networks.EDITION
    version = f"default-{edition}" if retries == _DEFAULTS else f"custom-{edition}-{digest}"
    return Policy(merchant_id=merchant_id, version=version, **own)


class Cards(NamedTuple):
    """What the networks count against each card, by `Mandate.card`, across all bills."""

    # Oldest first.
    tries: dict[str, list[datetime]]
    advised_until: dict[str, datetime]


class Facts(NamedTuple):
    """What is known beyond the bill's own attempts."""

    mandate: Mandate
    policy: Policy
    blocked: Blocked
    cards: Cards
    # The rails or methods that an agent's proposal is limited to.
    only: tuple[str, ...] = ()

    @property
    def usable_methods(self) -> list[Method]:
        usable = self.mandate.usable_methods(self.blocked, backups=self.policy.use_backups)
        return [method for method in usable if method.is_among(self.only)]


class Decision(NamedTuple):
    action: Literal["CHARGE", "RETRY", "WAIT", "STOP"]
    reason: str
    retry_at: datetime | None = None
    method: Method | None = None


class Objection(NamedTuple):
    answer: Literal["FAILED", "REFUSED", "WITHDRAWN", "EXPIRED"]
    # How soon another lease may be issued, if at all.
    wait: timedelta | None = None


# Why a lease may end with nothing sent, whichever the method.
OBJECTIONS: Final[Mapping[str, Objection]] = {
    # REFUSED has `bills` ask for cover again. Unless that answer agrees, the bill would loop.
    "MANDATE_PENDING": Objection("REFUSED"),
    "MANDATE_SUSPENDED": Objection("REFUSED"),
    "MANDATE_EXPIRED": Objection("REFUSED"),
    "MANDATE_REVOKED": Objection("REFUSED"),
    "ABOVE_MANDATE_LIMIT": Objection("REFUSED"),
    "NO_USABLE_METHOD": Objection("REFUSED"),
    "LEASE_EXPIRED": Objection("EXPIRED"),
    "OUTSIDE_MANDATE_WINDOW": Objection("FAILED"),
    "EARLIER_PAYMENT_REVERSED": Objection("FAILED"),
    "CHARGED_BEFORE_RESTORE": Objection("FAILED"),
    "AGENT_REVOKED": Objection("FAILED"),
    "AGENT_EXPIRED": Objection("FAILED"),
    "PROPOSAL_EXPIRED": Objection("FAILED"),
    "EARLIER_ATTEMPT_UNRESOLVED": Objection("WITHDRAWN", timedelta(hours=1)),
    "RECALLED": Objection("WITHDRAWN", timedelta(0)),
    "TOTAL_CHANGED": Objection("WITHDRAWN", timedelta(0)),
    "MANDATE_CHANGED": Objection("WITHDRAWN", timedelta(0)),
    "METHOD_BLOCKED": Objection("WITHDRAWN", timedelta(0)),
    "METHOD_STOPPED": Objection("WITHDRAWN", timedelta(0)),
    "MONTH_ENDED": Objection("WITHDRAWN", timedelta(0)),
    "PAUSED": Objection("WITHDRAWN", timedelta(0)),
    "FILE_CANCELLED": Objection("WITHDRAWN", timedelta(0)),
}
# A pay-now's lease is too short for the next bank file, which may follow a long weekend.
PAY_NOW_FILE_WAIT: Final = timedelta(days=5)


def object_to_lease(
    grant: Grant, facts: Facts, earlier: Sequence[Attempt], *, now: datetime
) -> str:
    """Empty if the lease authorises a charge. Asked when it arrives, and again before each send."""
    if any(attempt.status in LIVE or attempt.doubt for attempt in earlier):
        return "EARLIER_ATTEMPT_UNRESOLVED"
    if collected_cents(earlier) != grant.collected_before_cents:
        return "TOTAL_CHANGED"
    if any(attempt.was_taken_back and attempt.round == grant.round for attempt in earlier):
        return "EARLIER_PAYMENT_REVERSED"
    if now >= grant.expires_at:
        return "LEASE_EXPIRED"
    uncovered = why_not_covered(
        facts.mandate, grant.cover_cents, facts.blocked, backups=facts.policy.use_backups, now=now
    )
    return uncovered or ("OUTSIDE_MANDATE_WINDOW" if _has_ended(grant.window_ends_at, now) else "")


def object_to_send(
    attempt: Attempt, facts: Facts, others: Sequence[Attempt], *, now: datetime
) -> str:
    if attempt.recalled:
        return "RECALLED"
    # Its method, its window and its share of the month's ceiling came from the old terms.
    if attempt.mandate_version != facts.mandate.version:
        return "MANDATE_CHANGED"
    if _has_ended(attempt.period_ends_at, now):
        return "MONTH_ENDED"
    if (attempt.merchant_id, attempt.saved_method) in facts.blocked:
        return "METHOD_BLOCKED"
    if not facts.mandate.allows(attempt.saved_method):
        return "METHOD_STOPPED"
    grant = attempt.grant
    if attempt.by_file and attempt.pay_now and attempt.status == "PENDING":
        grant = grant._replace(expires_at=grant.expires_at + PAY_NOW_FILE_WAIT)
    return object_to_lease(grant, facts, others, now=now)


def object_to_date(attempt: Attempt, mandate: Mandate, at: datetime) -> str:
    """Empty if the payer's authority lasts until `at`, when the bank is to take the money."""
    if (state := mandate.state_at(at)) != "ACTIVE":
        return f"MANDATE_{state}"
    if _has_ended(attempt.window_ends_at, at):
        return "OUTSIDE_MANDATE_WINDOW"
    return "MONTH_ENDED" if _has_ended(attempt.period_ends_at, at) else ""


def _has_ended(end: datetime | None, now: datetime) -> bool:
    return end is not None and now >= end


def put_off(grant: Grant, reason: str, until: datetime | None) -> Decision:
    """Someone is waiting for the result of a pay-now, so it fails where a schedule would wait."""
    if until is None or grant.pay_now:
        return Decision("STOP", reason)
    return Decision("WAIT", reason, until)


def decide_objection(grant: Grant, reason: str, *, now: datetime) -> Decision:
    wait = OBJECTIONS[reason].wait
    return put_off(grant, reason, None if wait is None else now + wait)


def choose_method(
    grant: Grant, facts: Facts, earlier: Sequence[Attempt], *, now: datetime
) -> Decision:
    """The method that can be charged soonest. Among equals, the first in the mandate."""
    in_round = [attempt for attempt in earlier if attempt.round == grant.round]
    if not grant.pay_now and any(attempt.decline == "authentication" for attempt in in_round):
        # Only the payer can give it. A retry or a backup would go around it.
        return Decision("STOP", "AUTHENTICATION_REQUIRED")
    if not (usable := facts.usable_methods):
        return Decision("STOP", "NO_USABLE_METHOD")
    if grant.pay_now:
        usable.sort(key=lambda method: _last_declined_at(method, earlier))
        sent = [attempt for attempt in earlier if attempt.submitted_at]
        if sent and sent[-1].decline == "authentication" and sent[-1].saved_method in usable:
            # The payer was asked to authenticate this card, not to pay with another.
            usable = [sent[-1].saved_method]

    options = []
    for method in usable:
        if own := _own_turn(grant, facts, method, in_round, now=now):
            waits = [own, *_network_waits(facts, method)]
            options.append((*max(waits, key=lambda wait: wait[0]), method))
    if not options:
        final = any(attempt.decline == "final" for attempt in in_round)
        return Decision("STOP", "NOT_RETRYABLE" if final else "RETRIES_SPENT")
    ready_at, reason, method = min(options, key=lambda option: option[0])
    if ready_at > now:
        return put_off(grant, reason, ready_at)._replace(method=method)
    return Decision("CHARGE", reason, now, method)


def _last_declined_at(method: Method, attempts: Sequence[Attempt]) -> datetime:
    declines = (a for a in attempts if a.status == "DECLINED" and a.saved_method == method)
    return max((attempt.ended_at or _NEVER for attempt in declines), default=_NEVER)


def _own_turn(
    grant: Grant, facts: Facts, method: Method, in_round: Sequence[Attempt], *, now: datetime
) -> tuple[datetime, str] | None:
    """When the merchant's policy lets the method be charged, and as what. None if it is spent."""
    if grant.pay_now:
        return now, "PAY_NOW"
    tries = [a for a in in_round if a.submitted_at and a.saved_method == method]
    # A charge that was called back is no fault of the method's.
    tries = [
        a for a in tries if not (a.status == "FAILED" and (a.recalled or a.code in OBJECTIONS))
    ]
    failures = [a.ended_at for a in tries if a.ended_at and a.status != "SUCCEEDED"]
    spent = len(failures) >= facts.policy.tries_max(method.rail)
    if spent or any(attempt.decline == "final" for attempt in tries):
        return None
    if failures:
        return max(max(failures) + timedelta(hours=facts.policy.wait_hours), now), "RETRY"
    return now, "PRIMARY_METHOD" if method == facts.mandate.methods[0] else "BACKUP_METHOD"


def _network_waits(facts: Facts, method: Method) -> Iterator[tuple[datetime, str]]:
    if method.rail != "card":
        return
    cards, card = facts.cards, facts.mandate.card(method)
    counted = cards.tries.get(card, ())
    for period, most in networks.CARD_DECLINES_MAX.items():
        if len(counted) >= most:
            yield counted[-most] + period, "CARD_NETWORK_LIMIT"
    if until := cards.advised_until.get(card):
        yield until, "CARD_NETWORK_ADVICE"


def decide_retry(
    grant: Grant, facts: Facts, attempts: Sequence[Attempt], *, now: datetime
) -> Decision:
    """What may follow an attempt that took nothing."""
    if grant.pay_now:
        return Decision("STOP", "PAY_NOW_FAILED")
    choice = choose_method(grant, facts, attempts, now=now)
    if choice.retry_at is None:
        return choice
    if choice.retry_at >= min(grant.expires_at, grant.window_ends_at or grant.expires_at):
        return Decision("STOP", "WINDOW_CLOSED")
    return choice._replace(action="RETRY")
