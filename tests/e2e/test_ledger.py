"""Manual postings, funding and the reports, as their users call them."""

import csv
import io
from collections import Counter
from decimal import Decimal

import asyncpg
import pytest
from world import START, Caller, pick, refusal

FORMULA = '=HYPERLINK("x"), café'


def posting(name, *legs, reason="Goodwill"):
    fields = ("merchant_id", "account", "amount_cents")
    return {"id": name, "reason": reason, "legs": [dict(zip(fields, x, strict=True)) for x in legs]}


def move(name, debit, credit, cents, **more):
    return posting(name, (*debit, cents), (*credit, -cents), **more)


async def codes(world, *postings):
    results = (await world.operator.post("/v1/postings/batch", postings=postings))["results"]
    return [each["error"]["code"] if "error" in each else "" for each in results]


async def sheet(caller, path, **query):
    response = await caller.send("GET", f"{path}.csv", params=query)
    assert response.headers["content-type"] == "text/csv; charset=utf-8", response.text
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


async def pages(caller, path, **query):
    found = [await caller.get(path, **query)]
    while cursor := found[-1]["next_cursor"]:
        found.append(await caller.get(path, cursor=cursor))
    return found


async def rows(caller, path, **query):
    return [row for page in await pages(caller, path, **query) for row in page["data"]]


@pytest.fixture(scope="module")
async def paid(module_world):
    """Two bills of $100, each with a fee of $1 and a tenth in reserve, and a gift: paid out."""
    world, merchant = module_world, await module_world.merchant(time_zone="Australia/Perth")
    terms = {"card": {"fixed_cents": 100}, "reserve_basis_points": 1000}
    await world.operator.post(f"/v1/merchants/{merchant.id}/terms", terms=terms)
    merchant.first = await merchant.bill("ok", due_date=world.day(3), external_id=FORMULA)
    await merchant.bill("ok", due_date=world.day(3), external_id="INV-2")
    await world.advance(days=2)
    gift = move("@gift", ("", "fee_revenue"), (merchant.id, "merchant_available"), 500, reason="=1")
    await world.operator.post("/v1/postings", **gift)
    # The gift waits for the bills.
    await merchant.post("/v1/settings", payouts={"minimum_cents": 1000})
    await world.advance(days=6)
    (merchant.payout,) = await merchant.list("/v1/payouts", state="COMPLETED")
    return merchant


async def test_a_remittance_gives_each_bill_and_sums_to_the_payout(paid):
    path = f"/v1/payouts/{paid.payout['id']}/remittance"
    found, lines = await pages(paid, path, limit=2), await sheet(paid, path)

    reference, cents = paid.payout["provider_reference"], paid.payout["amount_cents"]
    assert cents == 2 * (9720 - 972) + 500
    assert set(pick(found, "bank_reference", "amount_cents")) == {(reference, cents)}
    assert sum(line["net_cents"] for page in found for line in page["data"]) == cents
    assert set(pick(lines, "bank_reference")) == {reference}
    assert sorted(pick(lines, "kind", "external_id", "gross", "fee", "gst_in_fee", "net")) == [
        ("adjustment", "'@gift", "5.00", "0.00", "0.00", "5.00"),
        ("collection", f"'{FORMULA}", "100.00", "2.80", "0.10", "97.20"),
        ("collection", "INV-2", "100.00", "2.80", "0.10", "97.20"),
        ("reserve", f"'{FORMULA}", "-9.72", "0.00", "0.00", "-9.72"),
        ("reserve", "INV-2", "-9.72", "0.00", "0.00", "-9.72"),
        ("total", "", "185.56", "5.60", "0.20", "179.96"),
    ]


async def test_a_statement_runs_from_opening_to_closing_and_periods_join(world, paid):
    path = "/v1/merchant-statement"
    early = {"from_date": "2027-01-01", "to_date": "2027-02-02"}
    late = {"from_date": "2027-02-03", "to_date": "2027-12-31"}
    (before,), after = await pages(paid, path, **early), await pages(paid, path, limit=2, **late)
    lines = [line for page in after for line in page["data"]]
    opening, closing = after[-1]["opening"], after[0]["closing"]

    assert (before["opening"]["total_cents"], before["closing"]) == (0, opening)
    assert (opening["total_cents"], closing["total_cents"]) == (20_000, 2 * 972)
    assert await paid.balance() == {"reserve": closing["reserve_cents"]}
    for part in opening:
        assert sum(line["change"][part] for line in lines) == closing[part] - opening[part]
    assert lines == (await paid.get(path, **late))["data"]
    assert lines[-1]["balance_cents"] == closing["total_cents"]

    first, *middle, last = await sheet(paid, path, **late)
    assert pick([first, last], "kind", "balance") == [
        ("opening_balance", "200.00"),
        ("closing_balance", "19.44"),
    ]
    assert sum(map(Decimal, pick(middle, "amount"))) == Decimal("19.44") - 200
    assert f"'{FORMULA}" in pick(middle, "external_id")


async def test_a_statements_days_are_the_merchants_and_its_pages_stand_still(world):
    merchant, path = await world.merchant(time_zone="Australia/Perth"), "/v1/merchant-statement"
    today, tomorrow, pay = world.day(0), world.day(1), world.operator.post
    await merchant.post("/v1/settings", payouts={"minimum_cents": 1000})
    for number, time in enumerate([f"{today}T23:59:59+08:00", f"{tomorrow}T00:00:00+08:00"], 1):
        await world.advance(time)
        await pay("/v1/top-ups", merchant_id=merchant.id, amount_cents=number, bank_reference=time)

    page = await merchant.get(path, from_date=today, to_date=tomorrow, limit=1)
    await pay("/v1/top-ups", merchant_id=merchant.id, amount_cents=4, bank_reference="between")
    rest = await merchant.get(path, cursor=page["next_cursor"], limit=9)

    assert pick(page["data"] + rest["data"], "date", "balance_cents") == [(today, 1), (tomorrow, 3)]
    assert rest["closing"] == page["closing"]
    assert (await merchant.get(path, from_date=today, to_date=today))["closing"]["total_cents"] == 1


async def test_a_merchant_reads_only_its_own_files(paid, merchant):
    async def status(path, **query):
        return refusal(await merchant.send("GET", f"/v1/{path}.csv", params=query))[0]

    period = {"from_date": "2027-02-01", "to_date": "2027-02-02"}
    assert await status(f"payouts/{paid.payout['id']}/remittance") == 404
    assert await status("merchant-statement", merchant_id=paid.id, **period) == 404
    for path in "trial-balance", "accounts/bank/entries", "journal":
        assert await status(path) == 403


async def test_entries_and_balances_are_read_as_of_any_time(world, paid):
    operator, path = world.operator, "/v1/accounts/fee_revenue/entries"
    gift, *fees = await rows(operator, path, limit=1)
    then = {"as_of": gift["posted_at"]}

    said = ("merchant_id", "kind", "subject_id", "reason", "posted_by", "balance_cents")
    assert pick([gift], *said) == [("", "adjustment", "@gift", "=1", "root", 500)]
    assert pick(fees, "kind", "balance_cents") == [("collection.eligible", c) for c in (-100, -200)]
    assert await rows(operator, path, **then) == [gift]
    assert await rows(operator, path, since=fees[0]["posted_at"]) == fees
    assert await rows(operator, path, merchant_id=paid.id) == fees
    assert pick(await sheet(operator, path), "reason", "debit", "credit", "balance") == [
        ("'=1", "5.00", "0.00", "5.00"),
        ("", "0.00", "1.00", "-1.00"),
        ("", "0.00", "1.00", "-2.00"),
    ]

    accounts = await rows(operator, "/v1/accounts", limit=2, **then)
    assert [row for row in pick(accounts, "account", "balance_cents") if row[1]] == [
        ("fee_revenue", 500),
        ("merchant_available", -500),
        ("merchant_pending", -20_000),
        ("provider_receivable", 20_000),
    ]
    trial = await sheet(operator, "/v1/trial-balance", **then)
    assert pick(trial, "account", "debit", "credit")[-1] == ("total", "205.00", "205.00")
    before = await operator.get("/v1/trial-balance", as_of=START.isoformat())
    assert set(pick(before["accounts"], "balance_cents")) == {0}


async def test_the_journal_balances_by_day_in_xeros_layout(world, paid):
    operator, period = world.operator, {"from_date": "2027-01-25", "to_date": "2027-02-08"}
    await operator.post("/v1/journal/accounts", account="fee_revenue", code="4-100")
    raw = await operator.send("GET", "/v1/journal.csv", params=period)
    lines, days, accounts = await sheet(operator, "/v1/journal", **period), Counter(), Counter()
    for line in lines:
        days[line["*Narration"], line["*Date"]] += Decimal(line["*Amount"])
        accounts[line["Description"]] += Decimal(line["*Amount"]) * 100

    assert raw.content.startswith(b"*Narration,*Date,Description,*AccountCode,*TaxRate,*Amount,")
    assert set(days.values()) == {0}
    assert ("Sparelane 2027-02-02", "02/02/2027") in days
    trial = await operator.get("/v1/trial-balance", as_of="2027-02-08T23:59:59+11:00")
    assert accounts == Counter(dict(pick(trial["accounts"], "name", "balance_cents")))
    coded = set(pick(lines, "Description", "*AccountCode", "*TaxRate"))
    assert {
        ("fee_revenue", "4-100", "BAS Excluded"),
        ("gst_payable", "820", "BAS Excluded"),
    } < coded
    assert len(await rows(operator, "/v1/journal", limit=2, **period)) == len(lines)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("journal.csv?from_date=2027-02-01&to_date=2028-01-01", (409, "DAY_NOT_OVER")),
        ("journal?from_date=2027-02-02&to_date=2027-02-01", (422, "INVALID_FIELD")),
        ("journal?from_date=2027-02-01", (422, "INVALID_FIELD")),
        ("accounts/cash/entries.csv", (422, "UNKNOWN_ACCOUNT")),
        ("accounts/bank/entries.csv?limit=1", (422, "INVALID_FIELD")),
        # A request whose own cursor is "x".
        ("accounts?cursor=EgF4", (422, "INVALID_CURSOR")),
        ("trial-balance?as_of=1969-01-01T00:00:00Z", (422, "INVALID_FIELD")),
        ("payouts/po_1/remittance", (404, "PAYOUT_NOT_FOUND")),
        (
            "merchant-statement?merchant_id=mer_1&from_date=2027-02-01&to_date=2027-02-01",
            (404, "MERCHANT_NOT_FOUND"),
        ),
    ],
)
async def test_a_bad_report_request_is_refused(module_world, path, expected):
    assert refusal(await module_world.operator.send("GET", f"/v1/{path}")) == expected


async def test_an_id_books_once_across_merchants_and_names_who_posted(world, merchant):
    other, terms = await world.merchant(), {"name": "Books", "person": "Bookkeeper"}
    key = await world.operator.post("/v1/keys", **terms, role="FINANCE", operator=True)
    clerk = Caller(world, key["secret"])
    sides = (merchant.id, "provider_fees"), (other.id, "provider_fees")
    first = move("share-1", *sides, 700)

    receipt = await clerk.post("/v1/postings", **first)
    await world.advance(minutes=1)
    again = await world.operator.post("/v1/postings", **first | {"legs": first["legs"][::-1]})

    assert pick([receipt], "id", "posted_by", "repeated") == [
        ("manual/share-1", "Bookkeeper", False)
    ]
    assert again == receipt | {"repeated": True}
    changed = move("share-1", *sides, 701), first | {"reason": "Another"}
    twins = [move("share-2", *sides, cents) for cents in (1, 1, 2)]
    assert await codes(world, *changed, *twins) == [
        *["POSTING_EXISTS"] * 2,
        "",
        "",
        "POSTING_EXISTS",
    ]
    accounts = await rows(clerk, "/v1/accounts", account="provider_fees")
    assert pick(accounts, "merchant_id", "balance_cents") == [(merchant.id, 701), (other.id, -701)]


async def test_each_bad_posting_is_refused_by_itself(world, paid):
    fees, reserve = ("", "provider_fees"), (paid.id, "merchant_reserve")
    derived = "pending", "in_transit", "direct"
    derived = "provider_receivable", "owed_to_payer", *(f"merchant_{name}" for name in derived)
    cases = [
        *((move("x", fees, (paid.id, name), 1), "ACCOUNT_DERIVED") for name in derived),
        (posting("x", (*fees, 2), ("", "bank", -1)), "POSTING_UNBALANCED"),
        (posting("x", (*fees, 1)), "INVALID_FIELD"),
        (move("x", fees, fees, 1), "ACCOUNT_REPEATED"),
        (move("x", fees, ("", "cash"), 1), "UNKNOWN_ACCOUNT"),
        (move("x", fees, ("mer_1", "bank"), 1), "UNKNOWN_MERCHANT"),
        (move("x", fees, ("a\0b", "bank"), 1), "INVALID_FIELD"),
        (move("x", fees, ("", "merchant_available"), 1), "INVALID_FIELD"),
        (move("x", fees, (paid.id, "platform_funding"), 1), "INVALID_FIELD"),
        *((move("x", fees, ("", "bank"), c), "INVALID_FIELD") for c in (0, 10**10, 2**63 - 1)),
        (move("x", fees, ("", "bank"), 1, reason=""), "INVALID_FIELD"),
        (move("", fees, ("", "bank"), 1), "INVALID_FIELD"),
        (move("x", reserve, fees, 1), "RESERVE_IN_USE"),
        (move("hold", fees, reserve, 50), ""),
        (move("release-1", reserve, fees, 30), ""),
    ]

    assert await codes(world, *(each for each, _ in cases)) == [code for _, code in cases]
    releases = move("x", reserve, fees, 21), move("release-2", reserve, fees, 20)
    assert await codes(world, *releases) == ["RESERVE_IN_USE", ""]


async def test_a_shortfall_is_open_while_debts_exceed_the_funding(world, merchant):
    async def open_cases():
        await world.advance()
        cases = await world.operator.list("/v1/cases", state="OPEN")
        return {case["kind"]: (case["owner"], case["amount_cents"]) for case in cases}

    operator, available = world.operator, (merchant.id, "merchant_available")
    await operator.post("/v1/postings", **move("debt", available, ("", "provider_fees"), 10_000))
    await operator.post(
        "/v1/postings",
        **move("held", ("", "provider_fees"), (merchant.id, "merchant_reserve"), 1000),
    )
    debt = {"MERCHANT_DEBT": ("merchant", 10_000)}
    assert await open_cases() == debt | {"FUNDING_SHORTFALL": ("operator", 9000)}
    assert pick(await merchant.list("/v1/cases"), "kind") == ["MERCHANT_DEBT"]

    for reference in "nab-1", " NAB-1 ":
        await operator.post("/v1/platform-funding", amount_cents=8999, bank_reference=reference)
    assert await open_cases() == debt | {"FUNDING_SHORTFALL": ("operator", 1)}

    top_up = {"merchant_id": merchant.id, "amount_cents": 1}
    used = await operator.send("POST", "/v1/top-ups", json=top_up | {"bank_reference": "NAB-1"})
    assert refusal(used) == (409, "BANK_REFERENCE_USED")
    await operator.post("/v1/top-ups", **top_up, bank_reference="NAB-2")
    assert await open_cases() == {"MERCHANT_DEBT": ("merchant", 9999)}

    # The reserve stays the merchant's, so writing off the whole debt costs that much more.
    await operator.post("/v1/postings", **move("bad", (merchant.id, "write_off"), available, 9999))
    assert await open_cases() == {"FUNDING_SHORTFALL": ("operator", 1000)}


async def test_a_top_up_is_paid_out_under_its_reference(world, merchant):
    terms = {"merchant_id": merchant.id, "amount_cents": 250, "bank_reference": "NAB-3"}
    await world.operator.post("/v1/top-ups", **terms)
    payout = await merchant.post("/v1/payouts")
    await world.advance()

    allocations = await merchant.list(f"/v1/payouts/{payout['id']}/allocations")
    assert pick(allocations, "kind", "external_id", "net_cents") == [("top_up", "NAB-3", 250)]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("INSERT INTO entries VALUES (1, now(), 0, 5, 5, 'x')", "sum to zero"),
        (
            "INSERT INTO entries VALUES (1, now(), 0, 5, 5, 'x'), (2, now(), 0, -5, -5, 'y')",
            "sum to zero",
        ),
        (
            "INSERT INTO entries VALUES (1, now(), 0, 5, 5, 'x'), (2, 'epoch', 0, -5, -5, 'x')",
            "sum to zero",
        ),
        *(
            (statement.format(table), "only appended to")
            for table in ("entries", "postings")
            for statement in ("UPDATE {} SET posted_at = now()", "DELETE FROM {}", "TRUNCATE {}")
        ),
    ],
)
async def test_the_database_refuses_an_imbalance_and_any_change(module_world, statement, cause):
    async with module_world.database("ledger") as db:
        with pytest.raises(asyncpg.PostgresError, match=cause):
            await db.execute(statement)
