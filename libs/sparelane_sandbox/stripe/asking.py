"""A request as Stripe reads it, and the errors that it answers with."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, Final, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from sparelane.runtime.database import Database
from sparelane_sandbox.handlers import Provider
from sparelane_sandbox.records import Kind, Order, Payment, Text
from sparelane_sandbox.stripe.records import NAME, Shelf, T

Json = dict[str, Any]
Amount = Annotated[int, Meta(gt=0, le=99_999_999)]
Metadata = Annotated[dict[Annotated[str, Meta(max_length=40)], Text], Meta(max_length=50)]
MethodType = Literal["card", "au_becs_debit", "payto"]

# A name and up to four pairs of brackets, such as `a[b][0]`.
_FIELD: Final = re.compile(r"\w+(\[\w*\]){0,4}")


class Problem(Exception):
    def __init__(self, status: int, code: str | None, message: str, **more: object) -> None:
        kind = "card_error" if status == 402 else "invalid_request_error"
        self.status = status
        error = {"type": "api_error" if status >= 500 else kind, "message": message, "code": code}
        self.body = {"error": error | more}


def broken() -> Problem:
    return Problem(500, None, "Something went wrong at Stripe's end.")


def missing(what: str, wanted: str, status: int = 404) -> Problem:
    """It is a 400 where the id is a parameter, and not part of the path."""
    return Problem(status, "resource_missing", f"No such {what}: {wanted!r}")


class Params(Struct, kw_only=True, forbid_unknown_fields=True):
    expand: tuple[str, ...] = ()


class Paging(Params, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=100)] = 10
    starting_after: Text = ""
    ending_before: Text = ""


P = TypeVar("P", bound=Params)


def read_params(kind: type[P], fields: Iterable[tuple[str, str]]) -> P:
    nested: Json = {}
    for name, value in fields:
        if not _FIELD.fullmatch(name):
            raise Problem(400, "parameter_unknown", f"Received unknown parameter: {name}")
        *parents, last = name.replace("]", "").split("[")
        place = nested
        for parent in parents:
            if not isinstance(place := place.setdefault(parent, {}), dict):
                raise Problem(400, None, f"Invalid hash: {name}")
        place[last or str(len(place))] = value
    if "payment_method_types" in nested:
        code = "payment_method_types_no_longer_supported"
        raise Problem(400, code, "Use allowed_payment_method_types.")
    try:
        return msgspec.convert(_with_lists(nested), kind, strict=False)
    except msgspec.ValidationError as error:
        code = "unknown" if "unknown field" in str(error) else "invalid"
        code = "missing" if "missing required" in str(error) else code
        raise Problem(400, f"parameter_{code}", str(error)) from None


def _with_lists(value: object) -> object:
    if not isinstance(value, dict):
        return value
    if value and all(name.isdigit() for name in value):
        return list(map(_with_lists, value.values()))
    return {name: _with_lists(each) for name, each in value.items()}


class Asked(Struct):
    database: Database
    shelf: Shelf
    provider: Provider
    # The sandbox's own address.
    url: str
    # From the path, and from the Stripe-Account header.
    id: str
    account: str
    # Of a POST: what ends the ids of the objects that it makes.
    serial: str = ""
    # Its answer is to be lost on the way back.
    is_dropped: bool = False

    async def get(self, kind: type[T], wanted: str, status: int = 404) -> T:
        if thing := await self.shelf.load(kind, wanted):
            return thing
        raise missing(kind.__name__.lower(), wanted, status)

    async def book(
        self, kind: Kind, payment_id: str, action: Order | Literal["look_up", "cancel"]
    ) -> Payment | None:
        """Carries out an action in the books. None if they have no such payment."""
        call = partial(self.provider.call, kind, payment_id, wire=NAME, given_id=payment_id)
        answer = await call(action)
        if answer.outcome == "dropped":
            self.is_dropped = True
            answer = await call("look_up")
        if answer.outcome in ("failed", "key_reused"):
            raise broken()
        return answer.payment


class Lost(Exception):
    """The request never arrived."""


def order_of(metadata: dict[str, str], **terms: Any) -> Order:
    """The books keep these four entries of an object's metadata, and no others."""
    names = ("payment", "merchant", "bill", "payer")
    terms |= {f"{n}_id": metadata.get(f"sparelane_{n}", "") for n in names}
    return Order(**terms)
