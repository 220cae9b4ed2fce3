"""Ends an erased payer's mandates and set-ups, and takes out all but recent consent."""

from typing import Final

from sparelane.attempts.v1.mandates_pb2 import RevokeMandateRequest
from sparelane.core.v1.runtime_pb2 import ErasePayersRequest, ErasureHold
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.personal import ERASED
from sparelane.runtime.sql import raw
from sparelane.runtime.tables import any_of
from sparelane_attempts import mandate_rules as rules
from sparelane_attempts.dispute import UNDECIDED
from sparelane_attempts.mandate import Mandate
from sparelane_attempts.mandate_drafts import changing
from sparelane_attempts.setups import tell_end
from sparelane_attempts.store import DISPUTES, MANDATES, SETUPS

# History refuses any other change. A proposal's inputs may hold the payer's AP2 mandates.
_ERASE_AGED_CONSENT: Final = """
WITH ended AS (
    UPDATE mandates SET consent_evidence = $2
    WHERE customer_id = ANY($1) AND has_aged(least(revoked_at, expires_at)) RETURNING id
), versions AS (
    UPDATE mandate_versions SET consent_evidence = $2 WHERE mandate_id IN (TABLE ended)
), delegations AS (
    UPDATE agents SET consent_evidence = $2
    WHERE customer_id = ANY($1) AND has_aged(least(revoked_at, expires_at)) RETURNING id
)
UPDATE proposal_history SET inputs = $2
WHERE proposal_id IN (SELECT id FROM proposals WHERE agent_id IN (TABLE delegations))
    AND inputs != '' AND has_aged(changed_at)
"""


async def erase_mandates(tx: Tx, request: ErasePayersRequest) -> list[ErasureHold]:
    # First, as a set-up that completes makes a mandate.
    blanked = []
    for setup in await SETUPS.lock(tx, any_of(SETUPS.c.customer_id, request.customer_ids)):
        if setup.state == "OPEN":
            tell_end(tx, setup := setup.ended("CANCELLED", now=tx.now))
        blanked.append(replace(setup, customer_reference="", request=b""))
    await SETUPS.update(tx, blanked)

    found = await MANDATES.select(tx, any_of(MANDATES.c.customer_id, request.customer_ids))
    async with changing(tx, (mandate.id for mandate in found), ()) as drafts:
        for mandate_id in list(drafts.mandates):
            drafts.apply(rules.catch_up(drafts.mandates[mandate_id], now=tx.now))
            drafts.apply(rules.revoke(drafts.mandates[mandate_id], RevokeMandateRequest(), tx.now))
            drafts.mandates[mandate_id] = _blank(drafts.mandates[mandate_id])
    return []


def _blank(mandate: Mandate) -> Mandate:
    return replace(
        mandate,
        customer_reference="",
        request_digest=b"",
        methods=tuple(method.without_account for method in mandate.methods),
        saved=tuple(replace(each, method=each.method.without_account) for each in mandate.saved),
    )


async def erase_evidence(tx: Tx, request: ErasePayersRequest) -> list[ErasureHold]:
    disputes = await DISPUTES.lock(tx, any_of(DISPUTES.c.bill_id, request.bill_ids))
    decided = (each for each in disputes if each.state not in UNDECIDED and each.evidence)
    await DISPUTES.update(tx, [replace(each, evidence=ERASED) for each in decided])
    undecided = (each for each in disputes if each.state in UNDECIDED)
    return [ErasureHold(bill_id=each.bill_id, reason="DISPUTE_OPEN") for each in undecided]


async def erase_aged_consent(tx: Tx, request: ErasePayersRequest) -> list[ErasureHold]:
    """A payer can dispute a debit for seven years. After that, nothing needs the evidence."""
    await raw(tx.db).execute("SET LOCAL sparelane.erasing = on")
    await raw(tx.db).execute(_ERASE_AGED_CONSENT, list(request.customer_ids), ERASED)
    return []
