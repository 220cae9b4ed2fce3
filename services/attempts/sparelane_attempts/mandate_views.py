"""Mandates as callers see them, and which one covers a bill."""

from collections import defaultdict
from datetime import UTC, datetime

from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.calendar import DAY
from sparelane.ids import customer_id
from sparelane.messages import to_message
from sparelane.provider.adapter import Charging
from sparelane.provider.profiles import Providers
from sparelane.provider.rate import charges_per_second
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.tables import Condition
from sparelane_attempts import policies, store
from sparelane_attempts.mandate import Mandate, Need, Terms, find_cover
from sparelane_attempts.store import MANDATES, VERSIONS


def _methods(terms: Terms) -> list[pb.Mandate.Method]:
    return [
        pb.Mandate.Method(
            rail=each.rail,
            masked=terms.masked(each),
            digest=each.digest,
            provider=each.provider,
            state=terms.saved_as(each).standing.upper() if isinstance(terms, Mandate) else None,
        )
        for each in terms.methods
    ]


def _consent(terms: Terms) -> pb.Consent:
    return pb.Consent(accepted_at=terms.consent_accepted_at, evidence=terms.consent_evidence)


def mandate_message(mandate: Mandate) -> pb.Mandate:
    return to_message(pb.Mandate, mandate, methods=_methods(mandate), consent=_consent(mandate))


def event_data(mandate: Mandate) -> pb.Mandate:
    return to_message(pb.Mandate, mandate, methods=_methods(mandate), customer_reference="")


async def get_mandate(tx: Tx, request: pb.GetMandateRequest) -> pb.Mandate:
    return mandate_message(await get(tx, MANDATES, "mandate", request.id, request.merchant_id))


async def list_mandates(tx: Tx, request: pb.ListMandatesRequest) -> pb.ListMandatesResponse:
    def of_customer(reference: str) -> Condition:
        if request.merchant_id:
            return MANDATES.c.customer_id == customer_id(request.merchant_id, reference)
        return MANDATES.c.customer_reference == reference

    mandates, cursor = await page(tx, MANDATES, request, customer_reference=of_customer)
    return pb.ListMandatesResponse(data=map(mandate_message, mandates), next_cursor=cursor)


async def list_versions(
    tx: Tx, request: pb.ListMandateVersionsRequest
) -> pb.ListMandateVersionsResponse:
    await get(tx, MANDATES, "mandate", request.mandate_id, request.merchant_id)
    versions, cursor = await page(tx, VERSIONS, request)
    data = [
        to_message(pb.MandateVersion, each, methods=_methods(each), consent=_consent(each))
        for each in versions
    ]
    return pb.ListMandateVersionsResponse(data=data, next_cursor=cursor)


def _need(bill: pb.CheckMandatesRequest.Bill, *, now: datetime) -> Need:
    # It only ranks mandates, so the end of the day in UTC is near enough.
    until = (
        datetime.fromisoformat(bill.due_date).replace(tzinfo=UTC) + DAY if bill.due_date else now
    )
    return Need(bill.amount_cents, bill.charge_cents or bill.amount_cents, until)


async def check_mandates(
    providers: Providers, tx: Tx, request: pb.CheckMandatesRequest
) -> pb.CheckMandatesResponse:
    customers = {bill.customer_id for bill in request.bills}
    mandates = await MANDATES.having(tx, "customer_id", customers)
    blocked = await store.blocked_methods(tx, mandates)
    policy_of = await policies.in_force(tx, (mandate.merchant_id for mandate in mandates))
    by_customer = defaultdict(list)
    for mandate in mandates:
        by_customer[mandate.customer_id].append(mandate)

    def cover(bill: pb.CheckMandatesRequest.Bill) -> pb.Cover:
        candidates = [m for m in by_customer[bill.customer_id] if bill.mandate_id in ("", m.id)]
        if not candidates:
            return pb.Cover(reason="UNKNOWN_MANDATE" if bill.mandate_id else "NO_MANDATE")
        backups = policy_of[candidates[0].merchant_id].use_backups
        found = find_cover(
            candidates, _need(bill, now=tx.now), blocked, backups=backups, now=tx.now
        )
        if isinstance(found, str):
            return pb.Cover(reason=found)
        method = found.usable_methods(blocked, backups=backups)[0]
        ends_at, ends_reason = found.end or (None, "")
        cut_off, sending_seconds = None, 0.0
        if isinstance(adapter := providers.by_name.get(method.provider), Charging):
            cut_off, sending_seconds = (
                adapter.cut_offs.get(method.rail),
                1 / charges_per_second(adapter),
            )
        return pb.Cover(
            mandate_id=found.id,
            rail=method.rail,
            masked=found.masked(method),
            method_digest=method.digest,
            ends_at=ends_at,
            ends_reason=ends_reason,
            days_before_due=found.days_before_due,
            days_after_due=found.days_after_due,
            provider=method.provider,
            cut_off_minutes=cut_off.hour * 60 + cut_off.minute if cut_off else None,
            sending_seconds=sending_seconds,
        )

    return pb.CheckMandatesResponse(covers=map(cover, request.bills))
