from datetime import date

import pytest
from bill_samples import TERMS, TIMING, cover, submit
from samples import at

from sparelane.calendar import Calendar
from sparelane.rows import replace
from sparelane_bills import decide, requests
from sparelane_bills.bill import Instalment


@pytest.mark.parametrize(
    ("due", "rail", "zone", "collect_at", "window_ends_at"),
    [
        ("2027-03-12", "card", "Sydney", "2027-03-09T09:00+11:00", "2027-03-13T00:00+11:00"),
        ("2027-03-12", "card", "Perth", "2027-03-09T09:00+08:00", "2027-03-13T00:00+08:00"),
        ("2027-03-16", "payto", "Sydney", "2027-03-13T09:00+11:00", "2027-03-17T00:00+11:00"),
        ("2027-03-16", "becs", "Sydney", "2027-03-11T09:00+11:00", "2027-03-17T00:00+11:00"),
        # In summer, 09:00 in Perth is too late for the cut-off. In winter it is not.
        ("2027-03-16", "becs", "Perth", "2027-03-11T08:00+08:00", "2027-03-17T00:00+08:00"),
        ("2027-05-18", "becs", "Perth", "2027-05-13T09:00+08:00", "2027-05-19T00:00+08:00"),
        # Easter, the end of daylight saving, its start, and Christmas.
        ("2027-03-30", "becs", "Sydney", "2027-03-23T09:00+11:00", "2027-03-31T00:00+11:00"),
        ("2027-04-06", "card", "Sydney", "2027-04-03T09:00+11:00", "2027-04-07T00:00+10:00"),
        ("2027-10-06", "card", "Sydney", "2027-10-03T09:00+11:00", "2027-10-07T00:00+11:00"),
        ("2027-12-30", "becs", "Sydney", "2027-12-23T09:00+11:00", "2027-12-31T00:00+11:00"),
        # Short notice: a day to hear of it, and then three days.
        ("2027-03-01", "card", "Sydney", "2027-03-02T11:00+11:00", "2027-03-05T11:00+11:00"),
        ("2027-03-05", "card", "Sydney", "2027-03-02T11:00+11:00", "2027-03-06T00:00+11:00"),
    ],
)
def test_the_calendar(due, rail, zone, collect_at, window_ends_at):
    bill = submit(due, cover(rail), zone=zone)
    assert (bill.collect_at, bill.window_ends_at) == (at(collect_at), at(window_ends_at))


def test_a_debit_that_misses_the_cut_off_before_easter_goes_on_the_next_banking_day():
    bill = submit("2027-03-25", cover("becs"), now=at("2027-03-24T11:01+11:00"))
    assert bill.collect_at == at("2027-03-30T09:00+11:00")
    assert bill.window_ends_at == at("2027-04-02T09:00+11:00")


@pytest.mark.parametrize(
    ("found", "settings", "collect_day", "last_day"),
    [
        (cover(), {"lead_days": 0, "grace_days": 5}, 12, 17),
        (cover(), {"notice_hours": 238}, 11, 14),
        (cover("becs"), {"becs_lead_days": 0}, 12, 12),
        (cover("becs"), {"calendar": Calendar(closed=frozenset([date(2027, 3, 10)]))}, 8, 12),
        (cover(days_before_due=1), {}, 11, 12),
        (cover(days_after_due=2), {"grace_days": 5}, 9, 14),
    ],
)
def test_settings_apply_within_the_mandates_window(found, settings, collect_day, last_day):
    bill = submit(found=found, timing=TIMING._replace(**settings))
    assert bill.collect_at == at(f"2027-03-{collect_day:02}T09:00+11:00")
    assert at(f"2027-03-{last_day}T00:00+11:00") < bill.window_ends_at
    assert bill.window_ends_at <= at(f"2027-03-{last_day + 1}T00:00+11:00")


@pytest.mark.parametrize(
    ("due", "found", "reason"),
    [
        ("2027-02-28", cover(), "OVERDUE"),
        ("2027-03-01", cover(days_after_due=0), "OUTSIDE_MANDATE_WINDOW"),
    ],
)
def test_a_bill_that_comes_too_late_waits_for_the_merchant(due, found, reason):
    bill = submit(due, found)
    assert (bill.state, bill.reason, bill.lease_at) == ("VALIDATED", reason, None)


@pytest.mark.parametrize(
    ("ends_at", "state", "reason", "window_ends_at"),
    [
        ("2027-03-09T09:00+11:00", "RECEIVED", "MANDATE_EXPIRED", None),
        ("2027-03-10T00:00+11:00", "SCHEDULED", "", at("2027-03-10T00:00+11:00")),
        ("2027-04-01T00:00+11:00", "SCHEDULED", "", at("2027-03-13T00:00+11:00")),
    ],
)
def test_no_charge_is_planned_past_the_end_of_its_mandate(ends_at, state, reason, window_ends_at):
    found = cover(ends_at=at(ends_at), ends_reason="MANDATE_EXPIRED")
    bill = submit(found=found)
    assert (bill.state, bill.reason, bill.window_ends_at) == (state, reason, window_ends_at)
    assert decide.decide_cover(bill, found, TIMING, now=bill.updated_at) == []


@pytest.mark.parametrize(
    ("found", "notices"),
    [(cover(method_digest="another"), ["CHANGED"]), (cover(masked="card"), [])],
)
def test_another_method_needs_a_new_notice_however_it_is_masked(found, notices):
    changes = decide.decide_cover(submit(), found, TIMING, now=at("2027-03-02T09:00+11:00"))
    assert [change.notice for change in changes if change.notice] == notices


@pytest.mark.parametrize(
    ("amendment", "notice", "collect_at"),
    [
        ({"amount_cents": 10_001}, "CHANGED", "2027-03-09T20:00+11:00"),
        ({"amount_cents": 9_999}, None, "2027-03-09T09:00+11:00"),
        ({"description": "Water"}, None, "2027-03-09T09:00+11:00"),
        ({"due_date": date(2027, 3, 11)}, "CHANGED", "2027-03-09T20:00+11:00"),
        ({"due_date": date(2027, 3, 13)}, None, "2027-03-10T09:00+11:00"),
    ],
)
def test_a_higher_amount_or_an_earlier_date_needs_a_new_notice(amendment, notice, collect_at):
    now, terms = at("2027-03-08T20:00+11:00"), replace(TERMS, version=2, **amendment)
    changes = requests.resubmit(submit(), terms, amend=False, now=now)
    changes += decide.decide_cover(changes[-1].bill, cover(), TIMING, now=now)
    assert (changes[-1].notice, changes[-1].bill.collect_at) == (notice, at(collect_at))


@pytest.mark.parametrize(
    ("facts", "cents", "month"),
    [
        ({}, 3_000, 4),
        ({"collected_cents": 3_000}, 3_000, 5),
        ({"paid_elsewhere_cents": 4_000}, 2_000, 5),
        ({"collected_cents": 6_000, "amount_cents": 12_000}, 6_000, 6),
        ({"collected_cents": 3_000, "amount_cents": 5_000}, 2_000, 5),
    ],
)
def test_payments_go_to_the_earliest_instalments_and_amendments_to_the_last(facts, cents, month):
    parts = {4: 3_000, 5: 3_000, 6: 4_000}
    plan = tuple(Instalment(amount_cents=c, due_date=date(2027, m, 1)) for m, c in parts.items())
    bill = replace(submit(), plan="HARDSHIP", instalments=plan, **facts)
    assert bill.next_charge == Instalment(amount_cents=cents, due_date=date(2027, month, 1))
