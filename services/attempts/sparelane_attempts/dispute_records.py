"""The evidence that Sparelane offers in a dispute: consent, notices and the bill's timeline."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Final

from sparelane.attempts.v1 import disputes_pb2 as pb
from sparelane.bills.v1.bills_pb2 import Notice
from sparelane.messages import instant, name_of
from sparelane.money import dollars
from sparelane.notifier.v1.notifier_pb2 import ListNoticesRequest, ListNoticesResponse, NoticeRecord
from sparelane.reconciler.v1.reconciler_pb2 import GetTimelineRequest, Timeline
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.reads import get
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.dispute import Dispute
from sparelane_attempts.disputes import Answering
from sparelane_attempts.store import ATTEMPTS, DISPUTES, VERSIONS, Version

# With the longest statement and consent, these keep the text within Stripe's 20,000 characters.
_NOTICES_MAX: Final = 20
_EVENTS_MAX: Final = 60
# The payer's bank has no business with the merchant's books.
_TOLD: Final = ("bill.", "attempt.", "refund.")


class Records:
    def __init__(self, database: Database, client: Client) -> None:
        self._database = database
        self._client = client

    async def get_evidence(self, request: pb.GetDisputeEvidenceRequest) -> pb.DisputeEvidence:
        dispute, attempt, terms = await self._load(request.id, request.merchant_id)
        if dispute.evidence:
            return pb.DisputeEvidence(text=dispute.evidence, submitted_by=dispute.answered_by)
        return pb.DisputeEvidence(text=await self._write(attempt, terms))

    async def prepare(
        self, commands: list[Command[pb.SubmitDisputeEvidenceRequest]]
    ) -> list[Answering]:
        return [(command, await self._evidence(command.request)) for command in commands]

    async def _evidence(self, request: pb.SubmitDisputeEvidenceRequest) -> str | Refusal:
        statement = request.statement.strip()
        if request.without_records:
            return statement or invalid(["statement: is needed, as no records go with it"])
        try:
            _, attempt, terms = await self._load(request.id, request.merchant_id)
        except Refusal as refusal:
            return refusal
        return f"{statement}\n\n{await self._write(attempt, terms)}".strip()

    async def _load(self, dispute_id: str, merchant_id: str) -> tuple[Dispute, Attempt, Version]:
        async def load(tx: Tx) -> tuple[Dispute, Attempt, Version]:
            dispute = await get(tx, DISPUTES, "dispute", dispute_id, merchant_id)
            attempt = await get(tx, ATTEMPTS, "attempt", dispute.attempt_id, merchant_id)
            c = VERSIONS.c
            theirs = (c.mandate_id == attempt.mandate_id, c.version == attempt.mandate_version)
            return dispute, attempt, (await VERSIONS.select(tx, *theirs))[0]

        return await self._database.transact(load)

    async def _write(self, attempt: Attempt, terms: Version) -> str:
        call, bill_id = self._client.call, attempt.bill_id
        notices = await call(
            ListNoticesRequest(bill_id=bill_id, limit=1000),
            ListNoticesResponse,
            wait_for_ready=True,
        )
        timeline = await call(GetTimelineRequest(bill_id=bill_id), Timeline, wait_for_ready=True)
        return "\n".join(_lines(attempt, terms, notices.data, timeline.data))


def _lines(
    attempt: Attempt,
    terms: Version,
    notices: Sequence[NoticeRecord],
    events: Sequence[Timeline.Entry],
) -> Iterator[str]:
    yield "CHARGE"
    sent_at = _time(attempt.submitted_at or attempt.created_at)
    charged = f"{dollars(attempt.amount_cents)} by {attempt.method}"
    yield f"{sent_at}  {charged}, for bill {attempt.external_id}"
    yield "\nCONSENT"
    ceiling = dollars(terms.max_amount_cents)
    yield f"{_time(terms.consent_accepted_at)}  The payer authorised up to {ceiling} a bill."
    yield f"Record: {terms.consent_evidence}"
    yield "\nNOTICES TO THE PAYER"
    for notice in notices[-_NOTICES_MAX:]:
        kind = name_of(Notice.Kind, notice.kind)
        delivery = name_of(NoticeRecord.Delivery, notice.delivery)
        planned = notice.collect_date and f", to be charged on {notice.collect_date}"
        what = f"{kind}: {dollars(notice.amount_cents)}{planned}"
        yield f"{_time(instant(notice.issued_at))}  {what} (delivery: {delivery})"
    yield "\nTIMELINE"
    for event in [each for each in events if each.type.startswith(_TOLD)][-_EVENTS_MAX:]:
        amount = dollars(event.amount_cents) if event.HasField("amount_cents") else ""
        yield f"{_time(instant(event.occurred_at))}  {event.type} {amount}".rstrip()


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"
