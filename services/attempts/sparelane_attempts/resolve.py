"""An operator's decision on an attempt whose evidence has run out."""

from sparelane.attempts.v1 import attempts_pb2 as pb
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.observe import Heard, observe
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.writes import Command
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.store import ATTEMPTS
from sparelane_attempts.views import attempt_view


async def resolve_attempts(
    tx: Tx, commands: list[Command[pb.ResolveAttemptRequest]]
) -> list[pb.Attempt | Refusal]:
    """It is stored as evidence, and goes through the same rules as the provider's word."""
    requests = [command.request for command in commands]
    attempts = await ATTEMPTS.by_id(tx, (request.id for request in requests), lock=True)
    unknown = {attempt.id for attempt in attempts.values() if attempt.status == "UNKNOWN"}
    heard, refusals = [], []
    for request in requests:
        refusal = None
        if request.id in unknown:
            unknown.remove(request.id)
            heard.append(Heard(_observation(request)))
        elif request.id in attempts:
            detail = "Only an attempt whose outcome is unknown can be resolved."
            refusal = Refusal("FAILED_PRECONDITION", "ATTEMPT_NOT_UNKNOWN", detail)
        else:
            refusal = not_found("attempt", request.id)
        refusals.append(refusal)
    await observe(tx, CHARGES, heard)
    attempts = await ATTEMPTS.by_id(tx, attempts)
    return [
        refusal or attempt_view(attempts[request.id])
        for request, refusal in zip(requests, refusals, strict=True)
    ]


def _observation(request: pb.ResolveAttemptRequest) -> Observation:
    return Observation(
        payment_id=request.id,
        state="succeeded" if request.state == pb.Attempt.SUCCEEDED else "cancelled",
        source="operator",
        code="operator_decision",
        note=f"{request.operator}: {request.reason} Evidence: {request.evidence}",
    )
