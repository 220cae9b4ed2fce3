"""The JSON of the sandbox's own wire format."""

from typing import cast

import msgspec

from sparelane_sandbox.behaviours import native_codes
from sparelane_sandbox.records import Line, Payment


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


def webhook_body(payment: Payment) -> bytes:
    return msgspec.json.encode(
        {
            "type": f"{payment.kind}.{payment.status}",
            "timestamp": payment.updated_at,
            "data": payment_object(payment),
        }
    )


def line_object(line: Line) -> dict[str, object]:
    return msgspec.structs.asdict(cast(msgspec.Struct, line))
