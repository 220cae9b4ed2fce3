"""A receipt. Its `result` is the decision on the mandate, and its `status` the provider's word."""

from collections.abc import Mapping
from typing import Final

from sparelane_attempts.agents.proposal import Proposal
from sparelane_attempts.attempt import Attempt

# Any other denial is invalid_mandate.
_ERRORS: Final[Mapping[str, str]] = {
    "AP2_NOT_SUPPORTED": "mandates_not_supported",
    "AP2_MALFORMED": "invalid_credential",
    "AP2_FORGED": "invalid_credential",
    "AP2_EXPIRED": "invalid_credential",
    "AP2_NOT_YET_VALID": "invalid_credential",
    "AP2_CONSTRAINT_UNKNOWN": "unresolved_constraint",
}


def receipt_claims(proposal: Proposal, attempt: Attempt | None, why: str) -> dict[str, object]:
    denied = proposal.stage == "DENIED"
    claims: dict[str, object] = {
        "iat": int(proposal.updated_at.timestamp()),
        "reference": proposal.ap2_reference,
        "payment_id": proposal.id,
        "result": "error" if denied else "success",
    }
    if denied or proposal.stage in ("FAILED", "REVERSED"):
        error = _ERRORS.get(proposal.reason, "invalid_mandate") if denied else "payment_failed"
        return claims | {"status": "Error", "error": error, "error_description": why}
    if attempt and attempt.status == "SUCCEEDED":
        # Providers give no network's id, so theirs stands for it.
        ids = {"psp_confirmation_id": attempt.id}
        return (
            claims
            | ids
            | {"status": "Success", "network_confirmation_id": attempt.provider_reference}
        )
    return claims
