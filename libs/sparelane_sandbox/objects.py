"""The JSON of the sandbox's own wire format."""

from sparelane.rows import fields_of
from sparelane_sandbox.behaviours import native_codes
from sparelane_sandbox.records import Dispute, Line, Payment


def payment_object(payment: Payment) -> dict[str, object]:
    if payment.status == "fenced":
        return {"status": "cancelled", "kind": payment.kind}
    return {
        "id": payment.reference,
        "kind": payment.kind,
        "status": payment.status,
        "code": payment.code,
        "revivable": payment.revivable,
        "payment_id": payment.payment_id,
        "merchant_id": payment.merchant_id,
        "payer_id": payment.payer_id,
        "token": payment.token,
        "amount_cents": payment.amount_cents,
        "currency": payment.currency,
        "updated_at": payment.updated_at,
        **native_codes(payment),
        **({"authenticate_url": payment.authenticate_url} if payment.awaits_payer else {}),
    }


def dispute_object(charge: Payment, dispute: Dispute) -> dict[str, object]:
    """The charge, with its dispute inside."""
    return payment_object(charge) | {
        "status": "disputed",
        "dispute": {
            "id": dispute.id,
            "state": dispute.state,
            "amount_cents": dispute.amount_cents,
            "reason": dispute.reason,
            "evidence_due_at": dispute.evidence_due_at,
        },
    }


def event_object(payment: Payment, dispute: Dispute | None) -> dict[str, object]:
    return {
        "type": f"dispute.{dispute.state}" if dispute else f"{payment.kind}.{payment.status}",
        "timestamp": (dispute or payment).updated_at,
        "data": dispute_object(payment, dispute) if dispute else payment_object(payment),
    }


def line_object(line: Line) -> dict[str, object]:
    fields = fields_of(line)
    swept = {name: fields.pop(f"swept_{name}") for name in ("gross_cents", "fee_cents")}
    if line.kind == "sweep":
        fields["swept"] = swept
    dispute = {
        "id": fields.pop("dispute_id"),
        "state": fields.pop("dispute_state"),
        "amount_cents": fields.pop("dispute_cents"),
    }
    return fields | {"dispute": dispute} if line.dispute_id else fields
