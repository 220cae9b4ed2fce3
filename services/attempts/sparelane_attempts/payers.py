"""What payers see and change of their own. `bills` checks the link and the code for each call."""

from functools import partial
from typing import Any, Final

from google.protobuf.message import Message

from sparelane.attempts.v1 import payers_pb2 as pb
from sparelane.attempts.v1.agents_pb2 import (
    Agent,
    FindApprovalsRequest,
    ListAgentsRequest,
    RevokeAgentRequest,
)
from sparelane.attempts.v1.mandates_pb2 import RevokeMandateRequest, UpdateMandateRequest
from sparelane.attempts.v1.setups_pb2 import CreateSetupRequest, GetSetupRequest, Setup
from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.bills.v1.payer_access_pb2 import GetPayerBillRequest, Payer, PayerBill
from sparelane.messages import to_message
from sparelane.provider.adapter import HostingSetups
from sparelane.provider.payment import REFUSED
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.payer import act_as_payer
from sparelane.runtime.reads import get
from sparelane.runtime.service import Service
from sparelane.runtime.tables import Table, any_of
from sparelane_attempts.agents.approvals import Approvals
from sparelane_attempts.agents.delegation import list_agents
from sparelane_attempts.agents.store import AGENTS
from sparelane_attempts.mandate import OPEN
from sparelane_attempts.mandate_views import mandate_message
from sparelane_attempts.store import ATTEMPTS, MANDATES, SETUPS
from sparelane_attempts.views import attempt_message

_RAILS: Final = ("card", "becs", "payto")


def serve_payers(service: Service, providers: Providers, approvals: Approvals) -> None:
    payers = Payers(service, providers, approvals)
    service.answer(pb.GetPayerAccountRequest, payers.get_account)
    service.answer(pb.CreatePayerSetupRequest, payers.create_setup)
    service.answer(pb.OrderPayerMethodsRequest, payers.order_methods)
    service.answer(pb.RevokePayerMandateRequest, payers.revoke_mandate)
    service.answer(pb.RevokePayerAgentRequest, payers.revoke_agent)


class Payers:
    def __init__(self, service: Service, providers: Providers, approvals: Approvals) -> None:
        self._service = service
        self._transact = service.database.transact
        self._providers = providers
        self._approvals = approvals

    async def get_account(self, request: pb.GetPayerAccountRequest) -> pb.PayerAccount:
        access = await self._admit(request.payer, for_change=False)
        merchant_id = access.bill.merchant_id
        account = await self._transact(partial(self._read, access))
        if request.check_setup and access.proven and account.setup.state == Setup.OPEN:
            await act_as_payer(self._service, merchant_id, GetSetupRequest(id=account.setup.id))
            account = await self._transact(partial(self._read, access))
        for rail in _RAILS:
            host = self._providers.choose(merchant_id, rail, "", role=HostingSetups)
            if not isinstance(host, Refusal):
                account.rails.append(rail)
        return account

    async def create_setup(self, request: pb.CreatePayerSetupRequest) -> Message:
        """CreateSetup itself refuses another customer's mandate."""
        bill = (await self._admit(request.payer, for_change=True)).bill
        evidence = f"After a one-time code by email, on the page of {bill.id}, they agreed:"
        setup = CreateSetupRequest(
            idempotency_key=request.idempotency_key,
            customer_reference=bill.customer_reference,
            rail=request.rail,
            return_url=request.return_url,
            consent_evidence=f"{evidence} {request.wording}",
            max_amount_cents=request.max_amount_cents or None,
            mandate_id=request.mandate_id,
            primary=request.primary,
        )
        return await act_as_payer(self._service, bill.merchant_id, setup)

    async def order_methods(self, request: pb.OrderPayerMethodsRequest) -> Message:
        bill = await self._admit_owner(request.payer, MANDATES, "mandate", request.mandate_id)
        update = UpdateMandateRequest(
            id=request.mandate_id, version=request.version, keep_methods=request.digests
        )
        return await act_as_payer(self._service, bill.merchant_id, update)

    async def revoke_mandate(self, request: pb.RevokePayerMandateRequest) -> Message:
        bill = await self._admit_owner(request.payer, MANDATES, "mandate", request.mandate_id)
        revocation = RevokeMandateRequest(id=request.mandate_id)
        return await act_as_payer(self._service, bill.merchant_id, revocation)

    async def revoke_agent(self, request: pb.RevokePayerAgentRequest) -> Message:
        bill = await self._admit_owner(request.payer, AGENTS, "agent", request.agent_id)
        revocation = RevokeAgentRequest(id=request.agent_id)
        return await act_as_payer(self._service, bill.merchant_id, revocation)

    async def _read(self, access: PayerBill, tx: Tx) -> pb.PayerAccount:
        bill, account = access.bill, await _read_account(tx, access)
        waiting = await self._approvals.find(tx, FindApprovalsRequest(bill_ids=[bill.id]))
        for approval in waiting.approvals:
            approval.token = approval.token if access.proven else ""
            account.approvals.append(approval)
        theirs = ListAgentsRequest(customer_id=bill.customer_id, limit=1000)
        agents = (await list_agents(tx, theirs)).data
        account.agents.extend(each for each in agents if each.state == Agent.ACTIVE)
        return account

    async def _admit(self, payer: Payer, *, for_change: bool) -> PayerBill:
        request = GetPayerBillRequest(payer=payer, for_change=for_change)
        return await self._service.client.call(request, PayerBill, wait_for_ready=for_change)

    async def _admit_owner(self, payer: Payer, table: Table[Any], kind: str, wanted: str) -> Bill:
        bill = (await self._admit(payer, for_change=True)).bill
        row = await self._transact(lambda tx: get(tx, table, kind, wanted, bill.merchant_id))
        if row.customer_id != bill.customer_id:
            raise not_found(kind, wanted)
        return bill


async def _read_account(tx: Tx, access: PayerBill) -> pb.PayerAccount:
    bill, account = access.bill, pb.PayerAccount(access=access)
    # Whoever holds a link must not learn that a card is marked lost or stolen.
    for attempt in await ATTEMPTS.select(tx, ATTEMPTS.c.subject_id == bill.id):
        if attempt.status not in REFUSED:
            account.attempts.append(attempt_message(attempt))
            account.attempts[-1].authenticate_url = (
                attempt.authenticate_url if access.proven else ""
            )
            account.awaits_payer |= bool(attempt.authenticate_url)

    if setups := await SETUPS.select(tx, SETUPS.c.customer_id == bill.customer_id):
        url = setups[-1].url if access.proven else ""
        account.setup.CopyFrom(to_message(Setup, setups[-1], url=url))

    # After the set-up, so that one which completes meanwhile is never shown without its mandate.
    theirs = MANDATES.c.customer_id == bill.customer_id
    for mandate in reversed(await MANDATES.select(tx, theirs, any_of(MANDATES.c.state, OPEN))):
        account.mandates.append(mandate_message(mandate))
    return account
