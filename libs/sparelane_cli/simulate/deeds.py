"""What people do while their bills are collected. Much of it is refused, as it should be."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import date, datetime
from random import Random
from typing import Any, Final, NamedTuple, TypeVar

from sparelane.attempts.v1 import agents_pb2 as agents
from sparelane.attempts.v1 import attempts_pb2 as attempts
from sparelane.attempts.v1 import disputes_pb2 as disputes
from sparelane.attempts.v1 import mandates_pb2 as mandates
from sparelane.bills.v1 import bills_pb2 as bills
from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.calendar import DAY
from sparelane.ledger.v1 import ledger_pb2 as ledger
from sparelane.payments.v1.corrections_pb2 import Correction
from sparelane.payouts.v1 import payouts_pb2 as payouts
from sparelane_cli.simulate import opening
from sparelane_cli.simulate.deployment import KEYS
from sparelane_cli.simulate.opening import Plot
from sparelane_cli.simulate.people import Merchant, People

T = TypeVar("T")

REFUND_NOTE: Final = "The merchant asked for it."


class Scene(NamedTuple):
    people: People
    plot: Plot
    random: Random
    merchant: Merchant
    now: datetime
    # As the merchant last saw them, which may be out of date.
    bills: Sequence[Bill]

    def some(self, things: Sequence[T]) -> list[T]:
        return self.random.sample(things, min(self.random.randint(1, 6), len(things)))

    def some_bills(self) -> list[Bill]:
        """Mostly those in trouble or in flight, where the races are."""
        lively = (Bill.COLLECTING, Bill.EXCEPTION, Bill.FAILED, Bill.PARTIALLY_COLLECTED)
        chosen = self.some([bill for bill in self.bills if bill.state in lively])
        return chosen + self.some([bill for bill in self.bills if bill.state != Bill.CANCELLED])

    def some_unpaid(self) -> list[Bill]:
        """Mostly those that can be charged now."""
        owing = [bill for bill in self.bills if bill.outstanding_cents]
        free = [bill for bill in owing if bill.state not in (Bill.COLLECTING, Bill.CANCELLED)]
        return self.some(free) + self.some(owing)[:2]

    def some_mandates(self) -> list[str]:
        return [bill.mandate_id for bill in self.some_bills() if bill.mandate_id]

    def part_of(self, cents: int) -> int:
        return max(self.random.choice((cents, cents // 2, self.random.randint(0, cents))), 1)

    async def ask(self, request: Any) -> Any:
        return await self.people.ask(request, self.merchant.key)

    async def ask_all(self, batch: Any, requests: Sequence[Any]) -> list[Any]:
        return await self.people.ask_all(batch, requests, self.merchant.key)

    async def rows(self, request: Any) -> list[Any]:
        return await self.people.rows(request, self.merchant.key)


async def amend(scene: Scene) -> None:
    random = scene.random
    drafts = [
        bills.CreateBillRequest(
            external_id=bill.external_id,
            customer_reference=bill.customer_reference,
            version=bill.version + 1,
            amount_cents=random.randint(100, opening.AMOUNT_CENTS_MAX),
            due_date=str(date.fromisoformat(bill.due_date) + random.choice((0, 0, 1)) * DAY),
        )
        for bill in scene.some_bills()
    ]
    await opening.submit_bills(scene.people, scene.merchant, drafts)


async def cancel(scene: Scene) -> None:
    requests = [bills.CancelBillRequest(id=bill.id) for bill in scene.some_bills()]
    await scene.ask_all(bills.BatchCancelBillsRequest, requests)


async def hold_and_release(scene: Scene) -> None:
    holds = [bills.HoldBillRequest(id=bill.id) for bill in scene.some_bills()]
    held = await scene.ask_all(bills.BatchHoldBillsRequest, holds)
    held += [bill for bill in scene.bills if bill.held]
    releases = [bills.ReleaseBillRequest(id=bill.id) for bill in scene.some(held)]
    await scene.ask_all(bills.BatchReleaseBillsRequest, releases)


async def retry(scene: Scene) -> None:
    requests = [bills.RetryBillRequest(id=bill.id) for bill in scene.some_unpaid()]
    await scene.ask_all(bills.BatchRetryBillsRequest, requests)


async def set_plans(scene: Scene) -> None:
    def plan(bill: Bill) -> bills.SetPlanRequest:
        half, first = bill.outstanding_cents // 2, scene.now.date() + 3 * DAY
        instalments = [
            bills.Instalment(amount_cents=half, due_date=str(first)),
            bills.Instalment(
                amount_cents=bill.outstanding_cents - half, due_date=str(first + 2 * DAY)
            ),
        ]
        return bills.SetPlanRequest(id=bill.id, instalments=instalments)

    owing = [bill for bill in scene.some_unpaid() if bill.outstanding_cents > 1]
    await scene.ask_all(bills.BatchSetPlansRequest, list(map(plan, owing)))


async def pay_now(scene: Scene) -> None:
    requests = [
        bills.PayBillRequest(
            id=bill.id,
            version=bill.version,
            amount_cents=scene.random.choice((bill.outstanding_cents, bill.next_charge_cents)) or 1,
        )
        for bill in scene.some_unpaid()
    ]
    await scene.ask_all(bills.BatchPayBillsRequest, requests)


async def delegate(scene: Scene) -> None:
    """A payer's agent proposes to pay all their bills, and the first of them twice."""
    random, people = scene.random, scene.people
    for reference in dict.fromkeys(bill.customer_reference for bill in scene.some_unpaid()[:2]):
        request = agents.CreateAgentRequest(
            customer_reference=reference,
            budget_cents=random.randint(1, 4 * opening.AMOUNT_CENTS_MAX),
            period=random.choice(("TOTAL", "DAY")),
            approval_above_cents=random.choice((None, opening.AMOUNT_CENTS_MAX // 3)),
            consent=opening.consent(scene.now),
        )
        agent = await scene.ask(request)
        theirs = [bill for bill in scene.bills if bill.customer_reference == reference]
        proposals = [
            agents.CreateProposalRequest(
                bill_id=bill.id,
                version=bill.version,
                amount_cents=bill.outstanding_cents or bill.amount_cents,
            )
            for bill in (*theirs, theirs[0])
        ]
        await people.ask_all(agents.BatchCreateProposalsRequest, proposals, agent.api_key)
        if random.random() < 0.2:
            await scene.ask(agents.RevokeAgentRequest(id=agent.id))
    if random.random() < 0.5:
        await decide_proposals(scene)


async def decide_proposals(scene: Scene) -> None:
    """As the payer's page does."""
    people, key = scene.people, KEYS.service_key("gateway")
    if bill_ids := sorted({each.bill_id for each in people.answers[agents.CreateProposalRequest]}):
        found = await people.ask(agents.FindApprovalsRequest(bill_ids=bill_ids), key)
        for each in found.approvals:
            approve = scene.random.random() < 0.7
            await people.ask(agents.DecideProposalRequest(token=each.token, approve=approve), key)


async def pay_elsewhere(scene: Scene) -> None:
    requests = [
        bills.RecordExternalPaymentRequest(
            bill_id=bill.id,
            amount_cents=scene.part_of(bill.amount_cents),
            reference=f"receipt-{scene.random.randrange(10**9)}",
        )
        for bill in scene.some_bills()
    ]
    await scene.ask_all(bills.BatchRecordExternalPaymentsRequest, requests)
    if scene.random.random() < 0.5:
        recorded = scene.people.answers[bills.RecordExternalPaymentRequest]
        undoing = [bills.ReverseExternalPaymentRequest(id=each.id) for each in scene.some(recorded)]
        await scene.ask_all(bills.BatchReverseExternalPaymentsRequest, undoing)


async def revoke(scene: Scene) -> None:
    requests = [mandates.RevokeMandateRequest(id=each) for each in scene.some_mandates()]
    revoked = await scene.ask_all(mandates.BatchRevokeMandatesRequest, requests)
    anew = [
        opening.new_mandate(scene.plot, scene.random, each.customer_reference, now=scene.now)
        for each in revoked[::2]
    ]
    await scene.ask_all(mandates.BatchCreateMandatesRequest, anew)


async def suspend_and_resume(scene: Scene) -> None:
    requests = [mandates.SuspendMandateRequest(id=each) for each in scene.some_mandates()]
    await scene.ask_all(mandates.BatchSuspendMandatesRequest, requests)
    suspended = scene.people.answers[mandates.SuspendMandateRequest]
    resuming = [mandates.ResumeMandateRequest(id=each.id) for each in scene.some(suspended)]
    await scene.ask_all(mandates.BatchResumeMandatesRequest, resuming)


async def change_mandates(scene: Scene) -> None:
    requests = [
        mandates.UpdateMandateRequest(
            id=each,
            max_amount_cents=scene.random.randint(100, 2 * opening.AMOUNT_CENTS_MAX),
            methods=opening.new_methods(scene.plot, scene.random),
            consent=opening.consent(scene.now),
        )
        for each in scene.some_mandates()
    ]
    await scene.ask_all(mandates.BatchUpdateMandatesRequest, requests)


async def refund(scene: Scene) -> None:
    paid = [bill for bill in scene.bills if bill.collected_cents]
    # A bill that was refunded before, or has an excess, is the likeliest to be refunded too much.
    again = {each.bill_id for each in scene.people.answers[payouts.CreateRefundRequest]}
    odd = [bill for bill in paid if bill.id in again or bill.collected_cents != bill.owed_cents]
    requests = [
        payouts.CreateRefundRequest(
            bill_id=bill.id, amount_cents=scene.part_of(bill.collected_cents), note=REFUND_NOTE
        )
        for bill in scene.some(paid) + scene.some(odd)
    ]
    made = await scene.ask_all(payouts.BatchCreateRefundsRequest, requests)
    if made and scene.random.random() < 0.3:
        await scene.ask(payouts.CancelRefundRequest(id=made[0].id))


async def pay_out(scene: Scene) -> None:
    made = await scene.ask(payouts.CreatePayoutRequest())
    if made and scene.random.random() < 0.3:
        await scene.ask(payouts.CancelPayoutRequest(id=made.id))


async def answer_disputes(scene: Scene) -> None:
    for each in scene.some(await scene.rows(disputes.ListDisputesRequest(state="OPENED"))):
        # The records include the notifier's.
        contest = disputes.SubmitDisputeEvidenceRequest(
            id=each.id, statement="It was agreed.", without_records=True
        )
        await scene.ask(scene.random.choice((contest, disputes.AcceptDisputeRequest(id=each.id))))


async def keep_excess(scene: Scene) -> None:
    collections = await scene.rows(ledger.ListCollectionsRequest())
    for each in scene.some([each for each in collections if each.held_cents])[:2]:
        await scene.ask(ledger.KeepExcessRequest(id=each.id, reason="It is owed on another bill."))


async def write_off(scene: Scene) -> None:
    """An operator who guesses, and so is sometimes wrong."""
    for each in scene.some(await scene.rows(attempts.ListAttemptsRequest(state="UNKNOWN")))[:2]:
        # Beforehand, as it may take effect long before its answer comes.
        scene.people.written_off[each.id] += 1
        correction = await scene.people.ask(
            attempts.ResolveAttemptRequest(
                id=each.id, state="FAILED", reason="It cannot be found.", evidence="A phone call"
            )
        )
        if not correction or correction.state != Correction.APPLIED:
            scene.people.written_off[each.id] -= 1


async def think_again(scene: Scene) -> None:
    """Takes away the authority for charges that wait to be sent, or to be sent again."""
    waiting = await scene.rows(attempts.ListAttemptsRequest(state="CREATED"))
    waiting += await scene.rows(attempts.ListAttemptsRequest(state="UNKNOWN"))
    chosen = scene.some(waiting)
    revocations = [mandates.RevokeMandateRequest(id=each.mandate_id) for each in chosen[::2]]
    await scene.ask_all(mandates.BatchRevokeMandatesRequest, revocations)
    cancellations = [bills.CancelBillRequest(id=each.bill_id) for each in chosen[1::2]]
    await scene.ask_all(bills.BatchCancelBillsRequest, cancellations)


Deed = Callable[[Scene], Awaitable[None]]

# With how often each is drawn.
DEEDS: Final[Mapping[Deed, int]] = {
    amend: 2,
    cancel: 2,
    hold_and_release: 1,
    retry: 1,
    set_plans: 1,
    pay_now: 2,
    delegate: 2,
    decide_proposals: 1,
    pay_elsewhere: 1,
    revoke: 2,
    suspend_and_resume: 1,
    change_mandates: 1,
    refund: 1,
    pay_out: 1,
    answer_disputes: 1,
    keep_excess: 1,
    write_off: 1,
}
