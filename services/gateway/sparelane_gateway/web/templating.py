"""The templates, and the filters that put values into words."""

import hashlib
from datetime import date, datetime
from importlib.resources import files
from typing import Any, Final

import jinja2
from google.protobuf.timestamp_pb2 import Timestamp
from jinja2.runtime import Context
from markupsafe import Markup

from sparelane.messages import instant
from sparelane.money import dollars
from sparelane.words import count
from sparelane_gateway.web.faults import faults

ICON: Final = (files(__package__) / "static" / "icon.svg").read_bytes()
STYLE: Final = (files(__package__) / "static" / "style.css").read_bytes()
# The name changes with the content, so a browser may keep it for good.
STYLE_PATH: Final = f"/static/{hashlib.sha256(STYLE).hexdigest()[:12]}.css"

# Embeddings, overrides and isolates, with which one text could turn around the text after it.
_REORDERING: Final = dict.fromkeys([*range(0x202A, 0x202F), *range(0x2066, 0x206A)])
_NAMES: Final = {"becs": "BECS", "payto": "PayTo", "tls": "TLS", "api": "API", "gst": "GST"}


def text(value: object) -> Markup:
    """A user's text, which runs in its own direction and leaves its neighbours' alone."""
    return Markup("<bdi>{}</bdi>").format(str(value).translate(_REORDERING))


def isolated(value: object) -> str:
    """The same where there can be no markup: in a title, an option or a sentence made in Python."""
    return f"\u2068{str(value).translate(_REORDERING)}\u2069"


def words(code: str) -> str:
    """NO_MANDATE and bill.paid_elsewhere become "No mandate" and "Bill paid elsewhere"."""
    said = " ".join(_NAMES.get(w, w) for w in code.lower().replace(".", "_").split("_"))
    return said[:1].upper() + said[1:]


def masked(method: str) -> str:
    """A method such as "payto ****1234" becomes "PayTo ••••1234"."""
    rail, _, ending = method.partition(" ")
    return f"{words(rail)} {ending.replace('*', '•')}".strip()


def named(message: Any, field: str = "state") -> str:
    """The name of an enum field's value. Empty if it is unset, or from a newer release."""
    number = getattr(message, field)
    known = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return known.name if number and known else ""


def _local(context: Context, time: Timestamp | datetime) -> datetime:
    at = instant(time) if isinstance(time, Timestamp) else time
    return at.astimezone(context["visit"].zone)


@jinja2.pass_context
def _day(context: Context, value: str | date | Timestamp) -> str:
    if isinstance(value, Timestamp | datetime):
        value = _local(context, value)
    elif isinstance(value, str):
        value = date.fromisoformat(value)
    return f"{value:%-d %b %Y}"


@jinja2.pass_context
def _when(context: Context, time: Timestamp | datetime) -> str:
    at = _local(context, time)
    return f"{at:%-d %b %Y, %-I:%M}\N{NO-BREAK SPACE}{'am' if at.hour < 12 else 'pm'}"


TEMPLATES: Final = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
TEMPLATES.globals.update(style_path=STYLE_PATH, faults=faults)
TEMPLATES.filters.update(
    text=text,
    isolated=isolated,
    words=words,
    named=named,
    masked=masked,
    dollars=dollars,
    counted=count,
    day=_day,
    when=_when,
)
