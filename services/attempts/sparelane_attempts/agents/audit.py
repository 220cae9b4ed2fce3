"""Promise 1 for agents: each charge was proposed, and no budget is exceeded."""

from collections.abc import Mapping
from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.runtime.database import Tx

_CHECKS: Final[Mapping[str, tuple[str, str]]] = {
    "BUDGET_MISCOUNTED": (
        "The agent's held and spent totals are not those of its proposals.",
        """SELECT a.id FROM agents a, LATERAL (
            SELECT coalesce(sum(counted_cents) FILTER (WHERE hold = 'HELD'), 0) AS held,
                coalesce(sum(counted_cents) FILTER (WHERE hold = 'HELD' AND accepted), 0) AS sent,
                coalesce(sum(counted_cents) FILTER (WHERE hold = 'SPENT'), 0) AS spent
            FROM proposals WHERE agent_id = a.id AND (NOT accepted OR spent_since = a.spent_since)
        ) sums WHERE (held, sent, spent) != (held_cents, accepted_cents, spent_cents)""",
    ),
    # Money that a provider takes after the budget was given back is nobody's decision.
    "BUDGET_EXCEEDED": (
        "The agent's charges in one period come to more than its budget.",
        """SELECT a.id FROM agents a JOIN proposals p ON p.agent_id = a.id
        WHERE p.attempt_id != '' AND NOT EXISTS (
            SELECT FROM proposal_history
            WHERE proposal_id = p.id AND hold IN ('RELEASED', 'RESTORED')
        ) AND EXISTS (SELECT FROM attempts WHERE id = p.attempt_id AND submitted_at IS NOT NULL)
        GROUP BY a.id, p.spent_since HAVING sum(p.counted_cents) > a.budget_cents""",
    ),
    "CHARGE_NOT_PROPOSED": (
        "The charge is not the one that its proposal authorised, or is live and holds no budget.",
        """SELECT t.id FROM attempts t LEFT JOIN proposals p ON p.id = t.proposal_id
        WHERE t.proposal_id != '' AND (
            (p.attempt_id, p.bill_id, p.amount_cents)
                IS DISTINCT FROM (t.id, t.subject_id, t.amount_cents)
            OR (t.status IN ('CREATED', 'SUBMITTED', 'UNKNOWN', 'PENDING') AND p.hold != 'HELD')
        )""",
    ),
}


async def check_budgets(tx: Tx) -> list[Violation]:
    return [
        Violation(promise=1, code=code, about_id=about_id, detail=detail)
        for code, (detail, query) in _CHECKS.items()
        for about_id in (await tx.db.exec_driver_sql(f"{query} LIMIT 100")).scalars()
    ]
