"""Records and revokes mandates, and says which one covers a bill."""

from collections import defaultdict
from datetime import datetime

from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.bills.v1.customers_pb2 import FindCustomersRequest, FindCustomersResponse
from sparelane.ids import customer_id, new_id
from sparelane.messages import instant, optional_instant, to_message
from sparelane.money import CURRENCY
from sparelane.refusal import Refusal, not_found, unknown_customer
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.tables import any_of
from sparelane.runtime.writes import Command
from sparelane_attempts import store
from sparelane_attempts.mandate import Mandate, Method, find_cover
from sparelane_attempts.store import MANDATES

Checked = Command[pb.CreateMandateRequest] | Refusal


def _message(mandate: Mandate, **given: object) -> pb.Mandate:
    methods = [pb.Mandate.Method(rail=each.rail, masked=each.masked) for each in mandate.methods]
    return to_message(pb.Mandate, mandate, methods=methods, **given)


def _view(mandate: Mandate) -> pb.Mandate:
    consent = pb.Consent(accepted_at=mandate.consent_accepted_at, evidence=mandate.consent_evidence)
    return _message(mandate, consent=consent)


def _announce(tx: Tx, event: str, mandate: Mandate) -> None:
    tx.emit(event, _message(mandate, customer_reference=""), mandate)


async def find_customers(
    client: Client, commands: list[Command[pb.CreateMandateRequest]]
) -> list[Checked]:
    ids = [customer_id(c.request.merchant_id, c.request.customer_reference) for c in commands]
    request = FindCustomersRequest(ids=ids)
    known = set((await client.call(request, FindCustomersResponse, wait_for_ready=True)).ids)
    return [
        command if each in known else unknown_customer(command.request.customer_reference)
        for each, command in zip(ids, commands, strict=True)
    ]


async def create_mandates(tx: Tx, commands: list[Checked]) -> list[pb.Mandate | Refusal]:
    results = [each if isinstance(each, Refusal) else _new(*each, now=tx.now) for each in commands]
    mandates = [each for each in results if isinstance(each, Mandate)]
    await MANDATES.insert(tx, mandates)
    for mandate in mandates:
        _announce(tx, "mandate.created", mandate)
    return [each if isinstance(each, Refusal) else _view(each) for each in results]


def _new(request: pb.CreateMandateRequest, traceparent: str, *, now: datetime) -> Mandate:
    return Mandate(
        id=new_id("man"),
        merchant_id=request.merchant_id,
        customer_id=customer_id(request.merchant_id, request.customer_reference),
        customer_reference=request.customer_reference,
        max_amount_cents=request.max_amount_cents,
        max_monthly_cents=request.max_monthly_cents or None,
        currency=CURRENCY,
        methods=tuple(Method(rail=each.rail, token=each.token) for each in request.methods),
        consent_accepted_at=instant(request.consent.accepted_at),
        consent_evidence=request.consent.evidence,
        traceparent=traceparent,
        created_at=now,
    )


async def revoke_mandates(
    tx: Tx, commands: list[Command[pb.RevokeMandateRequest]]
) -> list[pb.Mandate | Refusal]:
    """A revocation can be brought forward, but neither put off nor backdated."""
    loaded = await MANDATES.by_id(tx, (command.request.id for command in commands), lock=True)
    mandates = dict(loaded)

    def revoke(request: pb.RevokeMandateRequest) -> pb.Mandate | Refusal:
        mandate = mandates.get(request.id)
        if mandate is None or request.merchant_id not in ("", mandate.merchant_id):
            return not_found("mandate", request.id)
        at = max(optional_instant(request, "effective_at") or tx.now, tx.now)
        if mandate.revoked_at is None or at < mandate.revoked_at:
            mandate = replace(mandate, revoked_at=at, revoke_at=at)
            if at == tx.now:
                mandate = _take_effect(tx, mandate)
            else:
                _announce(tx, "mandate.revocation_planned", mandate)
        mandates[mandate.id] = mandate
        return _view(mandate)

    results = [revoke(command.request) for command in commands]
    await MANDATES.save(tx, mandates, loaded=loaded)
    return results


async def complete_revocations(tx: Tx, due: list[Mandate]) -> None:
    await MANDATES.update(tx, [_take_effect(tx, mandate) for mandate in due])


def _take_effect(tx: Tx, mandate: Mandate) -> Mandate:
    mandate = replace(mandate, state="REVOKED", revoke_at=None)
    _announce(tx, "mandate.revoked", mandate)
    return mandate


async def check_mandates(tx: Tx, request: pb.CheckMandatesRequest) -> pb.CheckMandatesResponse:
    customers = {bill.customer_id for bill in request.bills}
    mandates = await MANDATES.select(tx, any_of(MANDATES.c.customer_id, customers))
    blocked = await store.blocked_methods(tx, mandates)
    by_customer = defaultdict(list)
    for mandate in mandates:
        by_customer[mandate.customer_id].append(mandate)

    response = pb.CheckMandatesResponse()
    for bill in request.bills:
        candidates = [m for m in by_customer[bill.customer_id] if bill.mandate_id in ("", m.id)]
        found = find_cover(candidates, bill.amount_cents, blocked, now=tx.now)
        if isinstance(found, Mandate):
            method = found.usable_methods(blocked)[0]
            response.covers.add(mandate_id=found.id, rail=method.rail, masked=method.masked)
        else:
            response.covers.add(
                reason="UNKNOWN_MANDATE" if bill.mandate_id and not candidates else found
            )
    return response


async def get_mandate(tx: Tx, request: pb.GetMandateRequest) -> pb.Mandate:
    return _view(await get(tx, MANDATES, "mandate", request.id, request.merchant_id))


async def list_mandates(tx: Tx, request: pb.ListMandatesRequest) -> pb.ListMandatesResponse:
    mandates, cursor = await page(tx, MANDATES, request)
    return pb.ListMandatesResponse(data=map(_view, mandates), next_cursor=cursor)
