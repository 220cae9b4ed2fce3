"""Loads the facts for a batch of decisions, and records each with its inputs."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from sparelane.bills.v1.bills_pb2 import Lease
from sparelane.runtime.database import Tx
from sparelane_attempts import policies, store
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.policy import Cards, Decision, Facts
from sparelane_attempts.store import DecisionRecord


async def load_facts(tx: Tx, mandate_ids: Iterable[str], *, cards: bool) -> dict[str, Facts]:
    """By mandate. They all share one count of the cards' tries, for the caller to add to."""
    mandates = (await store.share_mandates(tx, mandate_ids)).values()
    policy_of = await policies.in_force(tx, (mandate.merchant_id for mandate in mandates))
    blocked = await store.blocked_methods(tx, mandates)
    counted = await store.read_cards(tx, mandates) if cards else Cards({}, {})
    return {m.id: Facts(m, policy_of[m.merchant_id], blocked, counted) for m in mandates}


def record(
    decision: Decision,
    step: str,
    about: Lease | Attempt,
    facts: Facts,
    attempts: Sequence[Attempt],
    *,
    now: datetime,
) -> DecisionRecord:
    mandate = facts.mandate
    # The merchant reads these. A card's count of declines spans merchants, and so is left out.
    inputs = {
        "amount_cents": about.amount_cents,
        "round": about.round,
        "pay_now": about.pay_now,
        "mandate_id": mandate.id,
        "mandate_version": mandate.version,
        "methods": [
            {
                "method": mandate.masked(method),
                "blocked": (mandate.merchant_id, method) in facts.blocked,
            }
            for method in mandate.methods
        ],
        "attempts": [
            {"id": a.id, "round": a.round, "status": a.status, "code": a.code} for a in attempts
        ],
    }
    return DecisionRecord(
        bill_id=about.bill_id,
        merchant_id=mandate.merchant_id,
        lease_number=about.number if isinstance(about, Lease) else about.lease_number,
        step=step,
        action=decision.action,
        reason=decision.reason,
        policy_version=facts.policy.version,
        inputs=msgspec.json.encode(inputs).decode(),
        retry_at=None if decision.action == "CHARGE" else decision.retry_at,
        decided_at=now,
    )
