"""An operator's decision on a payment whose evidence has run out."""

from collections.abc import Sequence
from typing import Any

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.desk import Owner
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import Kind, P
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.writes import Command


async def resolve(
    owner: Owner[P], kind: Kind, tx: Tx, commands: Sequence[Command[Any]]
) -> list[P | Refusal]:
    """It is stored as evidence, and goes through the same rules as the provider's word."""
    noun = "attempt" if kind == "charge" else kind
    found = await owner.table.by_id(tx, (command.request.id for command in commands), lock=True)
    payments = {key: payment for key, payment in found.items() if payment.kind == kind}
    unknown = {key for key, payment in payments.items() if payment.status == "UNKNOWN"}
    heard, refusals = [], []
    for command in commands:
        refusal, wanted = None, command.request.id
        if wanted in unknown:
            unknown.remove(wanted)
            heard.append(Heard(_observation(command)))
        elif wanted in payments:
            detail = f"The {noun} can be resolved only while its outcome is unknown."
            refusal = Refusal("FAILED_PRECONDITION", f"{noun.upper()}_NOT_UNKNOWN", detail)
        else:
            refusal = not_found(noun, wanted)
        refusals.append(refusal)
    await observe(tx, owner, heard)
    payments = await owner.table.by_id(tx, payments)
    return [
        refusal or payments[command.request.id]
        for command, refusal in zip(commands, refusals, strict=True)
    ]


def _observation(command: Command[Any]) -> Observation:
    request = command.request
    state = request.DESCRIPTOR.fields_by_name["state"].enum_type.values_by_number[request.state]
    return Observation(
        payment_id=request.id,
        state="cancelled" if state.name == "FAILED" else "succeeded",
        source="operator",
        code="operator_decision",
        note=f"{command.caller.person}: {request.reason} Evidence: {request.evidence}",
    )
