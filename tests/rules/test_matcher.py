"""Which line is which expected movement."""

from datetime import date, timedelta

import pytest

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


def matched(items, *lines):
    matcher = Matcher()
    matcher.lines = {each.id: each for each in lines}
    matcher.add(items)
    for each in lines:
        matcher.match(each.id, clues.in_text(each))
        matcher.match_details(each.id)
    for each in matcher.left():
        matcher.doubt(each.id, clues.in_text(each))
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
