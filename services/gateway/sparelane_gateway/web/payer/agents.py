"""The payer's agents, and their proposals. A proposal's mailed link stands for the code."""

from typing import Final

from starlette.responses import Response

from sparelane.attempts.v1.agents_pb2 import (
    Agent,
    Approval,
    DecideProposalRequest,
    GetPayerProposalRequest,
)
from sparelane.attempts.v1.payers_pb2 import PayerAccount, RevokePayerAgentRequest
from sparelane.bills.v1.payer_access_pb2 import GetPayerBillRequest, PayerBill
from sparelane.money import dollars
from sparelane.refusal import Refusal
from sparelane.runtime.validation import invalid
from sparelane_gateway.web.payer import bill
from sparelane_gateway.web.payer.access import (
    change,
    closed,
    pages,
    read_account,
    wear_brand,
    with_account,
)
from sparelane_gateway.web.section import Section
from sparelane_gateway.web.visit import Visit

approval_pages: Final = Section("/approve/{token}")


def _approves(visit: Visit) -> bool:
    if (answer := visit.field("approve")) not in ("yes", "no"):
        raise invalid(["approve: must be yes or no"])
    return answer == "yes"


@approval_pages.get("")
async def show_proposal(visit: Visit) -> Response:
    """Mail scanners follow links, so this decides nothing."""
    try:
        approval = await visit.call(GetPayerProposalRequest(token=visit.path["token"]), Approval)
    except Refusal as refusal:
        return closed(visit, refusal)
    await wear_brand(visit, approval.proposal.merchant_id)
    return visit.render("payer/proposal.html", approval=approval, proposal=approval.proposal)


@approval_pages.post("", again=show_proposal)
async def decide(visit: Visit) -> Response:
    token = visit.path["token"]
    await visit.call(DecideProposalRequest(token=token, approve=_approves(visit)), Approval)
    return visit.redirect(f"/approve/{token}")


def _waiting(visit: Visit, account: PayerAccount) -> Approval:
    for approval in account.approvals:
        if approval.proposal.id == visit.path["proposal_id"]:
            return approval
    raise Refusal("FAILED_PRECONDITION", "PROPOSAL_NOT_WAITING", "")


@pages.post("/proposals/{proposal_id}", again=bill.show)
@with_account
async def decide_with_code(visit: Visit, account: PayerAccount) -> Response:
    approve, amount = _approves(visit), dollars(_waiting(visit, account).proposal.amount_cents)
    verb = "Approve" if approve else "Refuse"
    purpose = f"to {verb.lower()} this payment of {amount}"
    await change(
        visit, GetPayerBillRequest(for_change=True), PayerBill, purpose=purpose, button=verb
    )
    # Only a payer with a proof is given the token.
    token = _waiting(visit, await read_account(visit)).token
    await visit.call(DecideProposalRequest(token=token, approve=approve), Approval)
    if approve:
        await bill.await_answer(visit)
    return visit.redirect(visit.values["home"], f"You {verb.lower()}d the proposal.")


@pages.get("/agents")
@with_account
async def show_agents(visit: Visit, account: PayerAccount) -> Response:
    return visit.render("payer/agents.html")


@pages.post("/agents/{agent_id}/stop", again=show_agents)
@with_account
async def revoke(visit: Visit, account: PayerAccount) -> Response:
    request = RevokePayerAgentRequest(agent_id=visit.path["agent_id"])
    await change(visit, request, Agent, purpose="to stop this agent", button="Stop this agent")
    return visit.redirect(f"{visit.values['home']}/agents", "That agent can no longer pay for you.")
