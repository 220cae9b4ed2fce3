"""Loads the facts for a batch of decisions, and records each with its inputs."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from sparelane.bills.v1.bills_pb2 import Lease
from sparelane.runtime.database import Tx
from sparelane_attempts import store
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.policy import POLICY, Decision, Facts
from sparelane_attempts.store import DecisionRecord


async def load_facts(
    tx: Tx, mandate_ids: Iterable[str], *, cards: bool
) -> tuple[dict[str, Facts], dict[str, list[datetime]]]:
    """The facts by mandate, and the cards' tries that they all share, for the caller to add to."""
    mandates = (await store.share_mandates(tx, mandate_ids)).values()
    blocked = await store.blocked_methods(tx, mandates)
    tries = await store.card_tries(tx, mandates) if cards else {}
    return {mandate.id: Facts(mandate, blocked, tries) for mandate in mandates}, tries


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
    inputs = {
        "amount_cents": about.amount_cents,
        "mandate_id": mandate.id,
        "methods": [
            {
                "method": method.masked,
                "blocked": (mandate.merchant_id, method) in facts.blocked,
                "card_tries": len(facts.card_tries.get(method.token, ())),
            }
            for method in mandate.methods
        ],
        "attempts": [{"id": a.id, "status": a.status, "code": a.code} for a in attempts],
    }
    return DecisionRecord(
        bill_id=about.bill_id,
        merchant_id=mandate.merchant_id,
        lease_number=about.number if isinstance(about, Lease) else about.lease_number,
        step=step,
        action=decision.action,
        reason=decision.reason,
        policy_version=POLICY.version,
        inputs=msgspec.json.encode(inputs).decode(),
        retry_at=None if decision.action == "CHARGE" else decision.retry_at,
        decided_at=now,
    )
