from datetime import datetime

import pytest
from world import pick, run_world

from sparelane.calendar import SYDNEY


def local(time):
    return f"{datetime.fromisoformat(time).astimezone(SYDNEY):%d %b %H:%M %Z}"


@pytest.mark.parametrize(
    ("start", "days", "bills", "payouts"),
    [
        pytest.param(
            "2027-03-21T12:00+11:00",
            18,
            [
                ("becs", "2027-03-30", "23 Mar 09:00 AEDT"),
                ("card", "2027-04-07", "04 Apr 09:00 AEST"),
            ],
            ["2027-03-31", "2027-04-06"],
            id="Easter and the end of daylight saving",
        ),
        pytest.param(
            "2027-10-02T09:00+10:00",
            6,
            # The night is an hour short, so 24 hours' notice ends at 10:00.
            [("card", "2027-10-06", "03 Oct 10:00 AEDT")],
            ["2027-10-05"],
            id="the start of daylight saving",
        ),
        pytest.param(
            "2027-12-21T12:00+11:00",
            12,
            [
                ("becs", "2027-12-30", "23 Dec 09:00 AEDT"),
                ("payto", "2027-12-27", "24 Dec 09:00 AEDT"),
            ],
            ["2027-12-30", "2027-12-31"],
            id="Christmas",
        ),
    ],
)
async def test_charges_and_payouts_keep_to_local_time_and_banking_days(start, days, bills, payouts):
    async with run_world(start=datetime.fromisoformat(start)) as world:
        merchant = await world.merchant()
        made = [await merchant.bill("ok", rail=rail, due_date=due) for rail, due, _ in bills]
        await world.advance(days=days)
        for bill, (_, _, charged_at) in zip(made, bills, strict=True):
            (charge,) = await world.books("charges", bill_id=bill["id"])
            assert (charge["status"], local(charge["created_at"])) == ("succeeded", charged_at)
        assert pick(await merchant.list("/v1/payouts"), "banking_date") == payouts
        assert await world.violations() == []
