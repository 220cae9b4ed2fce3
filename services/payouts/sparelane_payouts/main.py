from functools import partial

from sparelane.core.v1.core_pb2 import Event
from sparelane.payouts.v1 import accounts_pb2
from sparelane.payouts.v1 import payouts_pb2 as pb
from sparelane.provider.aba.serve import serve_bank_files
from sparelane.provider.authority import hear_objections
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.pauses import serve_pauses
from sparelane.provider.profiles import Providers, connect_providers
from sparelane.provider.resolve import serve_corrections
from sparelane.provider.serve import serve_payments
from sparelane.provider.settings import ProviderCallSettings
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import follow_gateway
from sparelane.runtime.service import Service
from sparelane_payouts import (
    accounts,
    funding,
    observed,
    payouts,
    redo,
    refunds,
    schedule,
    sending,
    views,
)
from sparelane_payouts.store import ACCOUNTS, DISBURSEMENTS, DUPLICATES, PAYEES


def build(service: Service) -> None:
    providers = connect_providers(service)
    serve_payments(service, sending.SENDING, providers, accounts.count_accounts)
    serve_bank_files(service, sending.SENDING, providers, "credit")
    serve_corrections(
        service,
        sending.SENDING,
        {"payout": pb.ResolvePayoutRequest, "refund": pb.ResolveRefundRequest},
    )

    async def note_settings(tx: Tx, events: list[Event]) -> None:
        if service.settings.sandbox:
            await accounts.open_sandbox_accounts(providers, tx, events)
        await schedule.note_settings(tx, events)

    gateway = follow_gateway(service, note_settings)
    ledger = service.consume(
        "ledger",
        {
            ("collection.disputed", "collection.reversed"): funding.note_clawbacks,
            ("collection.taken_twice",): refunds.note_duplicates,
            ("balance.changed",): funding.note_balances,
        },
    )
    service.consume("reconciler", {("remittance.reported",): observed.note_remittances})
    store_answers = partial(
        funding.store_answers, providers, ProviderCallSettings().correction_approval_above_cents
    )
    service.timer(
        DISBURSEMENTS,
        "reserve_at",
        store_answers,
        prepare=partial(funding.reserve, service.database, service.client),
    )
    _serve_payouts(service, providers, [gateway, ledger])
    _serve_accounts(service, providers, gateway)
    _serve_refunds(service)
    serve_pauses(service)
    service.redo = redo.plan(service, providers, store_answers)


def _serve_payouts(service: Service, providers: Providers, sources: list[Consumer]) -> None:
    catch_up = partial(payouts.catch_up, sources)
    approve = partial(payouts.change_payouts, partial(payouts.approve, providers))
    service.timer(PAYEES, "pay_at", schedule.draft_payouts)
    service.write(pb.CreatePayoutRequest, payouts.create_payouts, prepare=catch_up)
    service.write(pb.ApprovePayoutRequest, approve, prepare=partial(hear_objections, service))
    service.write(pb.CancelPayoutRequest, partial(payouts.change_payouts, payouts.cancel))
    service.read(pb.GetPayoutRequest, views.get_payout)
    service.read(pb.ListPayoutsRequest, views.list_payouts)


def _serve_accounts(service: Service, providers: Providers, gateway: Consumer) -> None:
    catch_up = partial(payouts.catch_up, [gateway])
    propose = partial(accounts.propose, providers, Vault(service))
    service.write(accounts_pb2.CreatePayoutAccountRequest, propose, prepare=catch_up)
    service.write(
        accounts_pb2.ApprovePayoutAccountRequest,
        partial(accounts.change, "approve"),
        prepare=catch_up,
    )
    service.write(accounts_pb2.CancelPayoutAccountRequest, partial(accounts.change, "cancel"))
    service.write(accounts_pb2.ResumePayoutAccountRequest, partial(accounts.change, "resume"))
    service.read(accounts_pb2.ListPayoutAccountsRequest, accounts.list_accounts)
    service.timer(ACCOUNTS, "activate_at", accounts.activate)


def _serve_refunds(service: Service) -> None:
    vault = Vault(service)
    service.write(
        pb.CreateRefundRequest,
        refunds.create_refunds,
        batch=pb.BatchCreateRefundsRequest,
        prepare=partial(refunds.find_charges, service.client, vault),
    )
    service.erasers.append(refunds.erase_notes)
    service.write(pb.CancelRefundRequest, refunds.cancel_refunds)
    service.read(pb.GetRefundRequest, views.get_refund)
    service.read(pb.ListRefundsRequest, views.list_refunds)
    find_duplicates = partial(refunds.find_duplicates, service.client, vault)
    service.timer(DUPLICATES, "refund_at", refunds.refund_duplicates, prepare=find_duplicates)
