"""A hosted set-up, and what the provider's record of it does to a mandate."""

from datetime import datetime, timedelta
from typing import Final, Literal

from sparelane.attempts.v1 import mandates_pb2
from sparelane.attempts.v1.setups_pb2 import CreateSetupRequest
from sparelane.calendar import DAY
from sparelane.provider import adapter
from sparelane.refusal import Refusal
from sparelane.rows import Row, replace
from sparelane_attempts import mandate_rules as rules
from sparelane_attempts.mandate import METHODS_MAX, OPEN, Mandate, Method, Saved

State = Literal["OPEN", "COMPLETED", "FAILED", "EXPIRED", "CANCELLED"]

# The longest that a provider keeps its link open. A payer has five days to approve PayTo.
LIFETIME: Final = timedelta(days=7)
_FIRST_CHECK: Final = timedelta(minutes=5)


class Setup(Row):
    id: str
    merchant_id: str
    customer_id: str
    customer_reference: str
    rail: str
    provider: str
    # As the payer is asked to agree to it.
    max_amount_cents: int
    # The CreateSetupRequest, which has the mandate's terms.
    request: bytes
    mandate_id: str
    traceparent: str
    created_at: datetime
    expires_at: datetime
    state: State = "OPEN"
    reason: str = ""
    # Both are empty until the provider has opened its page.
    reference: str = ""
    url: str = ""
    ended_at: datetime | None = None
    checks: int = 0
    # Counts webhooks, so that a read that began before one is followed by another.
    cues: int = 0
    check_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.id

    @property
    def asked(self) -> CreateSetupRequest:
        return CreateSetupRequest.FromString(self.request)

    @property
    def order(self) -> adapter.SetupOrder:
        return adapter.SetupOrder(
            id=self.id,
            merchant_id=self.merchant_id,
            payer_id=self.customer_id,
            rail=self.rail,
            max_amount_cents=self.max_amount_cents,
            return_url=self.asked.return_url,
        )

    def ended(self, state: State, reason: str = "", *, now: datetime) -> "Setup":
        return replace(self, state=state, reason=reason, url="", ended_at=now, check_at=None)

    def waiting(self, *, now: datetime) -> "Setup":
        """Backs off to once a day, and looks once more as it expires."""
        check_at = now + min(_FIRST_CHECK * 4 ** min(self.checks, 8), DAY)
        if now < self.expires_at:
            check_at = min(check_at, self.expires_at)
        return replace(self, checks=self.checks + 1, check_at=check_at)


def check_terms(request: CreateSetupRequest, *, now: datetime) -> Refusal | None:
    limits = rules.given_limits(request)
    if request.mandate_id and limits:
        return rules.invalid(f"{next(iter(limits))}: give either a mandate_id or terms")
    if not (request.mandate_id or request.max_amount_cents):
        return rules.invalid("max_amount_cents: a new mandate needs it, or else give a mandate_id")
    if limits.get("expires_at", now + DAY) <= now:
        return rules.invalid("expires_at: must lie ahead")
    return None


def object_to_adding(mandate: Mandate, *, now: datetime) -> Refusal | None:
    if (state := mandate.state_at(now)) not in OPEN:
        return rules.wrong_state(replace(mandate, state=state))
    if len(mandate.methods) >= METHODS_MAX:
        detail = f"The mandate has {METHODS_MAX} methods. Drop one first."
        return Refusal("FAILED_PRECONDITION", "TOO_MANY_METHODS", detail)
    return None


def new_mandate(
    setup: Setup, record: adapter.Setup, *, new_id: str, now: datetime
) -> rules.Decided:
    request = mandates_pb2.CreateMandateRequest(
        merchant_id=setup.merchant_id,
        customer_reference=setup.customer_reference,
        methods=[_given(_method(setup, record), record.last4)],
        consent=_consent(setup, now),
        provider_reference=record.mandate_reference,
        **rules.given_limits(setup.asked),
    )
    made = rules.create(request, new_id=new_id, digest=b"", traceparent=setup.traceparent, now=now)
    if isinstance(made, Refusal):
        return made
    return [rules.Change(made.knowing(_saved(setup, record)), "mandate.created")]


def add_method(
    setup: Setup, record: adapter.Setup, mandate: Mandate, *, now: datetime
) -> rules.Decided:
    if refusal := object_to_adding(mandate, now=now):
        return refusal
    if mandate.max_amount_cents > setup.max_amount_cents:
        detail = "The mandate's ceiling has risen above what the payer was asked to agree to."
        return Refusal("FAILED_PRECONDITION", "MANDATE_CHANGED", detail)
    added = _method(setup, record)
    kept = zip(mandate.methods, mandate.last4s, strict=True)
    methods = [_given(method, last4) for method, last4 in kept if method != added]
    methods.insert(0 if setup.asked.primary else len(methods), _given(added, record.last4))
    consent = _consent(setup, max(now, mandate.consent_accepted_at))
    request = mandates_pb2.UpdateMandateRequest(methods=methods, consent=consent)
    return rules.update(mandate.knowing(_saved(setup, record)), request, now)


def _method(setup: Setup, record: adapter.Setup) -> Method:
    return Method(rail=setup.rail, token=record.token, provider=setup.provider)


def _saved(setup: Setup, record: adapter.Setup) -> Saved:
    # A new authority over the same bank account owes nothing to the last one.
    is_card = setup.rail == "card" and record.fingerprint
    return Saved(
        method=_method(setup, record),
        reference=record.mandate_reference,
        fingerprint=f"{setup.provider}/{record.fingerprint}" if is_card else "",
    )


def _given(method: Method, last4: str) -> mandates_pb2.CreateMandateRequest.Method:
    return mandates_pb2.CreateMandateRequest.Method(
        rail=method.rail, token=method.token, provider=method.provider, last4=last4
    )


def _consent(setup: Setup, at: datetime) -> mandates_pb2.Consent:
    evidence = f"Saved by the payer at {setup.provider} ({setup.reference}), in {setup.id}."
    return mandates_pb2.Consent(
        accepted_at=at, evidence=f"{evidence} {setup.asked.consent_evidence}".strip()
    )
