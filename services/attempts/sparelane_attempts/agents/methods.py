"""Which of its owner's mandates and methods an agent may pay by."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from sparelane.bills.v1.bills_pb2 import PaymentCheck
from sparelane.runtime.database import Tx
from sparelane_attempts import policies, store
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.proposal import Proposal
from sparelane_attempts.mandate import Blocked, Mandate, Method, Need, find_cover
from sparelane_attempts.policy import Policy
from sparelane_attempts.store import MANDATES


class Wallets(NamedTuple):
    by_customer: Mapping[str, list[Mandate]]
    blocked: Blocked
    policy_of: Mapping[str, Policy]

    def usable(self, agent: Agent, bill: PaymentCheck) -> Iterator[tuple[Mandate, Method]]:
        for mandate in self._mandates(agent, bill):
            for method in mandate.usable_methods(self.blocked, backups=self._backups(agent)):
                if method.is_among(agent.allowed_methods):
                    yield mandate, method

    def cover(
        self, agent: Agent, bill: PaymentCheck, proposal: Proposal, *, now: datetime
    ) -> tuple[str, str]:
        """The id of the mandate to charge under, or else why there is none."""
        need, backups = Need(bill.cover_cents, proposal.amount_cents, now), self._backups(agent)
        fitting = {m.id: m for m, way in self.usable(agent, bill) if way.is_among(proposal.methods)}
        candidates = fitting.values() or self._mandates(agent, bill)
        found = find_cover(candidates, need, self.blocked, backups=backups, now=now)
        if isinstance(found, str):
            return "", found
        return (found.id, "") if fitting else ("", "METHOD_NOT_ALLOWED")

    def _mandates(self, agent: Agent, bill: PaymentCheck) -> list[Mandate]:
        return [m for m in self.by_customer[agent.customer_id] if bill.mandate_id in ("", m.id)]

    def _backups(self, agent: Agent) -> bool:
        return self.policy_of[agent.merchant_id].use_backups


async def read_wallets(tx: Tx, agents: Iterable[Agent]) -> Wallets:
    owners = {agent.customer_id: agent.merchant_id for agent in agents}
    mandates = await MANDATES.having(tx, "customer_id", owners)
    by_customer = defaultdict(list)
    for mandate in mandates:
        by_customer[mandate.customer_id].append(mandate)
    blocked = await store.blocked_methods(tx, mandates)
    return Wallets(by_customer, blocked, await policies.in_force(tx, owners.values()))
