"""Ledger, provider's report and bank statement against each other, in the sandbox's months."""

import asyncio
from collections import Counter

from command_line import sparelane
from statement_import import bank_balances, imported, open_kinds, statement
from world import pick, refusal

FAULTS = ("missing", "extra", "wrong_amount", "wrong_fee", "duplicate")


async def download(world, suffix, **period):
    url = f"{world.stack.ready.sandbox}/bank/statement.{suffix}"
    return (await world.http.get(url, params=period)).raise_for_status().content


async def book_at_bank(world, cents, **more):
    url = f"{world.stack.ready.sandbox}/bank/entries"
    (await world.http.post(url, json={"amount_cents": cents, **more})).raise_for_status()


async def unmatched(world, state="UNMATCHED"):
    lines = await world.operator.list("/v1/statement-lines", state=state)
    return {line["amount_cents"]: line for line in lines}


async def month(world, merchant):
    """Bills that settle on a dozen days. Small payouts leave something to sweep on each."""
    await merchant.agree(reserve_basis_points=9_000)
    bills = [
        await merchant.bill("ok", amount_cents=20_000 + 1_000 * days, due_date=world.day(days))
        for days in range(5, 23)
    ]
    await world.advance(days=7)
    await merchant.refund(bills[0], 700)
    await world.advance(days=21)


async def test_a_clean_month_opens_no_case(world, merchant, tmp_path):
    await world.control(sweep_percent=80)
    await book_at_bank(world, 50_000, text="TRANSFER", reference="Fund 2027-02")
    await world.operator.post(
        "/v1/platform-funding", amount_cents=50_000, bank_reference="FUND 2027-02"
    )
    await month(world, merchant)

    path = tmp_path / "february.csv"
    path.write_bytes(await download(world, "csv"))
    given = {"SPARELANE_URL": world.stack.ready.gateway, "SPARELANE_API_KEY": world.operator.key}
    first = (await sparelane("statements", "import", path, "--json", **given)).json
    assert first["entries"] == first["matched"] > 10
    again = await imported(world, await download(world, "xml"))
    assert (again["entries"], again["new_lines"]) == (first["entries"], 0)

    assert await world.operator.list("/v1/cases") == []
    closing = path.read_text().split(",")[-1].strip().replace(".", "")
    assert await bank_balances(world) == {"bank": int(closing)}
    sweep, *_ = await world.operator.list("/v1/expected-at-bank", kind="sweep")
    assert sweep["report_lines"] > 1
    assert sweep["amount_cents"] == (sweep["gross_cents"] - sweep["fee_cents"]) * 80 // 100


async def test_each_fault_that_is_planted_in_a_month_is_found(world, merchant):
    days = [world.day(n) for n in (7, 8, 9, 14, 15)]
    in_report = dict(zip(("32000", "33000", "34000", "35000", "36000"), FAULTS, strict=True))
    await world.control(
        statement_faults=dict(zip(days, FAULTS, strict=True)),
        report_faults=in_report | {"700": "missing"},
    )
    await month(world, merchant)
    await imported(world, await download(world, "xml"))

    cases = await world.operator.list("/v1/cases", state="OPEN")
    assert Counter(pick(cases, "cause")) == {
        # In the report. A charge of a wrong amount is also missing with its right one.
        "settlement_delayed": 2,
        "not_in_report": 1,
        "unmatched_money:unknown": 1,
        "unmatched_money:mismatch": 1,
        "mismatch:amount": 1,
        "wrong_fee:rate": 1,
        "unmatched_money:duplicate": 1,
        # At the bank.
        "not_at_bank": 1,
        "unmatched_bank_line:unknown": 1,
        "unmatched_bank_line:amount": 1,
        "wrong_fee:sweep": 1,
        "unmatched_bank_line:duplicate": 1,
    }
    by_cause = {case["cause"]: case for case in cases}
    for cause in "wrong_fee:rate", "wrong_fee:sweep", "unmatched_bank_line:amount":
        assert by_cause[cause]["amount_cents"] == 100
    assert await world.violations() == []

    await world.control(sweep_percent=0, report_faults={}, statement_faults={})
    for case in cases:
        if case["kind"].startswith("UNMATCHED"):
            await explain(world, case["about_id"], "platform_funding")
    assert "suspense" not in await bank_balances(world)
    assert not [kind for kind in await open_kinds(world) if kind.startswith("UNMATCHED")]


async def explain(world, line_id, account):
    path = "/v1/statement-lines/explain"
    await world.operator.post(path, id=line_id, account=account, reason="Asked the bank")
    await world.advance()


async def test_the_other_side_may_come_late_and_no_money_counts_twice(world, merchant):
    before, cases_before = await bank_balances(world), await open_kinds(world)

    async def gained():
        await world.advance()
        assert await world.violations() == []
        after = await bank_balances(world)
        cents = [after[name] - before[name] for name in ("bank", "suspense")]
        return *cents, dict(await open_kinds(world) - cases_before)

    top_up = {"merchant_id": merchant.id}
    rows = (701, "Zed Quux top-up TU-101"), (702, "Zed Quux"), (-703, "Fee"), (704, "Zed Quux")
    await imported(world, statement(world.today, *rows))
    assert await gained() == (1_404, -1_404, {"UNMATCHED_BANK_LINE": 4})

    for cents, reference in (701, "tu-101"), (702, "TU-102"), (704, "TU-104"):
        await world.operator.post(
            "/v1/top-ups", **top_up, amount_cents=cents, bank_reference=reference
        )
    assert await gained() == (1_404, 703, {"UNMATCHED_BANK_LINE": 1, "MATCH_SUGGESTED": 2})

    fee, lines = (await unmatched(world))[-703], await unmatched(world, "SUGGESTED")
    path, pair = "/v1/statement-lines/match", {"reason": "Seen", "expected_ids": ["bank/TU-102"]}
    wrong = await world.operator.send("POST", path, json=pair | {"line_ids": [fee["id"]]})
    assert refusal(wrong)[1] == "AMOUNTS_DIFFER"
    assert lines[702]["suggested_id"] == "bank/TU-102"
    await world.operator.post(path, line_ids=[lines[702]["id"]], **pair)
    await explain(world, fee["id"], "bank_fees")
    assert await gained() == (1_404, 0, {"MATCH_SUGGESTED": 1})

    # The line with the reference takes the top-up, so the suggested one is other money.
    await world.advance(days=1)
    await imported(world, statement(world.today, (704, "TU-104")))
    assert await gained() == (2_108, -704, {"UNMATCHED_BANK_LINE": 1})
    told = await world.operator.list("/v1/cases")
    async with world.database("reconciler") as db:
        told += await db.fetch("SELECT encode(events, 'escape') FROM log")
    assert "Quux" not in str(told)


async def test_two_identical_lines_stay_two_however_often_they_come(world):
    day, twin = world.today, (4_242, "Rent")
    both = statement(day, twin, twin)
    at_once = await asyncio.gather(imported(world, both), imported(world, both))
    assert sorted(pick(at_once, "new_lines")) == [0, 2]
    for content, new_lines in (
        (statement(day, twin, twin, (4_243, "Other")), 1),
        (statement(day, twin, twin, suffix="xml"), 0),
        (statement(day, twin), 0),
        (statement(day, twin, twin, (4_242, "Paid by ALPHA")), 1),
        (statement(day, twin, (4_242, "BRAVO"), twin, (4_242, "ALPHA"), suffix="xml"), 1),
        # The bank's next page for that day, with another reference of its own.
        (statement(day, (4_244, "Rent"), suffix="xml", first_number=50), 1),
        (statement(day, (4_244, "Rent"), suffix="xml", first_number=51), 1),
    ):
        assert (await imported(world, content))["new_lines"] == new_lines
    lines = await world.operator.list("/v1/statement-lines", state="UNMATCHED")
    texts = [line["text"] for line in lines if line["amount_cents"] == 4_242]
    assert texts == ["Rent", "Rent", "Paid by ALPHA", "BRAVO"]


async def test_a_file_is_imported_whole_or_not_at_all(world, merchant):
    # Over a megabyte, so it goes in parts.
    long = statement(world.today, *[(9_001, "x" * 100)] * 3_500, suffix="xml")
    good = statement(world.today, (9_002, "Rent"), suffix="xml")
    off = good.replace(">90.02<", ">90.03<", 1)
    header = f"0{'':17}01NAB{'':7}{'WATER':26}123456{'PAY':12}030227".ljust(120)
    aba = f"{header}\n{'7999-999':20}{'0' * 30}{'':24}{'0' * 6}{'':40}\n"
    before = await world.operator.list("/v1/statement-lines")
    for content, options, code, words in (
        (long[:-200], {}, "UNREADABLE_FILE", "line 3507"),
        ("", {}, "UNREADABLE_FILE", "empty"),
        (off, {}, "CONTROL_TOTALS_DIFFER", "90.03"),
        (good.replace("AUD", "NZD"), {}, "WRONG_CURRENCY", "NZD"),
        (good.replace("999999000", "888888000"), {"account": ""}, "UNKNOWN_ACCOUNT", "main"),
        (statement(world.today, (9_002, "Rent")), {"account": "mian"}, "UNKNOWN_ACCOUNT", "main"),
        (aba, {}, "NOT_A_STATEMENT", "no proof"),
    ):
        refused = await imported(world, content, **options)
        assert (refused["state"], refused["code"]) == ("REFUSED", code)
        assert words in refused["detail"]
    assert await world.operator.list("/v1/statement-lines") == before
    assert refusal(await merchant.send("POST", "/v1/statements", content=good))[0] == 403

    forced = await imported(world, off, override_reason="The bank confirms the lines")
    assert (forced["new_lines"], forced["control_totals_agree"]) == (1, False)
    assert forced["override_reason"] == "The bank confirms the lines"
    (entry,) = await world.operator.list("/v1/audit-log", about_id=forced["id"])
    assert entry["person"] == forced["uploaded_by"] != ""
