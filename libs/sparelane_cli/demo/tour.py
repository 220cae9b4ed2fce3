"""What `demo --keep` adds for a person to look at: bills to pay, open cases, and the ways in."""

from datetime import timedelta
from typing import Final

from sparelane_cli.demo.script import Script
from sparelane_cli.rehearsal import Payer, Rehearsal
from sparelane_cli.rest import Api
from sparelane_cli.sign_in import sign_in_link

_NEXT_BILLS: Final = 40
_TROUBLES: Final = ("ok", "unknown_forever", "unknown_forever", "wrong_amount")


async def prepare_tour(rehearsal: Rehearsal, merchant: Api, script: Script) -> str:
    """Says where to go. A payer needs an email address for the code that a payment takes."""
    payers = script.payers[:_NEXT_BILLS]
    addresses = [
        {"reference": payer.reference, "email": f"payer-{number}@example.com"}
        for number, payer in enumerate(payers, 1)
    ]
    await merchant.batch("/v1/customers/batch-update", "customers", addresses)
    next_bills = [
        bill
        | {
            "external_id": f"INV-{len(script.bills) + number}",
            "due_date": rehearsal.today + timedelta(days=8 + number % 4),
        }
        for number, bill in enumerate(script.bills[:_NEXT_BILLS], 1)
    ]
    await merchant.create_all("bills", next_bills)
    await _make_trouble(rehearsal)
    (latest,) = (await merchant.get("/v1/bills", newest_first="true", limit=1))["data"]
    return (
        "In a browser:\n"
        f"  Console       {await sign_in_link(rehearsal.operator)}\n"
        f"  Dashboard     {await sign_in_link(merchant)}\n"
        f"  Payer's page  {latest['payer_url']}\n"
        "The console leads to the other two, under Merchants. A sign-in link works once, within\n"
        f"15 minutes. For another: sparelane sign-in --data {rehearsal.stack.data}"
    )


async def _make_trouble(rehearsal: Rehearsal) -> None:
    """The month ends with nothing open, which would leave the console with nothing to show."""
    payers = [
        Payer(f"T-{n}", 12_500 * n, [("card", f"{token}:trouble-{n}")])
        for n, token in enumerate(_TROUBLES, 1)
    ]
    due = rehearsal.today + timedelta(days=10)
    merchant = await rehearsal.add_billed_merchant("Unlucky merchant", payers, due)
    for bill in (await merchant.get("/v1/bills"))["data"]:
        shown = {name: bill[name] for name in ("version", "amount_cents")}
        await merchant.post(f"/v1/bills/{bill['id']}/pay", shown)
    # Time for the first look-ups.
    await rehearsal.advance_to(rehearsal.now + timedelta(minutes=30))
