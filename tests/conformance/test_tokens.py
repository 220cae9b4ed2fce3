"""How a $100 bill ends with each of the sandbox's tokens."""

from typing import NamedTuple

import pytest
from world import pick

from conformance.stories import END, story
from sparelane.provider.adapter import Reporting
from sparelane_sandbox.behaviours import TOKENS

pytestmark = pytest.mark.needs(role=Reporting)

FEES = {"card": 170, "becs": 100, "payto": 100}

# An attempt's state, execution and outcome.
SETTLED = ("SUCCEEDED", "ACCEPTED", "SETTLED")
RETURNED = ("SUCCEEDED", "ACCEPTED", "RETURNED")
CHARGED_BACK = ("SUCCEEDED", "ACCEPTED", "REVERSED")
DECLINED = ("DECLINED", "REJECTED", None)
DISHONOURED = ("DECLINED", "ACCEPTED", "FAILED")
UNCERTAIN = ("UNKNOWN", "UNCERTAIN", None)


class Ending(NamedTuple):
    bill: str
    attempts: list
    # In the provider's books.
    charges: list
    collections: list
    cases: set
    payouts: list
    balance: dict

    def whenever_declined(self):
        """The same, whether a declined charge had been accepted first or not."""
        return self._replace(
            attempts=[DECLINED if each == DISHONOURED else each for each in self.attempts],
            collections=[each for each in self.collections if each != "FAILED"],
        )


def endings(rail):
    """By the mandate's tokens. A backup that works shows whether anything more was tried."""
    net = 10_000 - FEES[rail]
    paid = [("succeeded", net)]
    refused, refused_collections = (DISHONOURED, ["FAILED"]) if rail == "becs" else (DECLINED, [])

    def collected(declines=0):
        attempts = [*[refused] * declines, SETTLED]
        charges = [*["declined"] * declines, "succeeded"]
        collections = [*refused_collections * declines, "ELIGIBLE"]
        return Ending("COLLECTED", attempts, charges, collections, set(), paid, {})

    def failed(declines=1):
        collections = refused_collections * declines
        return Ending(
            "FAILED", [refused] * declines, ["declined"] * declines, collections, set(), [], {}
        )

    def uncertain(charge, *cases):
        return Ending("COLLECTING", [UNCERTAIN], [charge], [], {"UNKNOWN_OUTCOME", *cases}, [], {})

    def returned():
        cases, debt = {"PAYMENT_RETURNED"}, {"available": -10_000}
        return Ending("EXCEPTION", [RETURNED], ["reversed"], ["REVERSED"], cases, paid, debt)

    def disputed(cents, charge="reversed"):
        # A debit's is lost at once.
        cases, debt = set() if rail == "becs" else {"DISPUTE"}, {"available": -cents - 1_500}
        return Ending("EXCEPTION", [CHARGED_BACK], [charge], ["DISPUTED"], cases, paid, debt)

    usual = {
        "ok ok": collected(),
        "hard_decline": failed(),
        "hard_decline ok": collected(declines=1),
        "invalid_token": failed(),
        # A card's window closes before its retries are spent.
        "insufficient_funds": failed({"card": 4, "payto": 3, "becs": 2}[rail]),
        "insufficient_funds ok": collected(declines=1),
        "insufficient_funds_once": collected(declines=1),
        "authentication_required ok": failed(),
        "timeout_then_success ok": collected(),
        "timeout_no_webhook ok": collected(),
        "timeout_not_received ok": collected(),
        "unknown_forever ok": uncertain("pending"),
        "webhook_first ok": collected(),
        "shuffled_webhooks ok": collected(),
        "stale_failure ok": collected(),
        "late_success": collected(),
        "wrong_amount ok": uncertain("succeeded", "MISMATCH"),
        "late_return ok": returned(),
        "late_stop ok": returned(),
        "dispute ok": disputed(10_000),
        "dispute_part ok": disputed(5_000, "succeeded"),
        "dispute_more ok": disputed(11_000),
        "late_fee ok": collected()._replace(balance={"available": -250}),
    }
    with_a_result_at_once = {
        "reused_reference ok": uncertain("succeeded", "REUSED_REFERENCE"),
        # The second $100 goes back to the payer. The merchant is paid once, and bears both fees.
        "late_success ok": collected()._replace(
            attempts=[SETTLED] * 2,
            charges=["succeeded"] * 2,
            collections=["ELIGIBLE"] * 2,
            balance={"available": -FEES[rail]},
        ),
    }
    coded = {
        "card": {"visa_43": failed(), "visa_51": failed(4), "mastercard_03": failed()},
        "becs": {"becs_2": failed(), "becs_6": failed(2)},
    }
    return usual | coded.get(rail, {}) | ({} if rail == "becs" else with_a_result_at_once)


ENDINGS = {(rail, tokens): end for rail in FEES for tokens, end in endings(rail).items()}
# The payer's last notice, and the merchant's last news of the bill.
TOLD = {
    "ok ok": ("RECEIPT", "bill.collected"),
    "insufficient_funds": ("COLLECTION_FAILED", "bill.failed"),
    "authentication_required ok": ("ACTION_NEEDED", "bill.failed"),
    "late_return ok": ("PAYMENT_REVERSED", "bill.reversed"),
}


@pytest.mark.parametrize(("rail", "tokens"), ENDINGS)
@story
async def test_a_token_ends_as_designed(world, merchant, rail, tokens):
    bill = await merchant.bill(*tokens.split(), rail=rail)
    yield END

    attempts = await merchant.attempts(bill)
    cases = await world.operator.list("/v1/cases", bill_id=bill["id"], state="OPEN")

    differences = world.entry.endings.get(tokens.split()[0], {})
    expected = ENDINGS[rail, tokens]._replace(**differences)
    ending = Ending(
        bill=await merchant.state(bill),
        attempts=pick(attempts, "state", "execution", "outcome"),
        charges=[status for status, _ in await world.charges(bill)],
        collections=pick(await merchant.collections(bill), "state"),
        cases=set(pick(cases, "kind")),
        payouts=await merchant.paid_out(),
        balance=await merchant.balance(),
    )
    if world.entry.accepts_first:
        expected, ending = expected.whenever_declined(), ending.whenever_declined()
    assert ending == expected, f"{ending}\nis not\n{expected}"
    assert set(pick(attempts, "rail", "authorization")) == {(rail, "AUTHORIZED")}
    if tokens in TOLD:
        last_notice, last_event = TOLD[tokens]
        assert pick(await merchant.of(bill, "notices"), "kind")[-1] == last_notice
        assert pick(await merchant.timeline(bill), "type").count(last_event) == 1


def test_every_token_has_an_ending():
    assert {tokens.split()[0] for _, tokens in ENDINGS} >= set(TOKENS)


@story
async def test_money_that_matches_nothing_goes_to_suspense_with_a_case(world, merchant):
    await merchant.pay_now("wrong_amount")
    yield END

    operator = world.operator
    misreported = [
        charge["amount_cents"] - charge["fee_cents"]
        for charge in await world.books("charges")
        if charge["token"].startswith(("wrong_amount", "reused_reference"))
    ]

    cases = await operator.list("/v1/cases", kind="UNMATCHED_MONEY", state="OPEN")
    accounts = (await operator.get("/v1/trial-balance"))["accounts"]
    assert sorted(pick(cases, "amount_cents")) == sorted(misreported)
    assert ("suspense", -sum(misreported)) in pick(accounts, "name", "balance_cents")


@story
async def test_the_books_hold_what_the_provider_holds(world, merchant):
    await merchant.pay_now("ok")
    yield END

    at_provider = await world.http.get(f"{world.stack.ready.sandbox}/books/balance")

    trial = await world.operator.get("/v1/trial-balance")
    accounts = dict(pick(trial["accounts"], "name", "balance_cents"))
    assert accounts["provider_balance"] == at_provider.json()["balance_cents"]
    assert sum(accounts.values()) == 0
