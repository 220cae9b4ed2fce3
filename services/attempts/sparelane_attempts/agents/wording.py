"""A proposal's message, with its reason in words that an agent or a payer can act on."""

from collections.abc import Mapping
from typing import Final

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.messages import to_message
from sparelane_attempts import wording
from sparelane_attempts.agents.proposal import Proposal
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.states import shown

# Each reason, as the clause that follows "because".
BECAUSE: Final[Mapping[str, str]] = {
    **wording.BECAUSE,
    "WITHIN_LIMITS": "it is within the agent's limits",
    "SIGNED_BY_PAYER": "the payer has signed a mandate for it",
    "APPROVED_BY_PAYER": "the payer has approved it",
    "ABOVE_APPROVAL_THRESHOLD": "it is for more than the agent may pay without asking",
    "EARLIER_PAYMENT_REVERSED": "an earlier payment of this bill was taken back",
    "EARLIER_CHARGES_FAILED": "the agent's earlier charges for this bill have failed",
    "REFUSED_BY_PAYER": "the payer has refused this payment",
    "OVER_BUDGET": "it is for more than is left of the agent's budget",
    "ABOVE_PAYMENT_LIMIT": "it is for more than the agent may pay at once",
    "METHOD_NOT_ALLOWED": "the mandate has no usable method that the agent may use",
    "NO_MANDATE": "the payer has no mandate",
    "PROPOSAL_IN_PROGRESS": "another proposal for this bill is open",
    "PAYMENT_IN_PROGRESS": "a charge for this bill may be under way",
    "BILL_CHANGED": "the bill's version, or what it owes, is not as it was proposed",
    "BILL_CANCELLED": "the bill has been cancelled",
    "BILL_PAID": "the bill has been paid",
    "BILL_ON_HOLD": "the bill is on hold",
    "AP2_MANDATE_REQUIRED": "this agent needs an AP2 mandate for each payment",
    "AP2_NOT_SUPPORTED": "the payer has named no key that may sign AP2 mandates",
    "AP2_MALFORMED": "the AP2 mandate cannot be read",
    "AP2_FORGED": "the AP2 mandate does not lead back to a trusted key",
    "AP2_EXPIRED": "the AP2 mandate or its checkout has expired",
    "AP2_NOT_YET_VALID": "the AP2 mandate is for a later time",
    "AP2_REPLAYED": "the AP2 mandate has been used",
    "AP2_MISMATCH": "the AP2 mandate is for another payment",
    "AP2_CONSTRAINT_FAILED": "a constraint of the AP2 mandate is not met",
    "AP2_CONSTRAINT_UNKNOWN": "a constraint of the AP2 mandate cannot be checked",
}

_STAGES: Final[Mapping[str, str]] = {
    "APPROVAL_REQUIRED": "The payer has to approve it, because {}.",
    "AUTHORIZED": "It is authorised, because {}. Nothing has been charged yet.",
    "DENIED": "Nothing is charged, because {}.",
    "CHARGING": "A charge was made. Its budget is held until it has settled or certainly failed.",
    "FAILED": "Its charge took nothing ({}). Trying again takes a new proposal.",
    "PAID": "Its charge has settled.",
    "REVERSED": "Its charge succeeded, and the money has since gone back to the payer.",
}


def proposal_message(proposal: Proposal, attempt: Attempt | None = None) -> pb.Proposal:
    # A provider's codes are not listed.
    because = BECAUSE.get(proposal.reason) or proposal.reason.lower().replace("_", " ")
    if proposal.detail:
        because += f": {proposal.detail}"
    message = to_message(pb.Proposal, proposal, explanation=_STAGES[proposal.stage].format(because))
    if attempt:
        families = shown(attempt)
        message.MergeFrom(pb.Proposal(execution=families.execution, outcome=families.outcome))
    return message
