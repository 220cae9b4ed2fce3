"""A merchant's settings. One table gives both the page that shows them and the forms."""

from collections.abc import Mapping, Sequence
from typing import Final

from starlette.responses import Response

from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane.refusal import not_found
from sparelane_gateway.web.dashboard.frame import at, pages
from sparelane_gateway.web.forms import Field, Form, value_of
from sparelane_gateway.web.visit import Visit

_INTERVALS: Final = {
    "daily": "Every banking day",
    "weekly": "Weekly",
    "monthly": "Monthly",
    "manual": "Only when asked for",
}
_WEEKDAYS: Final = {"1": "Monday", "2": "Tuesday", "3": "Wednesday", "4": "Thursday", "5": "Friday"}

# By field of the settings: a title, and the fields.
_GROUPS: Final[Mapping[str, tuple[str, Sequence[Field]]]] = {
    "schedule": (
        "When bills are charged",
        (
            Field("schedule.lead_days", "Days before the due date, for card and PayTo", "number"),
            Field("schedule.becs_lead_days", "Banking days before it, for BECS", "number"),
            Field("schedule.collect_hour", "Hour of the day", "number", "From 4 to 23."),
            Field("schedule.notice_hours", "Hours of notice", "number", "24 or more."),
            Field("schedule.grace_days", "Days allowed after the due date", "number"),
        ),
    ),
    "retries": (
        "After a decline",
        (
            Field("retries.card_tries", "Tries of a card", "number", "Up to 8."),
            Field("retries.payto_tries", "Tries of PayTo", "number", "Up to 8."),
            Field("retries.becs_tries", "Tries of a BECS debit", "number", "Up to 3."),
            Field("retries.wait_hours", "Hours between tries", "number"),
            Field("retries.use_backups", "Use backup methods", "checkbox"),
        ),
    ),
    "payouts": (
        "When you are paid",
        (
            Field("payouts.interval", "Payouts", "select", options=_INTERVALS),
            Field("payouts.weekday", "Day, if weekly", "select", options=_WEEKDAYS),
            Field("payouts.day_of_month", "Day of the month, if monthly", "number"),
            Field("payouts.minimum_cents", "Least to pay out", "money"),
            Field("payouts.paused", "Pause payouts", "checkbox"),
        ),
    ),
    "brand": (
        "Notices to payers",
        (
            Field("brand.sender_name", "Sender's name", required=False),
            Field("brand.reply_to", "Replies go to", "email", required=False),
            Field("brand.logo_url", "Logo's URL", "url", required=False),
            Field("brand.colour", "Colour", hint="Such as #0a6c74.", required=False),
            Field("brand.contact", "How to reach you", "long", required=False),
            Field("brand.footer", "Footer", "long", required=False),
        ),
    ),
}


@pages.get("/settings")
async def settings(visit: Visit) -> Response:
    groups = [
        (name, title, {each.label: _in_words(visit, each) for each in fields})
        for name, (title, fields) in _GROUPS.items()
    ]
    return visit.render("dashboard/settings.html", groups=groups)


@pages.form("/settings/{group}")
async def edit_settings(visit: Visit) -> Form:
    if (name := visit.path["group"]) not in _GROUPS:
        raise not_found("page", name)
    title, fields = _GROUPS[name]
    return Form(
        title=title,
        request=pb.UpdateSettingsRequest(**{name: getattr(visit.values["merchant"], name)}),
        fields=fields,
        submit="Save",
        back=at(visit, "/settings"),
        done="The settings have been saved.",
    )


def _in_words(visit: Visit, field: Field) -> str:
    value = value_of(visit, visit.values["merchant"], field)
    if field.kind == "checkbox":
        return "Yes" if value else "No"
    return f"${value}" if field.kind == "money" else field.options.get(value, value or "Not set")
