from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import NOW

from sparelane.rows import replace
from sparelane_ledger import reservation
from sparelane_ledger.accounts import Position, legs_between
from sparelane_ledger.collection import (
    MOVES,
    Collection,
    Report,
    advance,
    is_news,
    payable_cents,
    position,
)

NEW = Collection(
    id="col_1",
    merchant_id="mer_1",
    bill_id="bill_1",
    external_id="1",
    attempt_id="att_1",
    amount_cents=10_000,
    currency="AUD",
    traceparent="",
)


def book(triggers, *, excess=0, fee=170):
    """The collection, and the legs of each posting."""
    collection, postings = NEW, []
    for trigger in triggers:
        report = Report(excess, fee, NOW)
        if is_news(collection, trigger, report):
            after, _ = advance(collection, trigger, report)
            postings.append(legs_between(position(collection), position(after)))
            collection = after
    return collection, postings


def test_the_postings_of_a_bill_that_is_paid():
    assert book(["accept", "confirm", "settle", "release"])[1] == [
        {},
        {"provider_receivable": 10_000, "merchant_pending": -10_000},
        {"provider_balance": 9_830, "merchant_pending": 170, "provider_receivable": -10_000},
        {"merchant_pending": 9_830, "merchant_available": -9_830},
    ]


def test_an_excess_is_the_payers_from_the_start():
    collection, postings = book(["confirm", "hold", "settle", "release"], excess=4_000)
    assert postings[0] == {
        "provider_receivable": 10_000,
        "merchant_pending": -6_000,
        "owed_to_payer": -4_000,
    }
    assert payable_cents(collection) == (6_000, 170)


def test_a_reversal_after_release_takes_the_gross_from_the_merchant():
    _, postings = book(["confirm", "settle", "release", "return"])
    assert postings[-1] == {"merchant_available": 10_000, "provider_balance": -10_000}


@pytest.mark.parametrize("triggers", [["fail"], ["accept", "fail"], ["accept", "fail", "fail"]])
def test_a_charge_that_took_nothing_books_nothing(triggers):
    assert not any(book(triggers)[1])


@given(
    st.sets(st.sampled_from(["settle", "release", "return", "hold"])),
    st.integers(0, 10_000),
    st.integers(0, 10_000),
    st.data(),
)
def test_any_order_of_the_same_facts_gives_the_same_books(facts, excess, fee, data):
    def books():
        order = data.draw(st.permutations(sorted(facts | {"settle"})))
        # The timer for a release is set by the settlement.
        timed = iter(t for t in ("settle", "release") if t in order)
        order = [next(timed) if t in ("settle", "release") else t for t in order]
        collection, totals = book(["confirm"])[0], Counter()
        totals.update(position(collection))
        for trigger in order:
            report = Report(excess, fee, NOW)
            if is_news(collection, trigger, report):
                before, (collection, _) = collection, advance(collection, trigger, report)
                totals.update(legs_between(position(before), position(collection)))
        gross, fee_borne = payable_cents(collection)
        assert totals["merchant_available"] == fee_borne - gross
        assert collection.released or not totals["merchant_available"]
        return collection.state, {account: cents for account, cents in totals.items() if cents}

    assert books() == books()


def test_only_a_settled_collection_becomes_eligible():
    assert [state for (state, _), move in MOVES.items() if move.target == "ELIGIBLE"] == [
        "SETTLED",
        "ELIGIBLE",
    ]


@given(st.data())
def test_a_payout_is_the_merchants_loss_exactly_while_it_has_the_money(data):
    held = reservation.Reservation(id="po_1", merchant_id="mer_1", amount_cents=500, currency="AUD")
    totals, last = Position(reservation.position(held)), None
    while events := [event for state, event in reservation.MOVES if state == held.state]:
        last = data.draw(st.sampled_from(events))
        after = replace(held, state=reservation.MOVES[held.state, last])
        totals.update(legs_between(reservation.position(held), reservation.position(after)))
        held, arrived = after, 500 * (last == "payout.completed")
        assert (totals["merchant_available"], totals["provider_balance"]) == (arrived, -arrived)
        assert totals["merchant_in_transit"] == 0
    assert last == "payout.returned"
