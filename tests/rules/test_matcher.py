"""Which line is which expected movement."""

from datetime import date, timedelta

import pytest

from sparelane.rows import replace
from sparelane_reconciler.bank import clues
from sparelane_reconciler.bank.matcher import Matcher, legs_between
from sparelane_reconciler.bank.records import Expected, Line

DAY = date(2027, 3, 1)


def line(number, cents, text="", **more):
    given = {"statement_id": "", "line_number": number, "account": "main", "booking_date": DAY}
    return Line(id=str(number), amount_cents=cents, rest_cents=cents, text=text, **given | more)


def item(name, cents, kind="top_up", day=DAY, **more):
    clue = clues.clue_of(name)
    return Expected(
        id=name, kind=kind, amount_cents=cents, reference=name, clue=clue, day=day, **more
    )


def matched(items, *lines, after=None):
    matcher = after or Matcher()
    matcher.lines |= {each.id: each for each in lines}
    matcher.add(items)
    for each in lines:
        matcher.match(each.id, clues.in_text(each))
        matcher.match_details(each.id)
    matcher.reconsider({each.id: clues.in_text(each) for each in matcher.left()})
    matcher.suggest(each for each in items if each.kind != "file_line")
    matcher.suspend_the_rest()
    return matcher


def outcomes(matcher):
    return [(each.state, each.cause, each.rest_cents) for each in matcher.lines.values()]


MATCHED = ("MATCHED", "", 0)
FILE = [
    item("FILE00000001", 300, "file", file_id="FILE00000001"),
    item("LINE00000001", 100, "file_line", file_id="FILE00000001"),
    item("LINE00000002", 200, "file_line", file_id="FILE00000001"),
]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([(100, "From top up 2027/03")], [MATCHED]),
        (
            [(90, "TOP-UP 2027-03"), (100, "TOP-UP 2027-03")],
            [("UNMATCHED", "unknown", 90), MATCHED],
        ),
        ([(90, "TOP-UP 2027-03")], [("UNMATCHED", "amount", -10)]),
        ([(-100, "TOP-UP 2027-03")], [("UNMATCHED", "unknown", -100)]),
        ([(100, "TOP-UP 2027-03")] * 2, [MATCHED, ("UNMATCHED", "duplicate", 100)]),
        ([(100, "TOP-UP 2027-031")], [("SUGGESTED", "unknown", 100)]),
        ([(100, "")] * 2, [("SUGGESTED", "unknown", 100), ("UNMATCHED", "unknown", 100)]),
        ([(0, "Rate change")], [MATCHED]),
    ],
)
def test_a_reference_decides_and_an_amount_only_suggests(lines, expected):
    given = [line(number, *each) for number, each in enumerate(lines)]
    assert outcomes(matched([item("TOP-UP 2027-03", 100)], *given)) == expected


@pytest.mark.parametrize(("days", "state"), [(14, "SUGGESTED"), (15, "UNMATCHED")])
def test_only_what_is_near_in_time_is_suggested(days, state):
    items = [item("TU-1", 100, day=DAY + timedelta(days=days))]
    assert matched(items, line(1, 100)).lines["1"].state == state


def test_a_files_money_shows_once_whichever_way_comes_first():
    bulk, own = line(1, 300, "FILE00000001"), line(2, 100, "LINE00000001")
    assert outcomes(matched(FILE, bulk, own)) == [MATCHED, ("UNMATCHED", "duplicate", 100)]
    assert outcomes(matched(FILE, own, bulk)) == [MATCHED, ("UNMATCHED", "duplicate", 300)]


def test_a_file_of_a_wrong_amount_is_not_confirmed():
    assert matched(FILE, line(1, 200, "FILE00000001")).sightings == []


def test_a_batch_of_returns_is_matched_by_its_transactions():
    details = ("LINE00000001", -100, "AC04"), ("LINE00000002", -200, ""), ("OTHER", -7, "")
    batch = line(1, -307, details=details)
    matcher = matched(FILE, batch)
    told = [(each.item.id, each.return_code) for each in matcher.sightings]
    assert told == [("LINE00000001/return", "3"), ("LINE00000002/return", "0")]
    assert legs_between(batch, matcher.lines["1"]) == {"bank": -7, "suspense": 7}


def day_by_day(items, *lines):
    matcher = Matcher()
    for each in lines:
        matched(items, each, after=matcher)
    return matcher


def sighted(matcher):
    return [(each.item.id, each.cents) for each in matcher.sightings]


@pytest.mark.parametrize(
    ("match", "amounts", "is_returned"),
    [
        (matched, (100, 100, -100), False),
        (matched, (-100, 100, 100), False),
        (day_by_day, (100, 100, -100), False),
        (day_by_day, (100, -100), True),
        (matched, (100, 100, -100, -100), True),
    ],
)
def test_the_reversal_of_a_duplicate_is_no_return(match, amounts, is_returned):
    matcher = match(FILE, *(line(n, cents, "LINE00000001") for n, cents in enumerate(amounts)))
    assert outcomes(matcher) == [MATCHED] * len(amounts)
    returns = [("LINE00000001/return", -100)] * is_returned
    assert sighted(matcher) == [("LINE00000001", 100), *returns]


def test_a_duplicate_within_a_batch_is_reversed_too():
    batch = line(1, 207, details=(("LINE00000001", 100, ""),) * 2 + (("OTHER", 7, ""),))
    matcher = day_by_day(FILE, batch, line(2, -100, "LINE00000001"))
    assert outcomes(matcher) == [("UNMATCHED", "unknown", 7), MATCHED]
    assert sighted(matcher) == [("LINE00000001", 100)]


@pytest.mark.parametrize(
    ("cents", "meanwhile", "state", "cause"),
    [(5, 5, "OPEN", "amount"), (149, 149, "OPEN", "amount"), (150, -150, "MATCHED", "unknown")],
)
def test_a_line_of_another_amount_does_not_use_a_movement_up(cents, meanwhile, state, cause):
    matcher = matched(FILE, line(1, cents, "Lodgement fee FILE00000001"))
    assert outcomes(matcher) == [("UNMATCHED", "amount", meanwhile)]
    assert matcher.items["FILE00000001"].state == state
    matched(FILE, line(2, 300, "FILE00000001"), after=matcher)
    assert outcomes(matcher) == [("UNMATCHED", cause, cents), MATCHED]
    assert sighted(matcher) == [("FILE00000001", 300)]


@pytest.mark.parametrize("cents", [10, 101])
def test_a_payment_hears_once_of_a_wrong_amount(cents):
    matcher = day_by_day(
        FILE, line(1, cents, "LINE00000001"), line(2, 7), line(3, 100, "LINE00000001")
    )
    assert sighted(matcher) == [("LINE00000001", cents), ("LINE00000001", 100)]


def test_an_automatic_match_is_in_nobodys_name():
    explained = {"state": "EXPLAINED", "booked_to": "interest", "decided_by": "ops", "reason": "?"}
    after = matched([item("TU-101", 100)], line(1, 100, "TU-101", **explained)).lines["1"]
    assert (after.state, after.decided_by, after.reason) == ("MATCHED", "", "")


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_only_a_file_that_is_not_confirmed_has_payments_to_settle(is_confirmed):
    items = [replace(e, is_booked=is_confirmed and e.kind == "file") for e in FILE]
    matcher = matched(items)
    assert [matcher.would_settle(each) for each in items] == [not is_confirmed] * 3
