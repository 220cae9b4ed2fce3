"""What each page of one merchant's dashboard has around it."""

from collections.abc import Callable, Iterable
from datetime import date
from typing import Any, Final
from zoneinfo import ZoneInfo

from starlette.responses import Response

from sparelane.bills.v1.customers_pb2 import GetCustomersRequest, GetCustomersResponse
from sparelane.core.v1.core_pb2 import MERCHANT, OPERATOR
from sparelane.gateway.v1.gateway_pb2 import GetSettingsRequest, MerchantSettings
from sparelane_gateway.web.dashboard import story
from sparelane_gateway.web.section import Section
from sparelane_gateway.web.visit import Visit

# Each page's label, its path, and the scope that it needs.
_NAV: Final = (
    (
        ("Overview", "", "READ"),
        ("Bills", "/bills", "READ"),
        ("Customers", "/customers", "READ"),
        ("Mandates", "/mandates", "READ"),
        ("Payouts", "/payouts", "READ"),
        ("Refunds", "/refunds", "READ"),
        ("Disputes", "/disputes", "READ"),
        ("Cases", "/cases", "READ"),
    ),
    (
        ("Keys and people", "/keys", "ADMIN"),
        ("Webhooks", "/webhooks", "READ"),
        ("Settings", "/settings", "READ"),
    ),
)
_OPERATORS_NAV: Final = [("Console", "/console"), ("Merchants", "/dashboard")]


async def _enter(visit: Visit) -> None:
    # Another merchant's id is not found, as in the API.
    asked = GetSettingsRequest(merchant_id=visit.path["merchant_id"])
    merchant = await visit.call(asked, MerchantSettings)
    visit.merchant_id, visit.zone = merchant.id, ZoneInfo(merchant.time_zone)
    nav = [[(label, at(visit, p)) for label, p, scope in g if visit.may(scope)] for g in _NAV]
    visit.values |= {
        "layout": "app.html",
        "home": (merchant.name, at(visit)),
        "nav": [*nav, _OPERATORS_NAV] if visit.is_operator else nav,
        "search_path": at(visit, "/search"),
        "base": at(visit),
        "merchant": merchant,
        "why": story.why,
        "bill_states": story.BILL_STATES,
        "dispute_states": story.DISPUTE_STATES,
    }


pages: Final = Section("/dashboard/{merchant_id}", roles=[MERCHANT, OPERATOR], enter=_enter)
pages.refuse_the_rest()


def at(visit: Visit, path: str = "") -> str:
    return f"/dashboard/{visit.merchant_id}{path}"


def then_to(visit: Visit, kind: str, flash: str) -> Callable[[Any], Response]:
    """After a form: the page of the object that it made, among the `bills` or the like."""
    return lambda made: visit.redirect(at(visit, f"/{kind}/{made.id}"), flash)


async def today(visit: Visit) -> date:
    return (await visit.site.service.database.now()).astimezone(visit.zone).date()


async def customer_names(visit: Visit, rows: Iterable[Any]) -> dict[str, str]:
    """By `customer_id`. Without them, a page shows customers' references."""
    ids = {row.customer_id for row in rows}
    found = await visit.part(GetCustomersRequest(ids=ids), GetCustomersResponse) if ids else None
    return {each.id: each.name for each in found.data} if found else {}
