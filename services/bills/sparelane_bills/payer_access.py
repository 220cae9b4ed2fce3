"""Lets payers in. A code is stored only as a keyed digest, and goes straight to the notifier."""

import secrets
from datetime import datetime
from functools import partial
from typing import Final, NamedTuple

from google.protobuf.message import Message

from sparelane.bills.v1 import payer_access_pb2 as pb
from sparelane.bills.v1.bills_pb2 import PayBillRequest
from sparelane.notifier.v1.notifier_pb2 import SendPayerMailRequest, SendPayerMailResponse
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.payer import act_as_payer
from sparelane.runtime.service import Service
from sparelane.runtime.tables import Table
from sparelane_bills import payer_rules as rules
from sparelane_bills.bill import Bill
from sparelane_bills.payer_rules import Gate, Signer
from sparelane_bills.store import BILLS, CUSTOMERS, Customer
from sparelane_bills.views import Views

GATES: Final = Table("payer_gates", Gate)


def serve_payers(service: Service, views: Views, signer: Signer) -> None:
    access = Access(service, views, signer)
    service.read(pb.GetPayerBillRequest, access.get_bill)
    service.answer(pb.SendPayerLinkRequest, access.send_link)
    service.answer(pb.SendPayerCodeRequest, access.send_code)
    service.answer(pb.CheckPayerCodeRequest, access.check_code)
    service.answer(pb.PayAsPayerRequest, access.pay)


class _Visit(NamedTuple):
    bill: Bill
    customer: Customer

    def mail(self) -> SendPayerMailRequest:
        return SendPayerMailRequest(
            merchant_id=self.bill.merchant_id,
            name=self.customer.name,
            email=self.customer.email,
            external_id=self.bill.external_id,
        )


class Access:
    def __init__(self, service: Service, views: Views, signer: Signer) -> None:
        self._service = service
        self._transact = service.database.transact
        self._views = views
        self._signer = signer

    async def get_bill(self, tx: Tx, request: pb.GetPayerBillRequest) -> pb.PayerBill:
        bill, customer = await self._visit(tx, request.payer)
        proven = self._signer.is_proof(
            request.payer.proof, customer_id=customer.id, email=customer.email, now=tx.now
        )
        if request.for_change and not proven:
            _need_email(customer)
            raise Refusal("PERMISSION_DENIED", "CODE_REQUIRED", "A change needs a one-time code.")
        return pb.PayerBill(
            bill=self._views.bill(bill, tx.now),
            customer_name=customer.name,
            masked_email=rules.mask(customer.email),
            proven=proven,
        )

    async def pay(self, request: pb.PayAsPayerRequest) -> Message:
        asked = pb.GetPayerBillRequest(payer=request.payer, for_change=True)
        bill = (await self._transact(lambda tx: self.get_bill(tx, asked))).bill
        payment = PayBillRequest(
            idempotency_key=request.idempotency_key,
            id=bill.id,
            version=request.version,
            amount_cents=request.amount_cents,
        )
        return await act_as_payer(self._service, bill.merchant_id, payment)

    async def send_link(self, request: pb.SendPayerLinkRequest) -> pb.SendPayerLinkResponse:
        async def count(tx: Tx) -> SendPayerMailRequest:
            visit = await self._visit(tx, request.payer, expired_too=True)
            gate = await _lock_gate(tx, visit.customer)
            sent_at = rules.count_send(gate.links_sent_at, now=tx.now)
            await GATES.update(tx, [replace(gate, links_sent_at=sent_at)])
            mail = visit.mail()
            mail.url = self._views.bill(visit.bill, tx.now).payer_url
            return mail

        await self._send(await self._transact(count))
        return pb.SendPayerLinkResponse()

    async def send_code(self, request: pb.SendPayerCodeRequest) -> pb.SendPayerCodeResponse:
        async def issue(tx: Tx) -> SendPayerMailRequest | None:
            visit = await self._visit(tx, request.payer)
            gate = await _lock_gate(tx, visit.customer)
            digest = partial(self._digest, visit.customer)
            if (
                gate.awaits_code(now=tx.now)
                and gate.email_digest == digest("")
                and not request.again
            ):
                return None
            mail = visit.mail()
            mail.code = f"{secrets.randbelow(10**6):06}"
            mail.code_minutes = rules.CODE_LIFE.seconds // 60
            gate = rules.issue_code(
                gate, code_digest=digest(mail.code), email_digest=digest(""), now=tx.now
            )
            await GATES.update(tx, [gate])
            return mail

        if mail := await self._transact(issue):
            await self._send(mail)
        return pb.SendPayerCodeResponse()

    async def check_code(self, request: pb.CheckPayerCodeRequest) -> pb.CheckPayerCodeResponse:
        async def guess(tx: Tx) -> tuple[Customer, datetime, Refusal | None]:
            _, customer = await self._visit(tx, request.payer)
            gate = await _lock_gate(tx, customer)
            gate, refusal = rules.guess(gate, self._digest(customer, request.code), now=tx.now)
            await GATES.update(tx, [gate])
            return customer, tx.now + rules.PROOF_LIFE, refusal

        # A wrong guess is committed before it is answered.
        customer, expires_at, refusal = await self._transact(guess)
        if refusal:
            raise refusal
        proof = self._signer.proof(
            customer_id=customer.id, email=customer.email, expires_at=expires_at
        )
        return pb.CheckPayerCodeResponse(proof=proof, expires_at=expires_at)

    async def _visit(self, tx: Tx, payer: pb.Payer, *, expired_too: bool = False) -> _Visit:
        bill_id, expires_at = self._signer.read_link(payer.link) or ("", tx.now)
        if not (bill := (await BILLS.by_id(tx, [bill_id])).get(bill_id)):
            raise Refusal("NOT_FOUND", "BILL_NOT_FOUND", "The link leads to no bill.")
        if expires_at <= tx.now and not expired_too:
            raise Refusal("FAILED_PRECONDITION", "LINK_EXPIRED", "The link has expired.")
        return _Visit(bill, (await CUSTOMERS.by_id(tx, [bill.customer_id]))[bill.customer_id])

    def _digest(self, customer: Customer, code: str) -> str:
        return self._signer.code_digest(code, customer_id=customer.id, email=customer.email)

    async def _send(self, mail: SendPayerMailRequest) -> None:
        """A send that fails still counts, as the mail may have gone."""
        try:
            await self._service.client.call(mail, SendPayerMailResponse)
        except Refusal as refusal:
            raise Refusal("UNAVAILABLE", "MAIL_NOT_SENT", refusal.detail) from None


def _need_email(customer: Customer) -> None:
    if not customer.email:
        raise Refusal("FAILED_PRECONDITION", "NO_EMAIL", "The customer has no email address.")


async def _lock_gate(tx: Tx, customer: Customer) -> Gate:
    """Guesses and sends take turns, on whichever replica they arrive."""
    _need_email(customer)
    await GATES.insert(tx, [Gate(id=customer.id)], on_conflict="DO NOTHING")
    return (await GATES.by_id(tx, [customer.id], lock=True))[customer.id]
