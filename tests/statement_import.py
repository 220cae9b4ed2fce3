"""Importing statements into a running stack."""

from collections import Counter

from sparelane.statements.writing import LAYOUTS, BankEntry, Statement


def statement(day, *rows, suffix="csv", first_number=1):
    """Of one day's rows, each its cents and its text."""
    entries = [
        BankEntry(number=number, day=day, amount_cents=cents, text=text)
        for number, (cents, text) in enumerate(rows, first_number)
    ]
    closing = sum(cents for cents, _ in rows)
    return "".join(LAYOUTS[suffix][1](Statement(day, day, 0, closing, entries)))


async def imported(world, content, account="main", **options):
    options["account"] = account
    sent = await world.operator.send("POST", "/v1/statements", content=content, params=options)
    assert sent.is_success, sent.text
    await world.advance()
    return await world.operator.get(f"/v1/statements/{sent.json()['id']}")


async def bank_balances(world):
    accounts = (await world.operator.get("/v1/trial-balance"))["accounts"]
    cents = {each["name"]: each["balance_cents"] for each in accounts}
    return Counter({name: cents[name] for name in ("bank", "suspense") if cents.get(name)})


async def open_kinds(world):
    return Counter(case["kind"] for case in await world.operator.list("/v1/cases", state="OPEN"))
