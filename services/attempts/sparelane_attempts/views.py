"""Attempts and decisions as callers see them."""

from sparelane.attempts.v1 import attempts_pb2 as pb
from sparelane.messages import to_message
from sparelane.provider.store import has_reference
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.tables import Condition, any_of
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.states import ARRIVALS, shown
from sparelane_attempts.store import ATTEMPTS, DECISIONS


def attempt_message(attempt: Attempt) -> pb.Attempt:
    families = shown(attempt)
    return to_message(
        pb.Attempt,
        attempt,
        state=families.state,
        # An attempt exists only where the mandate allowed it. A refusal is a decision alone.
        authorization="AUTHORIZED",
        execution=families.execution,
        outcome=families.outcome,
        method=attempt.saved_method.masked,
        reason=attempt.code.upper() or attempt.purpose,
    )


def _in_state(state: str) -> Condition:
    return any_of(ATTEMPTS.c.status, (s for s in ARRIVALS if ARRIVALS[s].state == state))


async def list_attempts(tx: Tx, request: pb.ListAttemptsRequest) -> pb.ListAttemptsResponse:
    c = ATTEMPTS.c
    attempts, cursor = await page(
        tx,
        ATTEMPTS,
        request,
        bill_id=lambda bill_id: c.subject_id == bill_id,
        provider_reference=lambda reference: has_reference(ATTEMPTS, [reference]),
        state=_in_state,
    )
    return pb.ListAttemptsResponse(data=map(attempt_message, attempts), next_cursor=cursor)


async def list_decisions(tx: Tx, request: pb.ListDecisionsRequest) -> pb.ListDecisionsResponse:
    decisions, cursor = await page(tx, DECISIONS, request)
    data = [to_message(pb.Decision, decision) for decision in decisions]
    return pb.ListDecisionsResponse(data=data, next_cursor=cursor)
