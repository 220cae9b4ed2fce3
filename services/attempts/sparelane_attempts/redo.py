"""Brings a restored database forward. Leases are taken again, which makes the same attempts."""

from collections.abc import Mapping
from functools import partial
from typing import Final

import sqlalchemy as sa

from sparelane.attempts.v1 import attempts_pb2 as pb
from sparelane.attempts.v1 import disputes_pb2, mandates_pb2
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, from_message, instant, optional_instant
from sparelane.provider import redo
from sparelane.provider.payment import LOST
from sparelane.provider.profiles import Providers
from sparelane.rows import replace
from sparelane.runtime.catalogue import types_of
from sparelane.runtime.database import Tx
from sparelane.runtime.service import Redo
from sparelane_attempts.agents import redo as agents
from sparelane_attempts.attempt import attempt_id
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.dispute import Dispute
from sparelane_attempts.mandate import Mandate, Method
from sparelane_attempts.mandate_drafts import changing
from sparelane_attempts.mandate_rules import Change
from sparelane_attempts.mandate_views import event_data
from sparelane_attempts.store import BLOCKED, DISPUTES, MANDATES, NAMES, BlockedMethod

_SAID: Final[Mapping[str, str]] = {
    "attempt.submitted": "prepared",
    "attempt.pending": "pending",
    "attempt.succeeded": "succeeded",
    "attempt.settled": "succeeded",
    "attempt.declined": "declined",
    "attempt.failed": "cancelled",
    "attempt.returned": "returned",
}
_DECLINES: Final = {"HARD_DECLINE": "hard", "AUTHENTICATION_REQUIRED": "authentication"}
# A mandate that was created or updated comes back without its new tokens, so it counts as lost.
_CALLS: Final = (
    "ActivateMandate",
    "SuspendMandate",
    "ResumeMandate",
    "RevokeMandate",
    "RevokeAgent",
    "CreateProposal",
    "PauseCharging",
    "ResumeCharging",
)


def plan(providers: Providers) -> Redo:
    async def finish(tx: Tx) -> None:
        await _block_lost_methods(tx)
        await redo.forget_calls(CHARGES, providers, tx)

    return Redo(
        handlers={
            types_of("mandate"): _redo_mandates,
            (*_SAID, "lease.answered"): partial(_redo_attempts, providers),
            types_of("dispute"): _redo_disputes,
            **agents.HANDLERS,
            ("attempt.charged_back", "attempt.reinstated"): _redo_chargebacks,
            **redo.handlers(CHARGES),
        },
        after_inputs={
            ("attempt.created", "lease.answered"): _check_leases,
            **redo.handlers(CHARGES),
        },
        calls=(*_CALLS, *redo.CALLS_REDONE),
        finish=finish,
        presume=partial(redo.presume_sent, CHARGES, providers, sa.true()),
        acts_on="bills",
    )


async def _redo_mandates(tx: Tx, events: list[Event]) -> None:
    async with changing(tx, (event.subject_id for event in events), ()) as drafts:
        for event in events:
            mandate = _mandate(event, drafts.mandates.get(event.subject_id))
            turn = mandate.next_turn(mandate.state)
            drafts.apply([Change(replace(mandate, turn_at=turn and turn[0]), event.type)])


def _mandate(event: Event, known: Mandate | None) -> Mandate:
    """Events carry no token and no consent. What the database still has of those is kept."""
    told = data_of(event, mandates_pb2.Mandate)
    methods = {method.digest: method for method in known.methods} if known else {}
    same_terms = known and known.version == told.version and known
    return from_message(
        Mandate,
        told,
        methods=tuple(
            methods.get(m.digest) or Method(rail=m.rail, token=LOST + m.digest, provider=m.provider)
            for m in told.methods
        ),
        last4s=tuple(method.masked.partition("****")[2] for method in told.methods),
        consent_accepted_at=same_terms.consent_accepted_at
        if same_terms
        else instant(event.occurred_at),
        consent_evidence=same_terms.consent_evidence if same_terms else "Lost in a restore.",
        customer_reference=known.customer_reference if known else "",
        # So that the merchant's import can create it again.
        external_id=known.external_id if known else None,
        request_digest=known.request_digest if known else b"",
        saved=known.saved if known else (),
        traceparent=event.traceparent,
    )


async def _block_lost_methods(tx: Tx) -> None:
    """Their bills then tell merchant and payer that there is no usable method."""
    holders = sa.select(NAMES.c.mandate_id).where(NAMES.c.reference.startswith(LOST))
    mandates = await MANDATES.select(tx, MANDATES.c.id.in_(holders))
    blocked = [
        BlockedMethod(
            token=method.token,
            merchant_id=mandate.merchant_id,
            rail=method.rail,
            provider=method.provider,
            attempt_id="",
        )
        for mandate in mandates
        for method in mandate.methods
        if method.token.startswith(LOST)
    ]
    await BLOCKED.insert(tx, blocked, on_conflict="DO NOTHING")
    for mandate in mandates:
        tx.emit("mandate.updated", event_data(mandate), mandate)


async def _redo_attempts(providers: Providers, tx: Tx, events: list[Event]) -> None:
    answers = (data_of(event, pb.Answer) for event in events if event.type == "lease.answered")
    declines = {attempt_id(a.bill_id, a.lease_number): _DECLINES.get(a.reason) for a in answers}
    news = []
    for event in (each for each in events if each.type in _SAID):
        told = data_of(event, pb.Attempt)
        was_sent = told.HasField("submitted_at")
        news.append(
            redo.Told(
                event,
                told.id,
                _SAID[event.type],
                told.provider_reference,
                was_sent,
                code=told.reason.lower() if was_sent else told.reason,
                decline=declines.get(told.id) or "soft" if told.state == told.DECLINED else "",
                return_code=told.return_code,
                settled=event.type == "attempt.settled",
                fee_cents=told.fee_cents,
                eligible_at=optional_instant(told, "eligible_at"),
            )
        )
    await redo.retell(CHARGES, providers, tx, news)


async def _check_leases(tx: Tx, events: list[Event]) -> None:
    """A lease that is taken again must come out as it did, though some facts may be lost."""
    async with CHARGES.desk(tx, (event.subject_id for event in events)) as desk:
        for event in events:
            if event.type == "attempt.created":
                if data_of(event, pb.Attempt).id not in desk.payments:
                    raise AssertionError(f"an attempt of {event.subject_id} cannot be made again")
                continue
            answer = data_of(event, pb.Answer)
            attempt = desk.payments.get(attempt_id(answer.bill_id, answer.lease_number))
            if attempt and attempt.status == "CREATED":
                desk.withdraw(attempt, answer.reason)


async def _redo_disputes(tx: Tx, events: list[Event]) -> None:
    told = [(event, data_of(event, disputes_pb2.Dispute)) for event in events]
    loaded = await DISPUTES.by_id(tx, (each.id for _, each in told))
    disputes = dict(loaded)
    for event, each in told:
        known = disputes.get(each.id)
        withdrawn = known.withdrawn_cents if known else 0
        disputes[each.id] = from_message(
            Dispute,
            each,
            traceparent=event.traceparent,
            withdrawn_cents=withdrawn,
            reinstated_cents=(withdrawn or each.amount_cents) * each.HasField("reinstated_at"),
            # The merchant's answer is lost, and is reported so.
            sending="",
            remind_at=known and known.remind_at,
        )
    await DISPUTES.save(tx, disputes, loaded=loaded)


async def _redo_chargebacks(tx: Tx, events: list[Event]) -> None:
    async with CHARGES.desk(tx, (event.subject_id for event in events)) as desk:
        for told in (data_of(event, pb.Attempt) for event in events):
            desk.put(replace(desk.payments[told.id], disputed_cents=told.disputed_cents))
