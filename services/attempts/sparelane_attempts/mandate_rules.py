"""What each request, and the passing of time, does to a mandate. Asking twice changes nothing."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Final, NamedTuple

from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.calendar import DAY
from sparelane.ids import customer_id
from sparelane.messages import instant, optional_instant
from sparelane.money import CURRENCY
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane_attempts.mandate import MOVES, OPEN, Mandate, Method, Saved, Trigger

# For each of these, more is wider, and none is widest.
_LIMITS: Final = (
    "max_amount_cents",
    "max_monthly_cents",
    "expires_at",
    "days_before_due",
    "days_after_due",
)


class Change(NamedTuple):
    """One move, and the mandate as it left it."""

    mandate: Mandate
    event: str


Decided = list[Change] | Refusal


def catch_up(mandate: Mandate, *, now: datetime) -> list[Change]:
    """The moves that have fallen due."""
    turn = mandate.next_turn(mandate.state)
    return _move(mandate, turn[1], now=now) if turn and turn[0] <= now else []


def _move(mandate: Mandate, trigger: Trigger, *, now: datetime) -> list[Change]:
    """The move, and any that is then due."""
    state, event = MOVES[mandate.state, trigger]
    turn = mandate.next_turn(state)
    moved = replace(mandate, state=state, turn_at=turn[0] if turn else None)
    return [Change(moved, event), *catch_up(moved, now=now)]


def wrong_state(mandate: Mandate) -> Refusal:
    detail = f"The mandate is {mandate.state.lower()}."
    return Refusal("FAILED_PRECONDITION", f"MANDATE_{mandate.state}", detail)


def invalid(detail: str) -> Refusal:
    return Refusal("INVALID_ARGUMENT", "INVALID_FIELD", detail)


def given_limits(request: Any) -> dict[str, Any]:
    return {
        field.name: instant(value) if field.message_type else value
        for field, value in request.ListFields()
        if field.name in _LIMITS
    }


def _methods(given: Sequence[pb.CreateMandateRequest.Method]) -> dict[str, Any]:
    methods = tuple(
        Method(rail=each.rail, token=each.token, provider=each.provider) for each in given
    )
    return {"methods": methods, "last4s": tuple(each.last4 for each in given)} if given else {}


def check_consent(consent: pb.Consent, *, latest_now: datetime) -> Refusal | None:
    # A day allows for a date that was taken in another time zone.
    if instant(consent.accepted_at) > latest_now + DAY:
        detail = "consent.accepted_at: it lies in the future. Give the time that the payer agreed."
        return Refusal("INVALID_ARGUMENT", "CONSENT_IN_FUTURE", detail)
    return None


def _check_dates(mandate: Mandate) -> Refusal | None:
    if mandate.starts_at and mandate.expires_at and mandate.expires_at <= mandate.starts_at:
        return invalid("expires_at: must be after starts_at")
    return None


def create(
    request: pb.CreateMandateRequest, *, new_id: str, digest: bytes, traceparent: str, now: datetime
) -> Mandate | Refusal:
    """It begins in the state that is given, or that its times give, so it is never briefly live."""
    mandate = Mandate(
        id=new_id,
        merchant_id=request.merchant_id,
        customer_id=customer_id(request.merchant_id, request.customer_reference),
        customer_reference=request.customer_reference,
        external_id=request.external_id or None,
        request_digest=digest,
        provider_reference=request.provider_reference,
        provider_customer_reference=request.provider_customer_reference,
        currency=CURRENCY,
        consent_accepted_at=instant(request.consent.accepted_at),
        consent_evidence=request.consent.evidence,
        traceparent=traceparent,
        created_at=now,
        state="PENDING",
        awaits_approval=request.pending,
        starts_at=optional_instant(request, "starts_at"),
        revoked_at=now if request.revoked else None,
        **_methods(request.methods),
        **given_limits(request),
    )
    if reference := request.provider_reference:
        # Only its own provider's news will match it. A card seldom has one.
        for provider in dict.fromkeys(method.provider for method in mandate.methods):
            theirs = (method for method in mandate.methods if method.provider == provider)
            named = min(theirs, key=lambda method: method.rail == "card")
            mandate = mandate.knowing(Saved(method=named, reference=reference))
    state = mandate.state_at(now)
    if request.suspended and state == "PENDING":
        return invalid("suspended: a mandate that has yet to start cannot be suspended")
    if request.suspended and state == "ACTIVE":
        state = "SUSPENDED"
    turn = mandate.next_turn(state)
    return _check_dates(mandate) or replace(mandate, state=state, turn_at=turn[0] if turn else None)


def activate(mandate: Mandate, request: pb.ActivateMandateRequest, now: datetime) -> Decided:
    if mandate.state not in ("PENDING", "ACTIVE"):
        return wrong_state(mandate)
    if not mandate.awaits_approval:
        return []
    approved = replace(mandate, awaits_approval=False)
    return catch_up(approved, now=now) or _move(approved, "approve", now=now)


def suspend(mandate: Mandate, request: pb.SuspendMandateRequest, now: datetime) -> Decided:
    return [] if mandate.state == "SUSPENDED" else _try(mandate, "suspend", now=now)


def resume(mandate: Mandate, request: pb.ResumeMandateRequest, now: datetime) -> Decided:
    return [] if mandate.state == "ACTIVE" else _try(mandate, "resume", now=now)


def _try(mandate: Mandate, trigger: Trigger, *, now: datetime) -> Decided:
    allowed = (mandate.state, trigger) in MOVES
    return _move(mandate, trigger, now=now) if allowed else wrong_state(mandate)


def revoke(mandate: Mandate, request: pb.RevokeMandateRequest, now: datetime) -> list[Change]:
    """A revocation can be brought forward, but neither put off nor backdated."""
    at = max(optional_instant(request, "effective_at") or now, now)
    if mandate.state not in OPEN or (mandate.revoked_at and mandate.revoked_at <= at):
        return []
    ending = replace(mandate, revoked_at=at)
    return catch_up(ending, now=now) or _move(ending, "plan_revocation", now=now)


def update(mandate: Mandate, request: pb.UpdateMandateRequest, now: datetime) -> Decided:
    if request.version not in (0, mandate.version):
        return Refusal("ABORTED", "STALE_VERSION", f"The mandate is at version {mandate.version}.")
    limits = given_limits(request)
    if both := sorted(limits.keys() & request.remove):
        return invalid(f"remove: {both[0]} is also given a value")
    limits |= dict.fromkeys(request.remove)
    methods = _kept(mandate, request) if request.keep_methods else _methods(request.methods)
    if isinstance(methods, Refusal):
        return methods
    changed = replace(mandate, **methods, **limits)
    if request.HasField("consent"):
        changed = replace(
            changed,
            consent_accepted_at=instant(request.consent.accepted_at),
            consent_evidence=request.consent.evidence,
        )
    if changed == mandate:
        return []
    if mandate.state not in OPEN:
        return wrong_state(mandate)
    refusal = _check_dates(changed) or _check_authority(mandate, changed)
    return refusal or _move(replace(changed, version=mandate.version + 1), "update", now=now)


def _kept(mandate: Mandate, request: pb.UpdateMandateRequest) -> dict[str, Any] | Refusal:
    if request.methods:
        return invalid("keep_methods: give either this or methods")
    places = {method.digest: place for place, method in enumerate(mandate.methods)}
    if not places.keys() >= set(request.keep_methods):
        return invalid("keep_methods: each must be the digest of one of the mandate's methods")
    kept = [places[digest] for digest in request.keep_methods]
    return {
        "methods": tuple(mandate.methods[place] for place in kept),
        "last4s": tuple(mandate.last4s[place] for place in kept),
    }


def _check_authority(old: Mandate, new: Mandate) -> Refusal | None:
    if new.consent_accepted_at < old.consent_accepted_at:
        return invalid("consent.accepted_at: must not be before that of the present consent")
    same_time = new.consent_accepted_at == old.consent_accepted_at
    if same_time and new.consent_evidence == old.consent_evidence and (wider := _wider(old, new)):
        detail = f"consent: the payer must agree anew, as this widens {', '.join(wider)}."
        return Refusal("INVALID_ARGUMENT", "CONSENT_REQUIRED", detail)
    return None


def _wider(old: Mandate, new: Mandate) -> list[str]:
    limits = ((name, getattr(old, name), getattr(new, name)) for name in _LIMITS)
    wider = [name for name, was, to in limits if was is not None and (to is None or to > was)]
    return wider if set(new.methods) <= set(old.methods) else [*wider, "methods"]
