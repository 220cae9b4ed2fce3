"""Reads the facts, with the calls that any holder of the operator key may make."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, Final, TypeVar
from zoneinfo import ZoneInfo

from sparelane.attempts.v1.attempts_pb2 import Attempt, ListAttemptsRequest
from sparelane.attempts.v1.disputes_pb2 import ListDisputesRequest
from sparelane.attempts.v1.mandates_pb2 import ListMandatesRequest, ListMandateVersionsRequest
from sparelane.bills.v1.bills_pb2 import (
    FindBillChangesRequest,
    FindBillChangesResponse,
    ListBillsRequest,
)
from sparelane.core.v1.runtime_pb2 import AuditRequest, AuditResponse, Violation
from sparelane.gateway.v1.gateway_pb2 import GetMerchantRequest, Merchant
from sparelane.ledger.v1 import ledger_pb2 as ledger
from sparelane.payments.v1.payments_pb2 import ListEvidenceRequest
from sparelane.payouts.v1.payouts_pb2 import ListPayoutsRequest, ListRefundsRequest
from sparelane.reconciler.v1.cases_pb2 import ListCasesRequest
from sparelane.reconciler.v1.reconciler_pb2 import ListReadLinesRequest
from sparelane.reconciler.v1.statements_pb2 import BankPosition, GetBankPositionRequest
from sparelane.runtime import contracts
from sparelane.runtime.client import Client
from sparelane_cli.audit import kept
from sparelane_cli.audit.books import read_books
from sparelane_cli.audit.facts import MANUAL, Facts, grouped

T = TypeVar("T")

_PAGE_ROWS: Final = 1000
# As many as a service keeps database connections.
_CALLS_IN_FLIGHT_MAX: Final = 8
# A service digests its whole log in that one call, and replays every payment's evidence.
_SELF_AUDIT_SECONDS: Final = 3600


async def gather_own_violations(client: Client) -> list[Violation]:
    """What each service finds in its own database."""

    async def ask(name: str) -> AuditResponse:
        answer = await client.call(
            AuditRequest(), AuditResponse, to=name, timeout_seconds=_SELF_AUDIT_SECONDS
        )
        for each in answer.violations:
            each.detail = f"{name}: {each.detail}"
        return answer

    answers = await _for_each(client.targets, ask)
    return [each for name in client.targets for each in answers[name].violations]


async def gather_facts(client: Client, sandbox_url: str) -> Facts:
    async with asyncio.TaskGroup() as reading:
        start = reading.create_task
        books = start(read_books(sandbox_url))
        bills = start(_keep(client, ListBillsRequest(), kept.Bill))
        mandates = start(_keep(client, ListMandatesRequest(), kept.Mandate))
        attempts = start(_keep(client, ListAttemptsRequest(), kept.Attempt))
        payouts = start(_list(client, ListPayoutsRequest()))
        refunds = start(_list(client, ListRefundsRequest()))
        disputes = start(_list(client, ListDisputesRequest()))
        read_lines = start(_keep(client, ListReadLinesRequest(), kept.ReadLine))
        collections = start(_keep(client, ledger.ListCollectionsRequest(), kept.Collection))
        allocations = start(_keep(client, ledger.ListAllocationsRequest(), kept.Allocation))
        accounts = start(_list(client, ledger.ListAccountsRequest()))
        bank = start(client.call(GetBankPositionRequest(), BankPosition))
        cases = start(_list(client, ListCasesRequest()))
    facts = Facts(
        books=books.result(),
        bills={each.id: each for each in bills.result()},
        mandates={each.id: each for each in mandates.result()},
        attempts={each.id: each for each in attempts.result()},
        payouts={each.id: each for each in payouts.result()},
        collections={each.attempt_id: each for each in collections.result()},
        disputes=grouped(disputes.result(), lambda each: each.attempt_id),
        refunds=refunds.result(),
        read_lines=read_lines.result(),
        allocations=allocations.result(),
        accounts=accounts.result(),
        cases=cases.result(),
        bank=bank.result(),
    )
    return await _add_details(client, facts)


async def _add_details(client: Client, facts: Facts) -> Facts:
    async def evidence(payment_id: str) -> list[Any]:
        owner = "attempts" if payment_id in facts.attempts else "payouts"
        return await _list(client, ListEvidenceRequest(payment_id=payment_id), to=owner)

    async def zone(merchant_id: str) -> ZoneInfo:
        merchant = await client.call(GetMerchantRequest(merchant_id=merchant_id), Merchant)
        return ZoneInfo(merchant.time_zone)

    async def versions(mandate_id: str) -> list[kept.Terms]:
        return await _keep(client, ListMandateVersionsRequest(mandate_id=mandate_id), kept.Terms)

    mandates = facts.mandates.values()
    capped = {each.merchant_id for each in mandates if each.max_monthly_cents or each.version > 1}
    charged = {attempt.mandate_id for attempt in facts.attempts.values()}
    updated = (each.id for each in mandates if each.version > 1 and each.id in charged)
    return replace(
        facts,
        leases=await _leases(client, list(facts.charges_by_bill)),
        legs=await _legs(client, facts),
        evidence=await _for_each(_contested(facts), evidence),
        versions=await _for_each(updated, versions),
        zones=await _for_each(capped, zone),
    )


async def _leases(client: Client, bill_ids: list[str]) -> dict[str, list[kept.Lease]]:
    leases: list[kept.Lease] = []
    for start in range(0, len(bill_ids), _PAGE_ROWS):
        some = bill_ids[start : start + _PAGE_ROWS]
        request = FindBillChangesRequest(bill_ids=some, type="bill.collecting")
        found = await client.call(request, FindBillChangesResponse)
        leases += (kept.keep(kept.Lease, change) for change in found.changes)
    return grouped(leases, lambda lease: lease.bill_id)


async def _legs(client: Client, facts: Facts) -> list[ledger.Entry]:
    opened = {each.account for each in facts.accounts}
    requests = [
        ledger.ListEntriesRequest(account=a)
        for a in ("provider_balance", "suspense")
        if a in opened
    ]
    for merchant_id in {each.merchant_id for each in facts.allocations if each.kind in MANUAL}:
        requests.append(
            ledger.ListEntriesRequest(account="merchant_available", merchant_id=merchant_id)
        )
    kinds = (*MANUAL, "report.line_unmatched", "line.rebooked")
    return [leg for each in requests async for leg in _rows(client, each) if leg.kind in kinds]


def _contested(facts: Facts) -> Iterable[str]:
    """The payments that we ended, now or once, otherwise than the provider's books show."""
    for attempt_id, charge in facts.charge_by_attempt.items():
        state = facts.attempts[attempt_id].state
        if (
            attempt_id in facts.ever_late
            or (state in (Attempt.DECLINED, Attempt.FAILED) and not charge.is_refused)
            or (state == Attempt.SUCCEEDED and charge.status == "pending")
        ):
            yield attempt_id
    for each in facts.outgoing.values():
        statuses = [entry.status for entry in facts.sent.get(each.id, ())]
        is_ended = each.state == "SUCCEEDED" or (each.state == "FAILED" and statuses)
        if is_ended and statuses in ([], ["pending"]) and facts.is_in_books(each.provider):
            yield each.id


async def _list(client: Client, request: Any, to: str | None = None) -> list[Any]:
    return [row async for row in _rows(client, request, to)]


async def _keep(client: Client, request: Any, kind: type[kept.K]) -> list[kept.K]:
    return [kept.keep(kind, row) async for row in _rows(client, request)]


async def _rows(client: Client, request: Any, to: str | None = None) -> AsyncIterator[Any]:
    request.limit = _PAGE_ROWS
    response: Any = contracts.find(type(request), to).response
    async for page in client.pages(request, response, to=to):
        for row in page.data:
            yield row


async def _for_each(keys: Iterable[str], read: Callable[[str], Awaitable[T]]) -> dict[str, T]:
    remaining, answers = iter(keys), {}

    async def work() -> None:
        for key in remaining:
            answers[key] = await read(key)

    async with asyncio.TaskGroup() as reading:
        for _ in range(_CALLS_IN_FLIGHT_MAX):
            reading.create_task(work())
    return answers
