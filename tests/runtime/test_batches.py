"""Each handler on a bill's way costs the same statements for many bills as for one."""

from datetime import timedelta
from functools import partial

from samples import NOW, mandate

from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.bills.v1.bills_pb2 import CreateBillRequest
from sparelane.core.v1.core_pb2 import Events
from sparelane.defaults import default_settings
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.observe import Heard, observe
from sparelane.provider.profiles import connect_providers
from sparelane.runtime import log
from sparelane.runtime.merchants import store_settings
from sparelane.runtime.sql import raw
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.leases import take_leases
from sparelane_attempts.store import ATTEMPTS, MANDATES
from sparelane_bills import intake, leases
from sparelane_bills.bill import Terms
from sparelane_bills.cover import question
from sparelane_bills.payer_rules import Signer
from sparelane_bills.store import BILLS, CUSTOMERS, Customer
from sparelane_bills.views import Views
from sparelane_ledger.money_in import book_attempts


def submission(number):
    terms = Terms(
        merchant_id="mer_1",
        external_id=str(number),
        version=1,
        customer_id="cus_1",
        customer_reference="1",
        amount_cents=1000 + number,
        currency="AUD",
        due_date=NOW.date() + timedelta(days=4),
        description="",
        wanted_mandate_id="",
    )
    covers = {question(terms): Cover(mandate_id="man_1", rail="card")}
    return intake.Submission(CreateBillRequest(), "", terms, covers)


async def events(service, prefix):
    async with service.database.engine.connect() as db:
        entries = await log.read(db, after=0, limit=1000)
    logged = (event for entry in entries for event in Events.FromString(entry.events).events)
    return [event for event in logged if event.type.startswith(prefix)]


async def collect(lab, count):
    """Takes bills to the books, and gives the number of statements at each step."""
    bills, attempts, ledger = [await lab.service(name) for name in ("bills", "attempts", "ledger")]
    statements = []

    async def step(service, handle, *given):
        async def counted(tx):
            protocol = raw(tx.db)._protocol
            before = protocol.queries_count
            await handle(tx, *given)
            statements.append(protocol.queries_count - before)

        await service.database.transact(counted)

    customer = Customer(
        id="cus_1", merchant_id="mer_1", reference="1", name="", email="", created_at=NOW
    )
    settings = default_settings()
    settings.id = "mer_1"
    for service in bills, attempts:
        await step(service, store_settings, [settings])
    await step(bills, CUSTOMERS.insert, [customer])
    await step(attempts, MANDATES.insert, [mandate()])

    submit = partial(intake.submit_bills, Views("http://gateway", Signer(b"secret")))
    await step(bills, submit, [submission(number) for number in range(count)])
    await step(bills, leases.issue_leases, await bills.database.transact(BILLS.select))
    await step(
        attempts, partial(take_leases, connect_providers(attempts)), await events(bills, "lease.")
    )
    settled = [
        Heard(Observation(payment_id=a.id, source="statement", state="succeeded", event_id=a.id))
        for a in await attempts.database.transact(ATTEMPTS.select)
    ]
    await step(attempts, observe, CHARGES, settled)
    await step(bills, leases.apply_answers, await events(attempts, "lease."))
    await step(ledger, book_attempts, await events(attempts, "attempt."))
    assert await lab.query(bills, "SELECT state, count(*) FROM bills GROUP BY 1") == [
        ("COLLECTED", count)
    ]
    assert await lab.query(ledger, "SELECT count(*) FROM allocations") == [(count,)]
    return statements


async def test_a_batch_of_500_issues_as_many_statements_as_a_batch_of_one(lab):
    assert await collect(lab, 500) == await collect(lab, 1)
