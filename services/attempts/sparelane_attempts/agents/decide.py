"""The policy: whether a proposal is denied, put to the payer, or authorised."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from sparelane.bills.v1.bills_pb2 import PaymentCheck
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.proposal import UNCHARGED, Proposal, Trigger

# Raise it with any change to `decide`.
POLICY_VERSION: Final = "agents-1"
# After this many of a bill's charges have failed. Each may cost the payer a dishonour fee.
_FAILURES_UNASKED_MAX: Final = 2


class Facts(NamedTuple):
    agent: Agent
    bill: PaymentCheck
    # The agent's proposals for this bill that have held budget.
    earlier: Sequence[Proposal]
    # Why no mandate covers the payment by a method that the agent may use.
    uncovered: str
    # Why AP2 gives no authority, where that is needed or claimed.
    unauthorised: str
    # The payer has signed for this very payment.
    is_signed: bool


def decide(proposal: Proposal, facts: Facts) -> tuple[Trigger, str]:
    if denial := _denial(proposal, facts):
        return "deny", denial
    if facts.is_signed:
        return "authorize", "SIGNED_BY_PAYER"
    # The payer, or their bank, has taken money for this bill back.
    if facts.bill.was_reversed:
        return "ask_payer", "EARLIER_PAYMENT_REVERSED"
    failures = sum(each.stage == "FAILED" and each.debt == proposal.debt for each in facts.earlier)
    if failures >= _FAILURES_UNASKED_MAX:
        return "ask_payer", "EARLIER_CHARGES_FAILED"
    threshold = facts.agent.approval_above_cents
    if threshold is not None and proposal.amount_cents > threshold:
        return "ask_payer", "ABOVE_APPROVAL_THRESHOLD"
    return "authorize", "WITHIN_LIMITS"


def _denial(proposal: Proposal, facts: Facts) -> str:
    agent, cents = facts.agent, proposal.amount_cents
    if first := facts.unauthorised or facts.bill.objection:
        return first
    for other in (each for each in facts.earlier if each.debt == proposal.debt):
        if other.stage in UNCHARGED:
            return "PROPOSAL_IN_PROGRESS"
        # An agent cannot wear the payer down.
        if other.reason == "REFUSED_BY_PAYER" and not facts.is_signed:
            return "REFUSED_BY_PAYER"
    if cents > (agent.max_amount_cents or cents):
        return "ABOVE_PAYMENT_LIMIT"
    return "OVER_BUDGET" if cents > agent.available_cents else facts.uncovered
