"""How a seed begins: its merchants, their terms, their customers' mandates and their bills."""

from datetime import date, datetime, timedelta
from random import Random
from typing import Final, NamedTuple

from sparelane.attempts.v1 import mandates_pb2 as mandates
from sparelane.bills.v1 import bills_pb2 as bills
from sparelane.bills.v1 import customers_pb2 as customers
from sparelane.calendar import DAY, SYDNEY
from sparelane.gateway.v1 import gateway_pb2 as gateway
from sparelane_cli.simulate.people import Merchant, People

AMOUNT_CENTS_MAX: Final = 40_000

_TOKENS: Final = (
    "hard_decline",
    "insufficient_funds",
    "insufficient_funds_once",
    "authentication_required",
    "timeout_then_success",
    "timeout_no_webhook",
    "timeout_not_received",
    "unknown_forever",
    "webhook_first",
    "shuffled_webhooks",
    "stale_failure",
    "late_success",
    "wrong_amount",
    "reused_reference",
    "late_return",
    "late_stop",
    "dispute",
    "dispute_part",
    "dispute_more",
    "late_fee",
)
# With how often each is drawn, and its bills. Stripe's wire takes several requests for each charge.
_PROVIDERS: Final = {"sandbox": (8, 70, 180), "stripe": (1, 8, 20), "gocardless": (1, 15, 40)}
_ZONES: Final = ("Australia/Sydney", "Australia/Sydney", "Australia/Perth")


class Plot(NamedTuple):
    provider: str
    bills: int
    merchants: int
    rails: list[str]
    # The tokens that trouble this seed, and the share of methods that have one.
    tokens: list[str]
    troubled: float
    zone: str
    due_dates: list[date]


def draw_plot(random: Random, now: datetime) -> Plot:
    (provider,) = random.choices(list(_PROVIDERS), [often for often, *_ in _PROVIDERS.values()])
    # Bills that fall due together share their transactions.
    first = now.astimezone(SYDNEY).date() + random.randint(3, 4) * DAY
    return Plot(
        provider=provider,
        bills=random.randint(*_PROVIDERS[provider][1:]),
        merchants=random.choice((1, 1, 2, 3)),
        rails=random.choice((["card"], ["becs"], ["card", "becs"], ["card", "becs", "payto"])),
        tokens=random.sample(_TOKENS, random.randint(2, 8)),
        troubled=random.choice((0.15, 0.4)),
        zone=random.choice(_ZONES),
        due_dates=[first, first + random.choice((0, 0, 1, 2)) * DAY],
    )


async def open_merchant(
    people: People, plot: Plot, random: Random, name: str, *, now: datetime
) -> Merchant:
    made = await people.ask(gateway.CreateMerchantRequest(name=name, time_zone=plot.zone))
    merchant = Merchant(made.id, made.api_key)
    if random.random() < 0.5:
        await people.ask(gateway.UpdateTermsRequest(merchant_id=merchant.id, terms=_terms(random)))

    count = plot.bills // plot.merchants
    # Some customers have several bills, which share a mandate's ceilings and a card's retries.
    references = [f"{name}-customer-{n}" for n in range(count * 2 // 3 + 1)]
    await people.ask_all(
        customers.BatchCreateCustomersRequest,
        [customers.CreateCustomerRequest(reference=each, name=each) for each in references],
        merchant.key,
    )
    await people.ask_all(
        mandates.BatchCreateMandatesRequest,
        [new_mandate(plot, random, each, now=now) for each in references],
        merchant.key,
    )
    drafts = [
        bills.CreateBillRequest(
            external_id=f"{name}-bill-{n}",
            customer_reference=references[n % len(references)],
            amount_cents=random.randint(100, AMOUNT_CENTS_MAX),
            due_date=random.choice(plot.due_dates).isoformat(),
        )
        for n in range(count)
    ]
    await submit_bills(people, merchant, drafts)
    return merchant


async def submit_bills(
    people: People, merchant: Merchant, drafts: list[bills.CreateBillRequest]
) -> None:
    billed = people.billed_cents
    for each in drafts:
        billed[each.external_id] = max(billed.get(each.external_id, 0), each.amount_cents)
    await people.ask_all(bills.BatchCreateBillsRequest, drafts, merchant.key)


def _terms(random: Random) -> gateway.Terms:
    price = gateway.Price(fixed_cents=random.choice((0, 30)), basis_points=random.choice((0, 175)))
    return gateway.Terms(
        card=price,
        becs=price,
        payto=price,
        absorbs_provider_fees=random.random() < 0.3,
        hold_days=random.choice((0, 0, 1)),
        reserve_basis_points=random.choice((0, 1000)),
        reserve_days=2,
    )


def new_methods(plot: Plot, random: Random) -> list[mandates.CreateMandateRequest.Method]:
    def token() -> str:
        name = random.choice(plot.tokens) if random.random() < plot.troubled else "ok"
        return f"{name}:{random.randrange(10**6)}"

    return [
        mandates.CreateMandateRequest.Method(rail=random.choice(plot.rails), token=token())
        for _ in range(random.choice((1, 2)))
    ]


def consent(now: datetime) -> mandates.Consent:
    return mandates.Consent(accepted_at=now, evidence="A signed form")


def new_mandate(
    plot: Plot, random: Random, reference: str, *, now: datetime
) -> mandates.CreateMandateRequest:
    def rarely(cents: int) -> int | None:
        return cents if random.random() < 0.08 else None

    return mandates.CreateMandateRequest(
        customer_reference=reference,
        max_amount_cents=rarely(AMOUNT_CENTS_MAX // 2) or 2 * AMOUNT_CENTS_MAX,
        max_monthly_cents=rarely(AMOUNT_CENTS_MAX),
        methods=new_methods(plot, random),
        consent=consent(now),
        expires_at=now + timedelta(days=random.randint(1, 4)) if random.random() < 0.02 else None,
    )
