"""Decides each proposal under its agent's lock, so that no two can hold the same budget."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.bills.v1.bills_pb2 import CheckPaymentsRequest, CheckPaymentsResponse, PaymentCheck
from sparelane.ids import new_id
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.tables import any_of, constant
from sparelane.runtime.writes import Command
from sparelane_attempts.agents import decide
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.ap2 import authority
from sparelane_attempts.agents.ap2.authority import Authority
from sparelane_attempts.agents.ap2.chain import Fault, hash_of_last
from sparelane_attempts.agents.ap2.signer import Signer
from sparelane_attempts.agents.book import Book, budgets
from sparelane_attempts.agents.methods import Wallets, read_wallets
from sparelane_attempts.agents.proposal import Proposal
from sparelane_attempts.agents.store import AGENTS, HELD_FOR_BILLS, PROPOSALS
from sparelane_attempts.agents.views import Views


class Asked(NamedTuple):
    request: pb.CreateProposalRequest
    agent_id: str
    bill: PaymentCheck
    # None if it came with no AP2 mandate.
    ap2: Authority | Fault | None


async def check_payments(
    client: Client, payments: Iterable[CheckPaymentsRequest.Payment]
) -> list[PaymentCheck]:
    request = CheckPaymentsRequest(payments=payments)
    return list((await client.call(request, CheckPaymentsResponse, wait_for_ready=True)).checks)


async def prepare(
    database: Database,
    client: Client,
    signer: Signer,
    commands: list[Command[pb.CreateProposalRequest]],
) -> list[Asked]:
    """Reads the bills and checks signatures, with no lock held."""
    payments = (
        CheckPaymentsRequest.Payment(
            bill_id=asked.bill_id,
            customer_id=caller.customer_id,
            version=asked.version,
            amount_cents=asked.amount_cents,
        )
        for asked, _, caller in commands
    )
    bills = await check_payments(client, payments)
    signed = {each.caller.agent_id for each in commands if each.request.HasField("ap2")}
    agents = await database.transact(lambda tx: AGENTS.by_id(tx, signed)) if signed else {}

    def verify(request: pb.CreateProposalRequest, agent_id: str) -> Authority | Fault | None:
        if not request.HasField("ap2"):
            return None
        try:
            return authority.verify(request, agents[agent_id], signer)
        except Fault as fault:
            return fault

    return [
        Asked(request, caller.agent_id, bill, verify(request, caller.agent_id))
        for (request, _, caller), bill in zip(commands, bills, strict=True)
    ]


async def propose(views: Views, tx: Tx, batch: list[Asked]) -> list[pb.Proposal | Refusal]:
    bill_ids = (each.request.bill_id for each in batch)
    async with budgets(tx, (each.agent_id for each in batch), HELD_FOR_BILLS, bill_ids) as book:
        decider = _Decider(book, await read_wallets(tx, book.agents.values()))
        await decider.read_uses([each.ap2 for each in batch if isinstance(each.ap2, Authority)])
        decided = [decider.decide(each) for each in batch]
    return [each if isinstance(each, Refusal) else views.proposal(each, None) for each in decided]


class _Decider:
    """Each proposal sees what the ones before it hold."""

    def __init__(self, book: Book, wallets: Wallets) -> None:
        self._book = book
        self._now = book.tx.now
        self._wallets = wallets
        # Those that have held budget: by agent and bill, and by the hashes of AP2 mandates.
        self._earlier: defaultdict[tuple[str, str], list[Proposal]] = defaultdict(list)
        self._uses: defaultdict[str, list[Proposal]] = defaultdict(list)
        for proposal in book.proposals.values():
            self._earlier[proposal.agent_id, proposal.bill_id].append(proposal)

    async def read_uses(self, authorities: list[Authority]) -> None:
        if not authorities:
            return
        tx, c = self._book.tx, PROPOSALS.c
        # Two agents may be given one open mandate.
        await tx.lock(opened := {each.open_hash for each in authorities} - {""})
        checkouts = any_of(c.ap2_checkout, (each.checkout_hash for each in authorities))
        signed = c.ap2_checkout != constant("")
        for use in await PROPOSALS.select(tx, signed, checkouts | any_of(c.ap2_open, opened)):
            self._note_use(use)

    def _note_use(self, proposal: Proposal) -> None:
        for name in filter(None, (proposal.ap2_checkout, proposal.ap2_open)):
            self._uses[name].append(proposal)

    def decide(self, asked: Asked) -> Proposal | Refusal:
        agent = self._book.agents[asked.agent_id].as_of(self._now)
        if (state := agent.state_at(self._now)) != "ACTIVE":
            return Refusal("UNAUTHENTICATED", "UNAUTHENTICATED", f"This key is {state.lower()}.")
        if not asked.bill.revision:
            return not_found("bill", asked.request.bill_id)

        proposal = self._draft(asked, agent)
        granted = self._authority(asked, agent)
        if isinstance(granted, Fault):
            proposal = replace(proposal, detail=granted.detail)
        elif granted:
            ends_at = min(proposal.authority_ends_at, granted.not_after)
            # Only a method of the payer's own is stored, and no rail stands for one.
            usable = (way.digest for _, way in self._wallets.usable(agent, asked.bill))
            method = granted.instrument if granted.instrument in usable else "none"
            proposal = replace(proposal, methods=(method,), authority_ends_at=ends_at)
        mandate_id, uncovered = self._wallets.cover(agent, asked.bill, proposal, now=self._now)
        earlier = self._earlier[agent.id, proposal.bill_id]
        facts = decide.Facts(
            agent=agent,
            bill=asked.bill,
            earlier=earlier,
            uncovered=uncovered,
            unauthorised=granted.reason if isinstance(granted, Fault) else "",
            is_signed=isinstance(granted, Authority) and not granted.open_hash,
        )
        trigger, reason = decide.decide(proposal, facts)
        used = granted if isinstance(granted, Authority) and trigger != "deny" else None
        proposal = replace(
            proposal,
            mandate_id=mandate_id,
            ap2_checkout=used.checkout_hash if used else "",
            ap2_open=used.open_hash if used else "",
        )
        self._book.open(proposal)
        proposal = self._book.move(proposal, trigger, reason, _inputs(asked, facts, bool(used)))
        if trigger != "deny":
            earlier.append(proposal)
            self._note_use(proposal)
        return proposal

    def _authority(self, asked: Asked, agent: Agent) -> Authority | Fault | None:
        if asked.ap2 is None:
            return Fault("AP2_MANDATE_REQUIRED") if agent.trusted_keys else None
        if isinstance(asked.ap2, Fault):
            return asked.ap2
        if fault := asked.ap2.object_to_use(self._uses, now=self._now):
            return fault
        if asked.ap2.outstanding_cents != asked.bill.outstanding_cents and not asked.bill.objection:
            return Fault("AP2_MISMATCH", "what the bill owes has changed since its checkout")
        return asked.ap2

    def _draft(self, asked: Asked, agent: Agent) -> Proposal:
        request, bill = asked.request, asked.bill
        return Proposal(
            id=new_id("prp"),
            merchant_id=agent.merchant_id,
            agent_id=agent.id,
            bill_id=request.bill_id,
            external_id=bill.external_id,
            version=request.version,
            outstanding_cents=bill.outstanding_cents,
            bill_revision=bill.revision,
            amount_cents=request.amount_cents,
            currency=agent.currency,
            policy_version=decide.POLICY_VERSION,
            traceparent=bill.traceparent,
            created_at=self._now,
            updated_at=self._now,
            authority_ends_at=agent.expires_at,
            methods=agent.allowed_methods,
            ap2_reference=hash_of_last(request.ap2.payment_mandate) if asked.ap2 else "",
        )


def _inputs(asked: Asked, facts: decide.Facts, with_mandates: bool) -> str:
    """The agent's terms never change, so they need no copy."""
    inputs: dict[str, object] = {
        "held_cents": facts.agent.held_cents,
        "spent_cents": facts.agent.spent_cents,
        "bill_revision": facts.bill.revision,
        "earlier": [each.id for each in facts.earlier[-10:]],
    }
    if with_mandates:
        inputs["ap2"] = {field.name: text for field, text in asked.request.ap2.ListFields()}
    return msgspec.json.encode(inputs).decode()
