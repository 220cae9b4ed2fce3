"""The ledger's own handlers, on PostgreSQL, against a simple model of one merchant's money."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from functools import partial
from math import floor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from samples import NOW

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.core_pb2 import Event
from sparelane.defaults import default_settings
from sparelane.gateway.v1.gateway_pb2 import Terms
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.payments.v1.payments_pb2 import Fee
from sparelane.payouts.v1.payouts_pb2 import Ending
from sparelane.runtime.auth import ROOT
from sparelane.runtime.clock import Clock
from sparelane.runtime.parking import PARKED, Parked
from sparelane.runtime.writes import Command
from sparelane_ledger import audit, money_in, money_out, report_lines, terms, views
from sparelane_ledger.store import ALLOCATIONS, COLLECTIONS

DAY = timedelta(days=1)
_numbers = itertools.count()


class SetClock(Clock):
    now = NOW

    async def read(self, db):
        return self.now


class Ledger:
    """A new merchant's books, reached as the other services reach them."""

    def __init__(self, service):
        self.merchant_id = f"mer_{next(_numbers)}"
        self.transact = service.database.transact
        self.clock = service.database.clock

    async def tell(self, handle, event_type, data, subject_id=""):
        about = {"merchant_id": self.merchant_id, "subject_id": subject_id}
        event = Event(type=event_type, occurred_at=self.clock.now, **about)
        event.data.Pack(data)
        await self.transact(lambda tx: handle(tx, [event]))

    async def agree(self, **agreed):
        own = default_settings()
        own.terms.MergeFrom(Terms(**agreed))
        await self.tell(terms.keep_terms, "merchant.created", own)

    async def attempt(self, what, attempt_id, cents, **fields):
        attempt = Attempt(
            id=attempt_id,
            bill_id=attempt_id,
            merchant_id=self.merchant_id,
            amount_cents=cents,
            currency="AUD",
            rail="card",
            eligible_at=self.clock.now,
            **{"settles_to": "provider_balance"} | fields,
        )
        await self.tell(money_in.book_attempts, f"attempt.{what}", attempt)

    async def collect(self, cents, **fields):
        attempt_id = f"att_{next(_numbers)}"
        for what in "succeeded", "settled":
            await self.attempt(what, attempt_id, cents, **fields)
        return attempt_id

    async def reserve(self, *claims):
        usual = {"merchant_id": self.merchant_id, "settles_to": "provider_balance"}
        request = pb.ReserveRequest(claims=[usual | claim for claim in claims])
        answers = (await self.transact(partial(money_out.reserve, request=request))).reservations
        return [answer.amount_cents or answer.reason for answer in answers]

    async def end(self, how, payment_id, attempt_id=""):
        kind = "refund" if attempt_id else "payout"
        ending = Ending(id=payment_id, kind=kind, attempt_id=attempt_id)
        await self.tell(money_out.book_endings, f"payment.{how}", ending)

    async def pass_days(self, days):
        self.clock.now += days * DAY

        async def book(tx):
            own = COLLECTIONS.c.merchant_id == self.merchant_id
            await money_in.book_due(
                tx, await COLLECTIONS.lock(tx, own, COLLECTIONS.c.due_at <= tx.now)
            )

        await self.transact(book)

    async def read(self):
        """The accounts that are not zero, and the allocations."""

        async def read(tx):
            request = pb.GetTrialBalanceRequest(merchant_id=self.merchant_id)
            accounts = (await views.get_trial_balance(tx, request)).accounts
            allocations = await ALLOCATIONS.select(
                tx, ALLOCATIONS.c.merchant_id == self.merchant_id
            )
            return {a.name: a.balance_cents for a in accounts if a.balance_cents}, allocations

        return await self.transact(read)


@pytest.fixture
async def service(lab):
    service = await lab.service("ledger")
    service.database.clock = SetClock()
    yield service
    assert await service.database.transact(audit.check_books) == []


@pytest.fixture
def ledger(service):
    return Ledger(service)


def rounded(cents, basis_points):
    return floor(Fraction(cents * basis_points, 10_000) + Fraction(1, 2))


@dataclass
class Charge:
    id: str
    cents: int
    excess: int = 0
    kept: int = 0
    disputed: int = 0
    returned: int = 0
    # From its settlement on.
    provider_fee: int = 0
    platform_fee: int = 0
    gst: int = 0
    free_on: object = None
    reserve: int = 0
    net_then: int = 0
    # The least that the payer has been owed since the money was freed.
    never_freed: int | None = None


@dataclass
class Out:
    id: str
    cents: int
    charge: Charge | None
    state: str = "held"
    # It was released once, so its allocations went to another payout.
    released: bool = False


amounts = st.sampled_from([1, 5, 99, 1_050, 10_000, 33_333])
picks = st.integers(0, 50)


def pick(items, number):
    return items[number % len(items)]


class Money(RuleBasedStateMachine):
    def __init__(self, service, loop):
        super().__init__()
        self.ledger = Ledger(service)
        self.run = lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
        self.charges, self.out = [], []
        self.late_fees = 0
        # What the provider's own books would show.
        self.cash = 0

    @property
    def now(self):
        return self.ledger.clock.now

    def refunds(self, charge, states=("held", "paid")):
        return sum(o.cents for o in self.out if o.charge is charge and o.state in states)

    def left(self, charge):
        return charge.cents - charge.disputed - charge.returned - self.refunds(charge)

    def held(self, charge):
        return max(min(charge.excess - charge.kept - self.refunds(charge), self.left(charge)), 0)

    def is_free(self, charge):
        return charge.free_on is not None and charge.free_on <= self.now

    def net(self, charge):
        fees = charge.platform_fee + charge.gst + charge.provider_fee * (not self.absorbs)
        return self.left(charge) - self.held(charge) - fees

    def in_reserve(self, charge):
        if not self.is_free(charge) or self.now >= charge.free_on + 3 * DAY:
            return 0
        lost = max(charge.net_then - self.net(charge), 0)
        return max(charge.reserve - lost, 0)

    def available(self):
        earned = sum(self.net(c) - self.in_reserve(c) for c in self.charges if self.is_free(c))
        paid = sum(o.cents for o in self.out if not o.charge and o.state in ("held", "paid"))
        return earned - paid - self.late_fees * (not self.absorbs)

    def tell(self, what, charge, **fields):
        told = {"excess_cents": charge.excess, "disputed_cents": charge.disputed} | fields
        self.run(self.ledger.attempt(what, charge.id, charge.cents, **told))

    @initialize(
        fixed=st.sampled_from([0, 30]),
        rate=st.sampled_from([0, 175]),
        absorbs=st.booleans(),
        hold_days=st.sampled_from([0, 0, 2]),
        reserve_rate=st.sampled_from([0, 1_000]),
    )
    def agree(self, fixed, rate, absorbs, hold_days, reserve_rate):
        self.fixed, self.rate, self.absorbs = fixed, rate, absorbs
        self.hold_days, self.reserve_rate = hold_days, reserve_rate
        self.run(
            self.ledger.agree(
                card={"fixed_cents": fixed, "basis_points": rate},
                absorbs_provider_fees=absorbs,
                hold_days=hold_days,
                reserve_basis_points=reserve_rate,
                reserve_days=3,
            )
        )
        for cents in 10_000, 33_333:
            self.collect(cents, at_once=True)

    @rule(cents=amounts, at_once=st.booleans())
    def collect(self, cents, at_once):
        self.charges.append(charge := Charge(f"att_{next(_numbers)}", cents))
        self.tell("succeeded", charge)
        if at_once:
            self._settle(charge)

    @precondition(lambda self: any(not c.free_on for c in self.charges))
    @rule(number=picks)
    def settle(self, number):
        self._settle(pick([c for c in self.charges if not c.free_on], number))

    def _settle(self, charge):
        charge.provider_fee = min(charge.cents // 100 + 20, charge.cents)
        charge.platform_fee = min(self.fixed + rounded(charge.cents, self.rate), charge.cents)
        charge.gst = rounded(charge.platform_fee, 1_000)
        charge.free_on = self.now + self.hold_days * DAY
        charge.net_then = self.net(charge) + self.held(charge)
        charge.reserve = rounded(max(charge.net_then, 0), self.reserve_rate)
        self.cash += charge.cents - charge.provider_fee
        self.tell("settled", charge, fee_cents=charge.provider_fee)

    @rule(days=st.integers(1, 3))
    def wait(self, days):
        self.run(self.ledger.pass_days(days))

    @rule(number=picks, share=st.sampled_from([0, 0.3, 1]))
    def lower_the_bill(self, number, share):
        charge = pick(self.charges, number)
        charge.excess = int(charge.cents * share)
        self.tell("excess_changed", charge)

    @precondition(lambda self: any(map(self.held, self.charges)))
    @rule(number=picks)
    def keep_the_excess(self, number):
        charge = pick(list(filter(self.held, self.charges)), number)
        charge.kept += self.held(charge)
        request = pb.KeepExcessRequest(id=charge.id.replace("att", "col"), reason="A credit.")
        commands = [Command(request, "", ROOT)]
        self.run(self.ledger.transact(partial(money_in.keep_excess, commands=commands)))

    @rule(number=picks, share=st.sampled_from([0, 0.5, 1, 1.1]))
    def dispute_or_win(self, number, share):
        charge = pick(self.charges, number)
        if taken := int(charge.cents * share) - charge.disputed:
            charge.disputed += taken
            self.cash -= taken
            self.tell("charged_back" if taken > 0 else "reinstated", charge)

    @rule(number=picks)
    def dishonour(self, number):
        if not (charge := pick(self.charges, number)).returned:
            charge.returned = charge.cents
            self.cash -= charge.cents
            self.tell("returned", charge)

    @rule(cents=st.sampled_from([15, 1_500, -15]))
    def charge_a_late_fee(self, cents):
        fee = Fee(
            id=f"line_{next(_numbers)}",
            amount_cents=cents,
            currency="AUD",
            settles_to="provider_balance",
        )
        self.run(self.ledger.tell(report_lines.book_fees, "fee.charged", fee))
        self.late_fees += cents
        self.cash -= cents

    @rule(number=picks, shares=st.lists(st.sampled_from([0.01, 0.4, 1]), min_size=1, max_size=2))
    def refund(self, number, shares):
        charge = pick(self.charges, number)
        refunds = [
            Out(f"ref_{next(_numbers)}", max(int(charge.cents * s), 1), charge) for s in shares
        ]
        claims = [{"id": r.id, "attempt_id": charge.id, "amount_cents": r.cents} for r in refunds]
        unpaid = [a for a in self.run(self.ledger.read())[1] if not a.payout_id]
        own_unpaid = any((a.kind, a.bill_id) == ("collection", charge.id) for a in unpaid)
        overdraft = max(sum(a.fee_cents for a in unpaid), 0) if own_unpaid else 0

        for refund, answer in zip(refunds, self.run(self.ledger.reserve(*claims)), strict=True):
            before, was_held, expected = self.available(), self.held(charge), refund.cents
            self.out.append(refund)
            if self.left(charge) < 0:
                expected = "NOT_REFUNDABLE"
            elif self.available() < -overdraft and (
                self.available() < before
                or (was_held and self.is_free(charge) and self.refunds(charge) > charge.never_freed)
            ):
                expected = "NO_FUNDS"
            assert answer == expected
            if answer != refund.cents:
                self.out.pop()

    @rule(minimum=st.sampled_from([0, 5_000]))
    def pay_out(self, minimum):
        payout = Out(f"po_{next(_numbers)}", self.available(), None)
        claim = {"id": payout.id, "minimum_cents": minimum}
        first, again = self.run(self.ledger.reserve(claim, claim))
        assert first == again
        if payout.cents < max(minimum, 1):
            assert first == ("BELOW_MINIMUM" if payout.cents > 0 else "NOTHING_AVAILABLE")
        else:
            assert first == payout.cents
            self.out.append(payout)

    @precondition(lambda self: any(o.state != "returned" for o in self.out))
    @rule(number=picks, arrives=st.booleans())
    def end_a_payment(self, number, arrives):
        """One that has failed may arrive after all."""
        payment = pick([o for o in self.out if o.state != "returned"], number)
        if payment.state == "paid":
            how, payment.state, self.cash = "returned", "returned", self.cash + payment.cents
        elif arrives or payment.state == "failed":
            how, payment.state, self.cash = "arrived", "paid", self.cash - payment.cents
        else:
            how = payment.state = "failed"
        payment.released |= how != "arrived"
        self.run(self.ledger.end(how, payment.id, payment.charge.id if payment.charge else ""))

    @invariant()
    def the_books_are_the_models_and_every_payout_traces_to_eligible_money(self):
        accounts, allocations = self.run(self.ledger.read())
        free = list(filter(self.is_free, self.charges))
        for c in free:
            owed = max(c.excess - c.kept, 0)
            c.never_freed = owed if c.never_freed is None else min(owed, c.never_freed)
        waiting = [c for c in self.charges if not self.is_free(c)]
        provider_fees = self.late_fees + sum(c.provider_fee for c in self.charges)
        expected = {
            "provider_balance": self.cash,
            "provider_receivable": sum(c.cents for c in self.charges if not c.free_on),
            "merchant_pending": -sum(self.net(c) + c.platform_fee + c.gst for c in waiting),
            "merchant_available": -self.available(),
            "merchant_reserve": -sum(map(self.in_reserve, free)),
            "merchant_in_transit": -sum(o.cents for o in self.out if o.state == "held"),
            "owed_to_payer": -sum(map(self.held, self.charges)),
            "fee_revenue": -sum(c.platform_fee for c in free),
            "gst_payable": -sum(c.gst for c in free),
            "provider_fees": provider_fees * self.absorbs,
        }
        assert accounts == {name: cents for name, cents in expected.items() if cents}
        # Cash, receivables and the merchant's debt cover what is owed, to the cent.
        assert sum(accounts.values()) == 0

        by_payout, by_charge = Counter(), Counter()
        released = {o.id for o in self.out if o.released}
        for each in allocations:
            by_payout[each.payout_id] += each.net_cents
            if each.collection_id and each.payout_id not in released:
                by_charge[each.bill_id] += each.net_cents
        payouts = {o.id: o.cents for o in self.out if not o.charge}
        assert by_payout == Counter(payouts | {"": self.available()})
        assert by_charge == Counter({c.id: self.net(c) - self.in_reserve(c) for c in free})


async def test_any_mix_of_money_in_and_out_agrees_with_the_model(service):
    machine = partial(Money, service, asyncio.get_running_loop())
    quick = settings(max_examples=25, stateful_step_count=40)
    await asyncio.to_thread(run_state_machine_as_test, lambda: machine(), settings=quick)


async def test_payout_runs_at_once_reserve_the_money_once_and_keep_their_answers(ledger):
    await ledger.collect(10_000)
    answers = await asyncio.gather(*(ledger.reserve({"id": f"po_{n % 3}"}) for n in range(9)))

    assert answers[:3] == answers[3:6] == answers[6:]
    assert sorted(answers[:3], key=str) == [["NOTHING_AVAILABLE"]] * 2 + [[10_000]]
    assert [a.payout_id for a in (await ledger.read())[1]] == [f"po_{answers.index([10_000])}"]


async def test_refunds_and_a_dispute_at_once_never_reserve_more_than_is_left(ledger):
    charge = await ledger.collect(10_000)
    await ledger.collect(50_000)

    def refund(number):
        return ledger.reserve({"id": f"ref_{number}", "attempt_id": charge, "amount_cents": 3_000})

    dispute = ledger.attempt("charged_back", charge, 10_000, disputed_cents=4_000)
    answers = await asyncio.gather(refund(0), dispute, *map(refund, range(1, 6)))
    reserved = answers.count([3_000])

    # A third fits only if it was reserved before the dispute was known.
    kinds = await ledger.transact(
        lambda tx: ALLOCATIONS.select(tx, ALLOCATIONS.c.bill_id == charge)
    )
    before_dispute = [each.kind for each in kinds].index("reversal") - 1
    assert (reserved, answers.count(["NOT_REFUNDABLE"])) == (max(before_dispute, 2), 6 - reserved)


async def test_lowering_a_bill_that_was_paid_out_funds_no_refund(ledger):
    charge = await ledger.collect(10_000)
    await ledger.reserve({"id": "po_1"})
    await ledger.attempt("excess_changed", charge, 10_000, excess_cents=9_999)
    refund = {"id": "ref_1", "attempt_id": charge, "amount_cents": 9_999}

    assert await ledger.reserve(refund) == ["NO_FUNDS"]
    await ledger.collect(9_999)
    assert await ledger.reserve(refund) == [9_999]


async def test_money_that_was_held_all_along_is_refunded_whatever_the_merchant_owes(ledger):
    charge = await ledger.collect(10_000, fee_cents=170, excess_cents=10_000)

    assert await ledger.reserve({"id": "ref_1", "attempt_id": charge, "amount_cents": 10_000}) == [
        10_000
    ]


async def test_a_refund_with_no_funds_goes_ahead_of_a_payout(ledger):
    charge = await ledger.collect(10_000)
    await ledger.reserve({"id": "po_1"})
    await ledger.collect(6_000)
    refund = {"id": "ref_1", "attempt_id": charge, "amount_cents": 10_000}

    assert await ledger.reserve({"id": "po_2"}, refund) == ["REFUND_WAITING", "NO_FUNDS"]
    await ledger.collect(6_000)
    assert await ledger.reserve({"id": "po_3"}, refund) == [2_000, 10_000]


async def test_a_refund_that_was_withdrawn_first_is_never_reserved(ledger):
    charge = await ledger.collect(10_000)
    await ledger.end("failed", "ref_1", charge)

    refund = {"id": "ref_1", "attempt_id": charge, "amount_cents": 100}
    assert await ledger.reserve(refund) == ["WITHDRAWN"]


async def test_a_collection_keeps_the_price_that_stood_when_it_was_taken(ledger):
    await ledger.agree(card={"fixed_cents": 30})
    await ledger.attempt("succeeded", "att_early", 10_000)
    await ledger.pass_days(1)
    dearer = default_settings()
    dearer.revision, dearer.terms.card.fixed_cents = 2, 500
    await ledger.tell(terms.keep_terms, "merchant.updated", dearer)
    await ledger.attempt("settled", "att_early", 10_000)
    await ledger.collect(10_000)

    assert [(a.fee_cents, a.gst_cents) for a in (await ledger.read())[1]] == [(33, 3), (550, 50)]


async def test_money_that_the_provider_pays_directly_is_never_ours_to_pay(ledger):
    await ledger.agree(card={"fixed_cents": 100}, reserve_basis_points=1_000, hold_days=5)
    charge = await ledger.collect(10_000, fee_cents=170, settles_to="merchant")
    refund = {"id": "ref_1", "attempt_id": charge, "amount_cents": 4_000, "settles_to": "merchant"}

    assert await ledger.reserve(refund, {"id": "po_1"}) == [4_000, "NOTHING_AVAILABLE"]
    await ledger.end("arrived", "ref_1", charge)
    owed_for_fees = {"merchant_available": 110, "fee_revenue": -100, "gst_payable": -10}
    assert (await ledger.read())[0] == owed_for_fees


async def test_a_parked_event_freezes_its_merchants_payouts(lab, service, ledger):
    await ledger.collect(10_000)
    own = {"merchant_id": ledger.merchant_id, "subject_id": "b"}
    parked = Parked(producer="attempts", sequence=1, event=b"", error="", **own)
    await ledger.transact(partial(PARKED.insert, rows=[parked]))

    assert await ledger.reserve({"id": "po_1"}) == ["FROZEN"]
    await lab.query(service, "DELETE FROM parked_events")
    assert await ledger.reserve({"id": "po_1"}) == [10_000]
