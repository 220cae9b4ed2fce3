"""What the console's pages share: the menu, the time, and where each kind of id leads."""

from datetime import datetime
from functools import partial
from typing import Final
from urllib.parse import quote

from google.protobuf.timestamp_pb2 import Timestamp

from sparelane.core.v1.core_pb2 import OPERATOR
from sparelane.messages import instant
from sparelane.words import count
from sparelane_gateway.problems import HttpRefusal
from sparelane_gateway.web.section import Section
from sparelane_gateway.web.visit import Visit

_MENU: Final = (
    (
        ("Exceptions", "/console"),
        ("Incidents", "/console/incidents"),
        ("Corrections", "/console/corrections"),
    ),
    (
        ("Statements", "/console/statements"),
        ("Unmatched lines", "/console/lines"),
        ("Period close", "/console/periods"),
        ("Trial balance", "/console/trial-balance"),
    ),
    (("Status", "/console/status"), ("Merchants", "/dashboard")),
)
_SANDBOX_MENU: Final = (
    ("Clock", "/console/clock"),
    ("Mailbox", "/console/mailbox"),
    ("Provider faults", "/console/faults"),
)
_PAGES_BY_KIND: Final = {
    **dict.fromkeys(("att", "po", "ref"), "payments"),
    "case": "cases",
    "inc": "incidents",
    "line": "lines",
    "stm": "statements",
}


def page_of(some_id: str) -> str:
    """Empty if the console has no page for it."""
    kind, _, rest = some_id.partition("_")
    if kind in _PAGES_BY_KIND and rest and "/" not in rest:
        return f"/console/{_PAGES_BY_KIND[kind]}/{quote(some_id)}"
    return ""


def _age(now: datetime, since: Timestamp) -> str:
    minutes = max(int((now - instant(since)).total_seconds()) // 60, 0)
    if minutes >= 2 * 24 * 60:
        return count(minutes // (24 * 60), "day")
    return count(minutes // 60, "hour") if minutes >= 60 else f"{minutes} min"


async def enter(visit: Visit) -> None:
    service = visit.site.service
    now = await service.database.now()
    visit.values |= {
        "layout": "app.html",
        "home": ("Sparelane", "/console"),
        "nav": (*_MENU, _SANDBOX_MENU) if service.settings.sandbox else _MENU,
        "search_path": "/console/search",
        "search_hint": "Find by any id or reference",
        "now": now,
        "age": partial(_age, now),
        "page_of": page_of,
    }


async def _enter_sandbox(visit: Visit) -> None:
    await enter(visit)
    if not visit.site.service.settings.sandbox:
        raise HttpRefusal(404, "NOT_FOUND", "Only a sandbox has this page.")


pages: Final = Section("/console", roles=[OPERATOR], enter=enter)
pages.refuse_the_rest()
sandbox_pages: Final = Section("/console", roles=[OPERATOR], enter=_enter_sandbox)
