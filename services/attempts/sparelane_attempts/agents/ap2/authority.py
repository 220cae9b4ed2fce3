"""What a set of AP2 mandates authorises: checked once for itself, and then against its uses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from sparelane.attempts.v1.agents_pb2 import CreateProposalRequest
from sparelane.calendar import DAY, at_hour
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.ap2 import content
from sparelane_attempts.agents.ap2.chain import Fault, Hop, hash_of, verify_chain
from sparelane_attempts.agents.ap2.content import ClosedPayment, Constraint, Named, read
from sparelane_attempts.agents.ap2.signer import ISSUER, Signer
from sparelane_attempts.agents.proposal import Proposal

# How far a signer's clock may be ahead. Nothing is allowed after its expiry.
_SKEW: Final = timedelta(minutes=5)
# The shortest that each span can be.
_DAYS_APART: Final = {
    "ON_DEMAND": 0,
    "DAILY": 1,
    "WEEKLY": 7,
    "BIWEEKLY": 14,
    "MONTHLY": 28,
    "QUARTERLY": 89,
    "ANNUALLY": 365,
}
# An open mandate's own claims. Any other is fixed for the closed one.
_OWN_CLAIMS: Final = ("vct", "constraints", "cnf", "iat", "nbf", "exp")


class Authority(NamedTuple):
    checkout_hash: str
    # Of the open mandate that the payer signed. Empty if the payer signed the closed one.
    open_hash: str
    instrument: str
    cents: int
    # What the bill owed at the checkout.
    outstanding_cents: int
    not_before: datetime
    not_after: datetime
    # Each open mandate's constraints.
    constraints: list[list[Constraint]]

    def object_to_use(
        self, uses: Mapping[str, Sequence[Proposal]], *, now: datetime
    ) -> Fault | None:
        """`uses` has the proposals that were accepted on each checkout and each open mandate."""
        if uses.get(self.checkout_hash):
            return Fault("AP2_REPLAYED", "its checkout has had a proposal")
        if not self.not_before <= now < self.not_after:
            return Fault("AP2_NOT_YET_VALID" if now < self.not_before else "AP2_EXPIRED")
        counted = [each for each in uses.get(self.open_hash, ()) if each.hold != "RELEASED"]
        for constraints in self.constraints:
            if counted and not any(isinstance(c, content.Recurrence) for c in constraints):
                return Fault("AP2_REPLAYED", "the open mandate is for one payment")
            for constraint in constraints:
                if not self._has_room(constraint, counted, now):
                    return _failed(constraint)
        return None

    def _has_room(self, constraint: Constraint, uses: list[Proposal], now: datetime) -> bool:
        match constraint:
            case content.Budget(max=dollars):
                total = Decimal(self.cents + sum(each.amount_cents for each in uses)) / 100
                return dollars.is_finite() and total <= dollars
            case content.Recurrence(frequency, most):
                gap = _DAYS_APART[frequency] * DAY
                too_soon = gap and any(now < each.created_at + gap for each in uses)
                return not too_soon and (most is None or len(uses) < most)
        return True


class _Purchase(NamedTuple):
    agent: Agent
    payment: ClosedPayment
    open_checkouts: set[str]


def verify(request: CreateProposalRequest, agent: Agent, signer: Signer) -> Authority:
    """Raises Fault. It needs neither the time nor what has been paid before."""
    if not agent.trusted_keys:
        raise Fault("AP2_NOT_SUPPORTED")
    given = request.ap2
    checkout = signer.read("checkout", given.checkout_jwt)

    claims = [checkout]

    def chain(text: str) -> list[Hop]:
        """Its mandates. A credential before them only has a say in the times."""
        hops = verify_chain(text, agent.trusted_keys, aud=ISSUER, nonce=checkout["jti"])
        claims.extend(part for hop in hops for part in (hop.claims, hop.mandate))
        return [hop for hop in hops if hop.mandate]

    *opened, closed = chain(given.payment_mandate)
    payment, checkout_hash = read(closed.mandate, ClosedPayment), hash_of(given.checkout_jwt)
    amount = content.Amount(request.amount_cents, agent.currency)
    _must_agree(
        checkout_jwt=(checkout["sub"], checkout["id"], checkout["version"], checkout["amount"])
        == (agent.id, request.bill_id, request.version, request.amount_cents),
        transaction_id=payment.transaction_id == checkout_hash,
        payee=payment.payee.id == agent.merchant_id,
        payment_amount=payment.payment_amount == amount,
    )
    constraints = [_constraints(hop, closed, content.OpenPayment) for hop in opened]
    checked = [each for own in constraints for each in own]

    open_checkouts: list[Hop] = []
    if given.checkout_mandate:
        *open_checkouts, last = chain(given.checkout_mandate)
        bought = read(last.mandate, content.ClosedCheckout)
        _must_agree(
            checkout_hash=bought.checkout_hash == hash_of(bought.checkout_jwt) == checkout_hash
        )
        for hop in open_checkouts:
            checked += _constraints(hop, last, content.OpenCheckout)
    purchase = _Purchase(agent, payment, {hash_of(hop.token) for hop in open_checkouts})
    for constraint in checked:
        if not _is_met(constraint, purchase):
            raise _failed(constraint)

    spans = list(_spans(claims, checked, payment, ZoneInfo(agent.time_zone)))
    return Authority(
        checkout_hash=checkout_hash,
        open_hash=opened[0].identity if opened else "",
        instrument=payment.payment_instrument.id,
        cents=request.amount_cents,
        outstanding_cents=checkout["outstanding"],
        not_before=max(start for start, _ in spans if start),
        not_after=min(end for _, end in spans if end),
        constraints=constraints,
    )


def _must_agree(**checks: bool) -> None:
    for name, agrees in checks.items():
        if not agrees:
            raise Fault("AP2_MISMATCH", f"its `{name}` differs")


def _failed(constraint: Constraint) -> Fault:
    return Fault("AP2_CONSTRAINT_FAILED", content.tag_of(type(constraint)))


def _constraints(
    opened: Hop, closed: Hop, kind: type[content.OpenPayment] | type[content.OpenCheckout]
) -> list[Constraint]:
    constraints = content.read_constraints(read(opened.mandate, kind))
    fixed = (name for name in opened.mandate if name not in _OWN_CLAIMS)
    if any(closed.mandate.get(name) != opened.mandate[name] for name in fixed):
        raise Fault("AP2_CONSTRAINT_FAILED", "a value that the open mandate fixes has changed")
    return constraints


def _is_met(constraint: Constraint, purchase: _Purchase) -> bool:
    """As far as one payment can tell. Times, budgets and recurrence are judged at each use."""
    payment = purchase.payment
    amount = payment.payment_amount
    match constraint:
        case content.AmountRange(currency, most, least):
            return currency == amount.currency and least <= amount.amount <= most
        case content.Budget(currency):
            return currency == amount.currency
        case content.AllowedPayees(allowed) | content.AllowedMerchants(allowed):
            return payment.payee in allowed
        case content.AllowedInstruments(allowed):
            return payment.payment_instrument in allowed
        case content.Reference(wanted):
            return wanted in purchase.open_checkouts
        case content.LineItems([content.Line(acceptable, 1)]):
            return Named(purchase.agent.customer_id) in acceptable
        case content.Recurrence() | content.ExecutionDate():
            return True
    # No payment initiation service takes part, and a checkout has one item.
    return False


def _spans(
    claims: Iterable[object],
    constraints: Iterable[Constraint],
    payment: ClosedPayment,
    zone: ZoneInfo,
) -> Iterator[tuple[datetime | None, datetime | None]]:
    """The times within which each part allows the charge to be sent."""

    def instant(seconds: float | None) -> datetime | None:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)

    def bound(text: str | None, days: int) -> datetime | None:
        """A day is the merchant's, and lasts to its end."""
        time = None if text is None else content.read_time(text)
        if time is None or isinstance(time, datetime):
            return time
        return at_hour(time + days * DAY, 0, zone)

    for times in (read(each, content.Times) for each in claims):
        for start in instant(times.iat), instant(times.nbf):
            yield start and start - _SKEW, instant(times.exp)
    for constraint in constraints:
        if isinstance(constraint, content.ExecutionDate):
            yield bound(constraint.not_before, 0), bound(constraint.not_after, 1)
    if start := bound(payment.execution_date, 0):
        yield start - _SKEW, start + DAY
