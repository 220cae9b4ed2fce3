"""Payouts, down to each bill, and the account that they go to."""

import asyncio
from typing import Any, Final

from starlette.responses import Response

from sparelane.ledger.v1 import ledger_pb2
from sparelane.money import dollars
from sparelane.payouts.v1 import accounts_pb2
from sparelane.payouts.v1 import payouts_pb2 as pb
from sparelane.refusal import not_found
from sparelane_gateway.web.dashboard.frame import at, pages, then_to
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.visit import Visit

# By verb: the request, and what it does.
_MOVES: Final[dict[str, tuple[Any, str]]] = {
    "approve": (
        pb.ApprovePayoutRequest,
        "It is sent at once. Whoever asked for it cannot approve.",
    ),
    "cancel": (pb.CancelPayoutRequest, "Its money is available again, for a later payout."),
}
_ACCOUNT_MOVES: Final[dict[str, tuple[Any, str]]] = {
    "approve": (
        accounts_pb2.ApprovePayoutAccountRequest,
        "Check it with the person who asked, by a way that you trust. Its cooling-off then begins.",
    ),
    "cancel": (accounts_pb2.CancelPayoutAccountRequest, "Nothing will be paid into it."),
    "resume": (accounts_pb2.ResumePayoutAccountRequest, "Payouts go to this account again."),
}


@pages.get("/payouts")
async def payouts(visit: Visit) -> Response:
    listed, balance, accounts = await asyncio.gather(
        visit.page(pb.ListPayoutsRequest(newest_first=True), pb.ListPayoutsResponse),
        visit.part(ledger_pb2.GetBalanceRequest(), ledger_pb2.Balance),
        _accounts(visit),
    )
    return visit.render(
        "dashboard/payouts.html", payouts=listed, balance=balance, accounts=accounts
    )


@pages.get("/payouts/{id}")
async def payout(visit: Visit) -> Response:
    shown = await _payout(visit)
    parts = ledger_pb2.ListAllocationsResponse()
    if shown.amount_cents:
        asked = ledger_pb2.ListAllocationsRequest(payout_id=shown.id)
        parts = await visit.page(asked, ledger_pb2.ListAllocationsResponse)
    return visit.render("dashboard/payout.html", payout=shown, parts=parts)


@pages.get("/payouts/{payout_id}/remittance.csv")
async def remittance(visit: Visit) -> Response:
    name = f"remittance-{visit.path['payout_id']}.csv"
    return await visit.download(ledger_pb2.GetRemittanceRequest, name)


@pages.form("/payouts/new")
async def pay_out(visit: Visit) -> Form:
    balance = await visit.call(ledger_pb2.GetBalanceRequest(), ledger_pb2.Balance)
    return Form(
        title="Pay out now",
        intro="All that is available goes, whatever the schedule and the minimum.",
        facts={"Available": dollars(balance.available_cents)},
        request=pb.CreatePayoutRequest(),
        submit="Pay out",
        back=at(visit, "/payouts"),
        done=then_to(visit, "payouts", "The payout has been asked for."),
    )


@pages.form("/payouts/{id}/{verb}")
async def move_payout(visit: Visit) -> Form:
    shown = await _payout(visit)
    verb, request, consequence = visit.verb(_MOVES)
    return Form(
        title=f"{verb} this payout",
        intro=consequence,
        facts={"Amount": dollars(shown.amount_cents), "Asked for by": shown.requested_by},
        request=request(id=shown.id),
        submit=f"{verb} payout",
        back=at(visit, f"/payouts/{shown.id}"),
        done="Your decision has been recorded.",
    )


@pages.form("/payouts/accounts/new")
async def new_account(visit: Visit) -> Form:
    return Form(
        title="Change the payout account",
        intro="A second person must approve it, and it is used only after a cooling-off.",
        request=accounts_pb2.CreatePayoutAccountRequest(),
        fields=[
            Field("bank_account.name", "Account name"),
            Field("bank_account.bsb", "BSB", "number"),
            Field("bank_account.number", "Account number", "number"),
        ],
        submit="Propose account",
        back=at(visit, "/payouts"),
        done="The account waits for a second person's approval.",
    )


@pages.form("/payouts/accounts/{id}/{verb}")
async def move_account(visit: Visit) -> Form:
    verb, request, consequence = visit.verb(_ACCOUNT_MOVES)
    if not (shown := (await _accounts(visit)).get(visit.path["id"])):
        raise not_found("account", visit.path["id"])
    return Form(
        title=f"{verb} this account",
        intro=consequence,
        facts={"Account": shown.masked, "Asked for by": shown.requested_by},
        request=request(id=shown.id),
        submit=f"{verb} account",
        back=at(visit, "/payouts"),
        done="Your decision has been recorded.",
    )


async def _payout(visit: Visit) -> pb.Payout:
    return await visit.call(pb.GetPayoutRequest(id=visit.path["id"]), pb.Payout)


async def _accounts(visit: Visit) -> dict[str, accounts_pb2.PayoutAccount]:
    """By id, without those that have been replaced or cancelled."""
    asked = accounts_pb2.ListPayoutAccountsRequest(limit=1000)
    listed = await visit.call(asked, accounts_pb2.ListPayoutAccountsResponse)
    return {a.id: a for a in listed.data if a.state not in (a.REPLACED, a.CANCELLED)}
