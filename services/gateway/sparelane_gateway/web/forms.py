"""A page that is one form: its fields are those of one request of the API."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import Any, Literal, NamedTuple, Required, TypedDict

from google.protobuf.message import Message
from starlette.responses import Response

from sparelane.core.v1.core_pb2 import Scope
from sparelane.files.amounts import parse_signed_dollars
from sparelane.messages import instant
from sparelane.money import dollars
from sparelane.refusal import Refusal
from sparelane.runtime import contracts
from sparelane.runtime.validation import invalid
from sparelane_gateway.web.visit import Visit


class Field(NamedTuple):
    # The request's field, such as `amount_cents`, `schedule.lead_days` or `methods.0.rail`.
    name: str
    label: str
    # Money is typed in dollars. A `date` for an instant means the start of that day.
    kind: Literal[
        "text", "long", "email", "url", "money", "number", "date", "select", "checkbox", "hidden"
    ] = "text"
    hint: str = ""
    required: bool = True
    # Of a select: each value's label.
    options: Mapping[str, str] = {}


@dataclass(frozen=True, kw_only=True)
class Form:
    title: str
    intro: str = ""
    # Shown above the fields, by label.
    facts: Mapping[str, str] = field(default_factory=dict)
    # Its values fill the fields at first. Only `fields` can be changed.
    request: Message
    to: str | None = None
    fields: Sequence[Field] = ()
    submit: str
    # It cannot be undone.
    danger: bool = False
    back: str
    # Said at `back` afterwards. Or else a function that makes the next page of the call's answer.
    done: str | Callable[[Any], Response]


class Wording(TypedDict, total=False):
    """For a function that adds the rest of a Form."""

    title: Required[str]
    intro: str
    fields: Sequence[Field]
    submit: Required[str]
    danger: bool
    done: Required[str | Callable[[Any], Response]]


async def serve_form(describe: Callable[[Visit], Awaitable[Form]], visit: Visit) -> Response:
    form = await describe(visit)
    rpc = contracts.find(type(form.request), form.to)
    if visit.caller:
        visit.require(Scope.Name(rpc.scope), rpc.roles)
    values = {each.name: value_of(visit, form.request, each) for each in form.fields}
    if visit.posted:
        try:
            fill(visit, form.request, form.fields)
            answer = await visit.call(form.request, rpc.response, to=form.to)
        except Refusal as refusal:
            visit.refusal = refusal
        else:
            done = form.done
            return visit.redirect(form.back, done) if isinstance(done, str) else done(answer)
    return visit.render("form.html", form=form, values=values)


def fill(visit: Visit, request: Message, fields: Sequence[Field]) -> None:
    """Sets the request's fields to what was typed. The service checks the rest."""
    causes = []
    for each in fields:
        try:
            _set(visit, *_holder(request, each), each)
        except ValueError as error:
            causes.append(f"{each.name}: this {error}")
    if causes:
        raise invalid(causes)


def _holder(request: Message, of: Field) -> tuple[Any, Any]:
    """The message that has the field, and the field's descriptor."""
    *outer, name = of.name.split(".")
    holder: Any = request
    for step in outer:
        holder = holder[int(step)] if step.isdecimal() else getattr(holder, step)
    return holder, holder.DESCRIPTOR.fields_by_name[name]


def value_of(visit: Visit, request: Message, of: Field) -> str:
    """As it would be typed."""
    holder, slot = _holder(request, of)
    value = getattr(holder, slot.name)
    if not (holder.HasField(slot.name) if slot.has_presence else value) or value is False:
        return ""
    if slot.is_repeated:
        return ("\n" if of.kind == "long" else ", ").join(value)
    if slot.enum_type:
        return str(slot.enum_type.values_by_number[value].name)
    if slot.message_type:
        return str(instant(value).astimezone(visit.zone).date())
    return dollars(value).replace("$", "") if of.kind == "money" else str(value)


def _set(visit: Visit, holder: Any, slot: Any, of: Field) -> None:
    typed = visit.field(of.name)
    holder.ClearField(slot.name)
    if of.kind == "checkbox":
        setattr(holder, slot.name, bool(typed))
    elif not typed and of.required:
        raise ValueError("is needed")
    elif typed and of.kind == "select" and typed not in of.options:
        raise ValueError("is not one of the choices")
    elif slot.is_repeated and of.kind == "long":
        getattr(holder, slot.name).extend(filter(None, map(str.strip, typed.splitlines())))
    elif slot.is_repeated:
        getattr(holder, slot.name).extend(typed.replace(",", " ").split())
    elif slot.type == slot.TYPE_STRING:
        setattr(holder, slot.name, typed)
    elif typed and slot.message_type:
        getattr(holder, slot.name).FromDatetime(datetime.combine(_date(typed), time(), visit.zone))
    elif typed and slot.enum_type:
        setattr(holder, slot.name, slot.enum_type.values_by_name[typed].number)
    elif typed:
        setattr(holder, slot.name, _cents(typed) if of.kind == "money" else _whole(typed, slot))


def _cents(typed: str) -> int:
    if abs(cents := parse_signed_dollars(typed)) >= 10**15:
        raise ValueError("is too large")
    return cents


def _whole(typed: str, slot: Any) -> int:
    if not re.fullmatch(r"[0-9]+", typed):
        raise ValueError("is not a whole number")
    if len(typed) > (9 if slot.cpp_type == slot.CPPTYPE_INT32 else 18):
        raise ValueError("is too large")
    return int(typed)


def _date(typed: str) -> date:
    try:
        if 2000 <= (day := date.fromisoformat(typed)).year <= 2099:
            return day
    except ValueError:
        pass
    raise ValueError("is not a date from 2000 to 2099")
