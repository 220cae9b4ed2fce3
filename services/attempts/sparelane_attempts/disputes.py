"""A merchant's answer to a dispute: stored first, then sent until the provider has taken it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Final, NamedTuple

from sparelane.attempts.v1 import disputes_pb2 as pb
from sparelane.messages import to_message
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import Contesting, Response
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import Payment
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.reads import get, is_owned, page
from sparelane.runtime.writes import Command
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.dispute import (
    LOOK_UP_WAIT,
    UNDECIDED,
    Answer,
    Dispute,
    next_reminder,
    object_to_answer,
)
from sparelane_attempts.dispute_news import tell
from sparelane_attempts.store import ATTEMPTS, DISPUTES

_RESEND: Final = timedelta(minutes=15)

# A request, and the evidence that goes with it or the reason that there is none.
Answering = tuple[Command[Any], str | Refusal]


class Asked(NamedTuple):
    dispute: Dispute
    seen: Observation


async def get_dispute(tx: Tx, request: pb.GetDisputeRequest) -> pb.Dispute:
    return to_message(
        pb.Dispute, await get(tx, DISPUTES, "dispute", request.id, request.merchant_id)
    )


async def list_disputes(tx: Tx, request: pb.ListDisputesRequest) -> pb.ListDisputesResponse:
    disputes, cursor = await page(tx, DISPUTES, request)
    data = [to_message(pb.Dispute, each) for each in disputes]
    return pb.ListDisputesResponse(data=data, next_cursor=cursor)


async def accept(
    tx: Tx, commands: list[Command[pb.AcceptDisputeRequest]]
) -> list[pb.Dispute | Refusal]:
    return await store_answers("accept", tx, [(command, "") for command in commands])


async def store_answers(
    answer: Answer, tx: Tx, items: Sequence[Answering]
) -> list[pb.Dispute | Refusal]:
    loaded = await DISPUTES.by_id(tx, (command.request.id for command, _ in items), lock=True)
    disputes = dict(loaded)

    def store(command: Command[Any], evidence: str | Refusal) -> pb.Dispute | Refusal:
        if isinstance(evidence, Refusal):
            return evidence
        dispute = disputes.get(command.request.id)
        if not is_owned(dispute, command.request.merchant_id):
            return not_found("dispute", command.request.id)
        if refusal := object_to_answer(dispute, answer, now=tx.now):
            return refusal
        disputes[dispute.id] = dispute = replace(
            dispute,
            sending=answer,
            evidence=evidence,
            answered_by=command.caller.person,
            ask_at=tx.now,
        )
        return to_message(pb.Dispute, dispute)

    results = [store(*item) for item in items]
    await DISPUTES.save(tx, disputes, loaded=loaded)
    return results


async def ask_provider(providers: Providers, database: Database, due: list[Dispute]) -> list[Asked]:
    """One at a time: disputes are few, and the provider's allowance is for charges."""
    charges = await database.transact(lambda tx: ATTEMPTS.by_id(tx, (d.attempt_id for d in due)))
    asked = []
    for dispute in due:
        seen = Observation(state="no_answer")
        if isinstance(adapter := providers.by_name.get(dispute.provider), Contesting):
            response = Response(
                dispute.sending or "look_up",
                dispute.id,
                dispute.provider_reference,
                dispute.evidence,
            )
            seen = await _respond(adapter, response, charges[dispute.attempt_id])
        seen.payment_id, seen.source = dispute.attempt_id, "provider_query"
        asked.append(Asked(dispute, seen))
    return asked


async def _respond(adapter: Contesting, response: Response, charge: Payment) -> Observation:
    seen = await adapter.respond(response, charge)
    if seen.state != "rejected":
        return seen
    # Another replica may have just given the same answer.
    now = await adapter.respond(response._replace(action="look_up"), charge)
    return seen if now.state == "rejected" or now.dispute.state == "opened" else now


async def store_replies(tx: Tx, asked: list[Asked]) -> None:
    await observe(tx, CHARGES, [Heard(seen) for _, seen in asked if seen.state == "disputed"])
    loaded = await DISPUTES.by_id(tx, (each.dispute.id for each in asked), lock=True)
    disputes = dict(loaded)
    for sent, seen in asked:
        dispute = disputes[sent.id]
        # The merchant may have answered during a look-up.
        if dispute.state not in UNDECIDED or (dispute.sending and not sent.sending):
            continue
        if dispute.sending and seen.state == "rejected":
            dispute = replace(dispute, sending="", evidence="", answered_by="")
            tell(
                tx,
                "dispute.answer_refused",
                dispute,
                f"The provider refused the answer ({seen.code}). ",
            )
        wait = _RESEND if dispute.sending else LOOK_UP_WAIT
        disputes[sent.id] = replace(dispute, ask_at=tx.now + wait)
    await DISPUTES.save(tx, disputes, loaded=loaded)


async def remind(tx: Tx, due: list[Dispute]) -> None:
    for dispute in due:
        late = "The provider has yet to take your answer. " if dispute.sending else ""
        tell(tx, "dispute.deadline_near", dispute, late)
    await DISPUTES.update(tx, [replace(d, remind_at=next_reminder(d, now=tx.now)) for d in due])
