import asyncio
from functools import partial

from samples import NOW

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1.ledger_pb2 import ReserveRequest
from sparelane.runtime.consumer import PARKED, Parked
from sparelane_ledger.money_in import book_attempts
from sparelane_ledger.money_out import reserve


async def ledger_with_100_dollars(lab):
    ledger = await lab.service("ledger")
    taken = Attempt(id="att_1", merchant_id="mer_1", amount_cents=10_000, eligible_at=NOW)
    events = [Event(type=each) for each in ("attempt.succeeded", "attempt.settled")]
    for event in events:
        event.data.Pack(taken)
    await ledger.database.transact(partial(book_attempts, events=events))
    return ledger


async def ask(ledger, payout_id):
    request = ReserveRequest(payouts=[{"id": payout_id, "merchant_id": "mer_1"}])
    (answer,) = (await ledger.database.transact(partial(reserve, request=request))).reservations
    return answer.payout_id, answer.amount_cents, answer.reason


async def test_payout_runs_at_once_reserve_the_money_once_and_keep_their_answers(lab):
    ledger = await ledger_with_100_dollars(lab)
    answers = set(await asyncio.gather(*(ask(ledger, f"po_{n % 3}") for n in range(9))))
    assert sorted(cents for _, cents, _ in answers) == [0, 0, 10_000]
    funded = [(payout_id,) for payout_id, cents, _ in answers if cents]
    assert await lab.query(ledger, "SELECT payout_id FROM allocations") == funded


async def test_a_parked_event_freezes_its_merchants_payouts(lab):
    ledger = await ledger_with_100_dollars(lab)
    parked = Parked(producer="attempts", sequence=1, merchant_id="mer_1", subject_id="b", event=b"")
    await ledger.database.transact(partial(PARKED.insert, rows=[parked]))
    assert await ask(ledger, "po_1") == ("po_1", 0, "FROZEN")
    await lab.query(ledger, "DELETE FROM parked_events")
    assert await ask(ledger, "po_1") == ("po_1", 10_000, "")
