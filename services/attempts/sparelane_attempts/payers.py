"""What payers see and change of their own. `bills` checks the link and the code for each call."""

from typing import Final

from google.protobuf.message import Message

from sparelane.attempts.v1 import payers_pb2 as pb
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
from sparelane.runtime.service import Service
from sparelane.runtime.tables import any_of
from sparelane_attempts.mandate import OPEN
from sparelane_attempts.mandate_views import mandate_message
from sparelane_attempts.store import ATTEMPTS, MANDATES, SETUPS
from sparelane_attempts.views import attempt_message

_RAILS: Final = ("card", "becs", "payto")


def serve_payers(service: Service, providers: Providers) -> None:
    payers = Payers(service, providers)
    service.answer(pb.GetPayerAccountRequest, payers.get_account)
    service.answer(pb.CreatePayerSetupRequest, payers.create_setup)
    service.answer(pb.OrderPayerMethodsRequest, payers.order_methods)
    service.answer(pb.RevokePayerMandateRequest, payers.revoke)


class Payers:
    def __init__(self, service: Service, providers: Providers) -> None:
        self._service = service
        self._transact = service.database.transact
        self._providers = providers

    async def get_account(self, request: pb.GetPayerAccountRequest) -> pb.PayerAccount:
        access = await self._admit(request.payer, for_change=False)
        merchant_id = access.bill.merchant_id
        account = await self._transact(lambda tx: _read_account(tx, access))
        if request.check_setup and access.proven and account.setup.state == Setup.OPEN:
            await act_as_payer(self._service, merchant_id, GetSetupRequest(id=account.setup.id))
            account = await self._transact(lambda tx: _read_account(tx, access))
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
        bill = await self._admit_to_mandate(request.payer, request.mandate_id)
        update = UpdateMandateRequest(
            id=request.mandate_id, version=request.version, keep_methods=request.digests
        )
        return await act_as_payer(self._service, bill.merchant_id, update)

    async def revoke(self, request: pb.RevokePayerMandateRequest) -> Message:
        bill = await self._admit_to_mandate(request.payer, request.mandate_id)
        revocation = RevokeMandateRequest(id=request.mandate_id)
        return await act_as_payer(self._service, bill.merchant_id, revocation)

    async def _admit(self, payer: Payer, *, for_change: bool) -> PayerBill:
        request = GetPayerBillRequest(payer=payer, for_change=for_change)
        return await self._service.client.call(request, PayerBill, wait_for_ready=True)

    async def _admit_to_mandate(self, payer: Payer, mandate_id: str) -> Bill:
        bill = (await self._admit(payer, for_change=True)).bill
        mandate = (await self._transact(lambda tx: MANDATES.by_id(tx, [mandate_id]))).get(
            mandate_id
        )
        if mandate is None or mandate.customer_id != bill.customer_id:
            raise not_found("mandate", mandate_id[:200])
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

    theirs = MANDATES.c.customer_id == bill.customer_id
    for mandate in reversed(await MANDATES.select(tx, theirs, any_of(MANDATES.c.state, OPEN))):
        account.mandates.append(mandate_message(mandate))

    if setups := await SETUPS.select(tx, SETUPS.c.customer_id == bill.customer_id):
        url = setups[-1].url if access.proven else ""
        account.setup.CopyFrom(to_message(Setup, setups[-1], url=url))
    return account
