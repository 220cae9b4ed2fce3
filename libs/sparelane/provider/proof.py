"""Shows a payment's chain of evidence, and checks every chain."""

from collections import defaultdict
from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.messages import to_message
from sparelane.payments.v1 import payments_pb2 as pb
from sparelane.provider import chain
from sparelane.provider.payment import P
from sparelane.provider.store import EVIDENCE
from sparelane.refusal import Refusal
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.tables import Table

# So that an export fits in one message.
EXPORTED_LINKS_MAX: Final = 20_000
_PAGE_PAYMENTS: Final = 500
_VIOLATIONS_MAX: Final = 100


async def list_evidence(
    payments: Table[P], tx: Tx, request: pb.ListEvidenceRequest
) -> pb.ListEvidenceResponse:
    links, cursor = await page(tx, EVIDENCE, request)
    data = [to_message(pb.Evidence, link, **_sealed(link)) for link in links]
    payment = (await payments.by_id(tx, [request.payment_id])).get(request.payment_id)
    record = to_message(pb.ListEvidenceResponse.Record, payment) if payment else None
    return pb.ListEvidenceResponse(data=data, next_cursor=cursor, payment=record)


def _sealed(link: chain.Evidence) -> dict[str, str]:
    return {"text": chain.text_of(link).decode(), "hash": link.hash.hex()}


async def export_chain(payments: Table[P], tx: Tx, request: pb.ExportChainRequest) -> pb.Chain:
    payment = await get(tx, payments, "payment", request.payment_id, "")
    theirs = EVIDENCE.query(EVIDENCE.c.payment_id == payment.id)
    links = await EVIDENCE.fetch(tx, theirs.limit(EXPORTED_LINKS_MAX + 1))
    if len(links) > EXPORTED_LINKS_MAX:
        detail = f"It has over {EXPORTED_LINKS_MAX:,} links. Page through its evidence instead."
        raise Refusal("FAILED_PRECONDITION", "CHAIN_TOO_LONG", detail)
    return to_message(
        pb.Chain,
        payment,
        payment_id=payment.id,
        anchor=payment.anchor.hex(),
        links=[pb.Chain.Link(**_sealed(link)) for link in links],
    )


async def check_chains(payments: Table[P], tx: Tx) -> list[Violation]:
    """Holds one page of payments at a time, and locks none."""
    violations: list[Violation] = []
    after = ""
    while len(violations) < _VIOLATIONS_MAX:
        query = payments.query(payments.c.id > after).limit(_PAGE_PAYMENTS)
        if not (found := await payments.fetch(tx, query)):
            break
        after, ids, chains = found[-1].id, [each.id for each in found], defaultdict(list)
        for link in await EVIDENCE.having(tx, "payment_id", ids):
            chains[link.payment_id].append(link)
        faults = [(p, fault) for p in found if (fault := _check(p, chains[p.id]))]
        # One that moved between the two reads has not been seen whole.
        latest = await payments.by_id(tx, (payment.id for payment, _ in faults))
        violations += (fault for payment, fault in faults if latest[payment.id] == payment)
    return violations


def _check(payment: P, links: list[chain.Evidence]) -> Violation | None:
    if detail := chain.find_break(payment, links):
        return Violation(promise=4, code="CHAIN_BROKEN", about_id=payment.id, detail=detail)
    if (payment.kind, payment.settles_to) == ("payout", "merchant"):
        return None  # It is observed: a copy of the provider's report, which no rule decides.
    if detail := chain.find_difference(payment, links):
        return Violation(promise=3, code="STATE_NOT_PROVEN", about_id=payment.id, detail=detail)
    return None
