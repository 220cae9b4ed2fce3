import pytest
from samples import NOW

from sparelane.defaults import default_settings
from sparelane.gateway.v1.gateway_pb2 import Terms
from sparelane.money import share
from sparelane.rows import replace
from sparelane_ledger import pricing
from sparelane_ledger.accounts import legs_between
from sparelane_ledger.collection import MOVES, Collection, position, shares_between

NEW = Collection(
    id="col_1",
    merchant_id="mer_1",
    bill_id="bill_1",
    external_id="1",
    attempt_id="att_1",
    rail="card",
    settles_to="provider_balance",
    amount_cents=10_000,
    currency="AUD",
    traceparent="",
)
CONFIRMED = replace(NEW, confirmed_at=NOW)


def settled(collection=CONFIRMED, **agreed):
    terms = default_settings().terms
    terms.MergeFrom(Terms(**agreed))
    return pricing.settle(collection, terms, fee_cents=170, available_at=NOW)


def eligible(collection=CONFIRMED, **agreed):
    return replace(settled(collection, **agreed), released=True)


def legs(before, after):
    return legs_between(position(before), position(after))


def test_the_postings_of_a_bill_that_is_paid():
    terms = {"card": {"fixed_cents": 30, "basis_points": 100}, "reserve_basis_points": 1_000}

    assert legs(NEW, CONFIRMED) == {"provider_receivable": 10_000, "merchant_pending": -10_000}
    assert legs(CONFIRMED, settled(**terms)) == {
        "provider_balance": 9_830,
        "merchant_pending": 170,
        "provider_receivable": -10_000,
    }
    assert legs(settled(**terms), eligible(**terms)) == {
        "merchant_pending": 9_830,
        "merchant_available": -8_718,
        "merchant_reserve": -969,
        "fee_revenue": -130,
        "gst_payable": -13,
    }
    assert shares_between(settled(**terms), eligible(**terms)) == [
        ("collection", 10_000, 313, 13),
        ("reserve", -969, 0, 0),
    ]


@pytest.mark.parametrize(
    ("cents", "basis_points", "rounded"), [(49, 100, 0), (50, 100, 1), (150, 100, 2), (250, 100, 3)]
)
def test_half_a_cent_rounds_up(cents, basis_points, rounded):
    assert share(cents, basis_points) == rounded


@pytest.mark.parametrize(("twice", "fee"), [(0, 130), (4_000, 90), (9_990, 10), (10_000, 0)])
def test_the_fee_leaves_out_money_taken_twice_and_is_never_more_than_the_rest(twice, fee):
    price = {"fixed_cents": 30, "basis_points": 100}

    assert (
        settled(
            replace(CONFIRMED, excess_cents=twice, duplicate_cents=twice), card=price
        ).platform_fee_cents
        == fee
    )
    assert settled(becs=price).platform_fee_cents == 0


@pytest.mark.parametrize(
    ("collection", "debits"),
    [
        (CONFIRMED, {"merchant_pending": 3_000}),
        (eligible(), {"merchant_available": 3_000}),
        (
            eligible(reserve_basis_points=1_000),
            {"merchant_reserve": 983, "merchant_available": 2_017},
        ),
        (
            replace(eligible(), excess_cents=1_000),
            {"owed_to_payer": 1_000, "merchant_available": 2_000},
        ),
    ],
)
def test_a_refund_comes_from_wherever_the_money_is(collection, debits):
    refunding = replace(collection, refunding_cents=3_000)

    assert legs(collection, refunding) == debits | {"merchant_in_transit": -3_000}


def test_lowering_a_bill_and_keeping_the_excess_avoids_no_fee_and_no_reserve():
    terms = {"card": {"basis_points": 500}, "reserve_basis_points": 5_000}
    lowered = eligible(replace(CONFIRMED, excess_cents=9_999), **terms)

    assert position(replace(lowered, kept_cents=9_999)) == position(eligible(**terms))


def test_lowering_a_bill_by_what_was_refunded_holds_nothing_more():
    refunded = replace(eligible(), refunded_cents=3_000)
    lowered = replace(refunded, excess_cents=3_000)

    assert (legs(refunded, lowered), lowered.set_aside_cents) == ({}, 3_000)


def test_only_a_settled_collection_becomes_eligible():
    ways = {key for key, move in MOVES.items() if move.target == "ELIGIBLE" != key[0]}

    assert ways == {("SETTLED", "release"), ("DISPUTED", "win_eligible")}
