"""The audit does not mistake news that is on its way for a violation."""

from datetime import timedelta
from functools import partial

import pytest
from samples import NOW

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.calendar import DAY
from sparelane.ledger.v1.ledger_pb2 import AccountBalance, Collection
from sparelane.payments.v1.payments_pb2 import Evidence
from sparelane.payouts.v1.payouts_pb2 import Payout, Refund
from sparelane.reconciler.v1.reconciler_pb2 import ReadLine
from sparelane.reconciler.v1.statements_pb2 import BankPosition
from sparelane_cli.audit import kept
from sparelane_cli.audit.authority import check_charges
from sparelane_cli.audit.balances import check_provider_balance
from sparelane_cli.audit.books import Books, Entry, Line
from sparelane_cli.audit.facts import Facts
from sparelane_cli.audit.once import check_overlaps
from sparelane_cli.audit.payouts import check_sent


def facts(**given):
    names = ("bills", "mandates", "attempts", "payouts", "collections", "disputes")
    by_id = {name: {} for name in names}
    lists = dict.fromkeys(("refunds", "allocations", "accounts", "cases", "read_lines"), ())
    kinds = {"bills": kept.Bill, "attempts": kept.Attempt, "collections": kept.Collection}
    for name, kind in kinds.items():
        given[name] = {key: kept.keep(kind, row) for key, row in given.get(name, {}).items()}
    given["read_lines"] = [kept.keep(kept.ReadLine, row) for row in given.get("read_lines", ())]
    return Facts(bank=BankPosition(), **by_id | lists | given)


@pytest.mark.parametrize(("state", "is_found"), [("UNKNOWN", False), ("SUCCEEDED", True)])
def test_a_wrong_amount_is_no_violation_while_the_answer_is_unknown(state, is_found):
    charge = Entry("ch", "att", "mer", "bill", 99, 0, "card", "ok", "succeeded", NOW, NOW, None)
    attempt = Attempt(id="att", bill_id="bill", amount_cents=100, state=state, provider="sandbox")
    read = facts(books=Books(["sandbox"], charges=[charge]), attempts={"att": attempt})
    assert ("WRONG_AMOUNT" in [each.code for each in check_charges(read)]) == is_found


@pytest.mark.parametrize("told", [(), ("fee",), ("fee", "bounced")])
@pytest.mark.parametrize("error_cents", [0, 250])
def test_the_fee_for_a_payout_that_stripe_returns_counts_once_it_is_read(told, error_cents):
    def line(status, fee_cents, net_cents):
        return Line("stripe", "payout", status, "po_x", "po", "mer", fee_cents, net_cents, "")

    report = [line("transferred", 0, 0), line("succeeded", 0, -1000), line("returned", 250, 750)]
    read_lines = [
        ReadLine(id="stripe/txn", payment_id="po", state=state, fee_cents=250 * (state == "fee"))
        for state in ("succeeded", *told)
    ]
    booked = AccountBalance(
        account="provider_balance", balance_cents=error_cents - 250 * bool(told)
    )
    read = facts(
        books=Books(["stripe"], report=report),
        payouts={"po": Payout(id="po", state="RETURNED", provider="stripe", amount_cents=1000)},
        read_lines=read_lines,
        accounts=[booked],
    )
    assert len(list(check_provider_balance(read))) == bool(error_cents)


@pytest.mark.parametrize("is_told", [False, True])
@pytest.mark.parametrize("is_booked", [False, True])
def test_the_fee_for_a_payout_at_stripe_may_be_read_after_the_payout(is_told, is_booked):
    paid = Line("stripe", "payout", "succeeded", "po_x", "po", "mer", 25, -1025, "")
    line = partial(ReadLine, id="stripe/txn", payment_id="po")
    booked = AccountBalance(account="provider_balance", balance_cents=-1000 - 25 * is_booked)
    read = facts(
        books=Books(["stripe"], report=[paid]),
        payouts={"po": Payout(id="po", state="COMPLETED", provider="stripe", amount_cents=1000)},
        read_lines=[line(state="succeeded"), *[line(state="fee", fee_cents=25)] * is_told],
        accounts=[booked],
    )
    assert len(list(check_provider_balance(read))) == (is_told != is_booked)


@pytest.mark.parametrize(("days", "is_found"), [(1, False), (3, True)])
@pytest.mark.parametrize("holder", ["first", "second"])
def test_a_refund_that_comes_back_had_made_room_only_for_a_later_charge(days, is_found, holder):
    def charge(name, cents, at):
        return Entry(name, name, "mer", "bill", cents, 0, "card", "ok", "succeeded", at, at, None)

    part = Refund.Part(attempt_id="first", amount_cents=30, state="RETURNED")
    charges = [charge("first", 100, NOW), charge("second", 30, NOW + 2 * DAY)]
    read = facts(
        books=Books(["sandbox"], charges=charges),
        bills={"bill": Bill(amount_cents=100)},
        collections={"first": Collection(), holder: Collection(excess_cents=30, held_cents=30)},
        refunds=[Refund(created_at=NOW + days * DAY, parts=[part])],
    )
    assert [each.code for each in check_overlaps(read)] == ["CHARGED_TWICE"] * is_found


@pytest.mark.parametrize("arrivals", [("att_0001", "att_0002"), ("att_0002", "att_0001")])
@pytest.mark.parametrize(
    ("settles_to", "minutes", "answer", "is_found"),
    [
        ("provider_balance", 0, "cancelled", False),
        ("provider_balance", 39, "no_answer", True),
        ("provider_balance", 40, "no_answer", False),
        ("bank", -1, "no_answer", True),
        ("bank", 0, "no_answer", False),
    ],
)
def test_a_write_off_excuses_the_next_attempt_once_it_stands(
    arrivals, settles_to, minutes, answer, is_found
):
    charges = [
        Entry(name, name, "mer", "bill", 100, 0, "card", "ok", "succeeded", NOW, NOW, None)
        for name in arrivals
    ]
    then = NOW - timedelta(minutes=minutes)
    evidence = [
        Evidence(source="operator", state="cancelled", verdict="apply", observed_at=then),
        Evidence(source="provider_query", state=answer, verdict="duplicate", observed_at=NOW),
    ]
    read = facts(
        books=Books(["sandbox"], charges=charges),
        bills={"bill": Bill(amount_cents=100)},
        attempts={"att_0001": Attempt(settles_to=settles_to)},
        evidence={"att_0001": evidence},
    )
    assert [each.code for each in check_overlaps(read)] == ["CHARGED_TWICE"] * is_found


@pytest.mark.parametrize(("provider", "is_found"), [("stripe", False), ("sandbox", True)])
def test_only_stripe_tells_a_payout_that_came_back_as_one_that_failed(provider, is_found):
    entry = Entry("po_x", "po", "mer", "", 100, 0, "", "", "reversed", NOW, NOW, NOW)
    payout = Payout(id="po", merchant_id="mer", state="FAILED", provider=provider, amount_cents=100)
    read = facts(books=Books([provider], payouts=[entry]), payouts={"po": payout})
    assert [each.code for each in check_sent(read)] == ["PAYOUT_DIFFERS"] * is_found
