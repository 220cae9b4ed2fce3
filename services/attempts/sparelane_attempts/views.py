"""Attempts and decisions as callers see them."""

from typing import Final

from sparelane.attempts.v1 import attempts_pb2 as pb
from sparelane.messages import to_message
from sparelane.payments.v1.payments_pb2 import BankAccount
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.payment import SEALED
from sparelane.provider.store import has_reference
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.tables import Condition, any_of, constant
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.states import ARRIVALS, shown
from sparelane_attempts.store import ATTEMPTS, DECISIONS, DecisionRecord
from sparelane_attempts.wording import explain_attempt, explain_decision

_NOT_CHARGED_MAX: Final = 100


def attempt_message(attempt: Attempt) -> pb.Attempt:
    """As events carry it. Whoever holds the link to authenticate can act as the payer."""
    families = shown(attempt)
    return to_message(
        pb.Attempt,
        attempt,
        state=families.state,
        # An attempt exists only where the mandate allowed it. A refusal is a decision alone.
        authorization="AUTHORIZED",
        execution=families.execution,
        outcome=families.outcome,
        reason=attempt.code.upper() or attempt.purpose,
        authenticate_url="",
    )


def attempt_view(attempt: Attempt) -> pb.Attempt:
    message = attempt_message(attempt)
    message.authenticate_url = attempt.authenticate_url
    message.explanation = explain_attempt(attempt)
    return message


def _decision_view(decision: DecisionRecord) -> pb.Decision:
    explanation = explain_decision(decision.action, decision.reason)
    return to_message(pb.Decision, decision, explanation=explanation)


def _in_state(state: str) -> Condition:
    return ATTEMPTS.c.status.in_([constant(s) for s in ARRIVALS if ARRIVALS[s].state == state])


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
    held_back = await _not_charged(tx, request) if request.bill_id and not request.cursor else []
    return pb.ListAttemptsResponse(
        data=map(attempt_view, attempts),
        next_cursor=cursor,
        not_charged=map(_decision_view, held_back),
    )


async def _not_charged(tx: Tx, request: pb.ListAttemptsRequest) -> list[DecisionRecord]:
    c = DECISIONS.c
    query = DECISIONS.query(c.bill_id == request.bill_id, any_of(c.action, ("WAIT", "STOP")))
    if request.merchant_id:
        query = query.where(c.merchant_id == request.merchant_id)
    latest = query.order_by(None).order_by(c.id.desc()).limit(_NOT_CHARGED_MAX)
    return (await DECISIONS.fetch(tx, latest))[::-1]


def _charge(vault: Vault, attempt: Attempt) -> pb.Charge:
    charge = to_message(pb.Charge, attempt, attempt_id=attempt.id)
    if charge.destination.startswith(SEALED):
        charge.bank_account.CopyFrom(BankAccount(**vault.open(charge.destination)._asdict()))
        charge.destination = ""
    return charge


async def find_charges(
    vault: Vault, tx: Tx, request: pb.FindChargesRequest
) -> pb.FindChargesResponse:
    attempts = await ATTEMPTS.having(tx, "subject_id", request.bill_ids)
    taken = (each for each in attempts if each.refundable_cents and each.provider_reference)
    last_first = sorted(taken, key=lambda each: each.taken_rank, reverse=True)
    return pb.FindChargesResponse(charges=[_charge(vault, each) for each in last_first])


async def list_decisions(tx: Tx, request: pb.ListDecisionsRequest) -> pb.ListDecisionsResponse:
    decisions, cursor = await page(tx, DECISIONS, request)
    return pb.ListDecisionsResponse(data=map(_decision_view, decisions), next_cursor=cursor)
