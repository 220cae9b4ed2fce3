"""Proposals as callers see them. What became of a charge is read from its attempt."""

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.attempts.v1.attempts_pb2 import Authorization
from sparelane.messages import to_message
from sparelane.refusal import not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane_attempts.agents.ap2.receipt import receipt_claims
from sparelane_attempts.agents.ap2.signer import Signer
from sparelane_attempts.agents.links import Links
from sparelane_attempts.agents.proposal import Proposal
from sparelane_attempts.agents.store import HISTORY, PROPOSALS
from sparelane_attempts.agents.wording import proposal_message
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.store import ATTEMPTS


class Views:
    def __init__(self, signer: Signer, links: Links) -> None:
        self._signer = signer
        self._links = links

    def proposal(self, proposal: Proposal, attempt: Attempt | None) -> pb.Proposal:
        message = proposal_message(proposal, attempt)
        if proposal.ap2_reference:
            claims = receipt_claims(proposal, attempt, message.explanation)
            message.receipt = self._signer.sign("receipt", claims)
        return message

    async def get_proposal(self, tx: Tx, request: pb.GetProposalRequest) -> pb.Proposal:
        proposal = await _owned(tx, request.id, request.merchant_id, request.agent_id)
        return (await self._read(tx, [proposal]))[0]

    async def list_proposals(
        self, tx: Tx, request: pb.ListProposalsRequest
    ) -> pb.ListProposalsResponse:
        proposals, cursor = await page(tx, PROPOSALS, request)
        data = await self._read(tx, proposals)
        return pb.ListProposalsResponse(data=data, next_cursor=cursor)

    async def _read(self, tx: Tx, proposals: list[Proposal]) -> list[pb.Proposal]:
        messages = [self.proposal(*each) for each in await with_attempts(tx, proposals)]
        for message in messages:
            if message.authorization == Authorization.APPROVAL_REQUIRED:
                message.approval_url = self._links.url(message.id)
        return messages


async def with_attempts(tx: Tx, proposals: list[Proposal]) -> list[tuple[Proposal, Attempt | None]]:
    attempts = await ATTEMPTS.by_id(tx, (p.attempt_id for p in proposals if p.attempt_id))
    return [(each, attempts.get(each.attempt_id)) for each in proposals]


async def list_changes(
    tx: Tx, request: pb.ListProposalChangesRequest
) -> pb.ListProposalChangesResponse:
    await _owned(tx, request.proposal_id, request.merchant_id, request.agent_id)
    changes, cursor = await page(tx, HISTORY, request)
    data = [to_message(pb.ProposalChange, c, authorization=c.authorization_state) for c in changes]
    return pb.ListProposalChangesResponse(data=data, next_cursor=cursor)


async def _owned(tx: Tx, proposal_id: str, merchant_id: str, agent_id: str) -> Proposal:
    proposal = await get(tx, PROPOSALS, "proposal", proposal_id, merchant_id)
    if agent_id not in ("", proposal.agent_id):
        raise not_found("proposal", proposal_id)
    return proposal
