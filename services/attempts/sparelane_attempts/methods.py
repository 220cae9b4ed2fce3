"""Ties each method in a request to the provider profile that will charge it."""

import re
from collections.abc import Iterable
from copy import deepcopy
from typing import Final, TypeVar

from sparelane.attempts.v1.mandates_pb2 import CreateMandateRequest, UpdateMandateRequest
from sparelane.provider.adapter import ByFile
from sparelane.provider.bank_accounts import Vault, details_of
from sparelane.provider.payment import SEALED
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal
from sparelane.runtime.validation import invalid
from sparelane_attempts.mandate import Method

Request = TypeVar("Request", CreateMandateRequest, UpdateMandateRequest)

_CARD_NUMBER: Final = re.compile(r" *[2-6](?:[ .-]*[0-9]){12,18} *")


def seal_methods(vault: Vault, request: Request) -> Request | Refusal:
    """Turns bank details into tokens. It comes first, so that not even a digest is made of them."""
    if any(bool(method.token) == method.HasField("bank_account") for method in request.methods):
        return invalid(["methods.token: give either a token or a bank_account"])
    if all(method.token for method in request.methods):
        return request
    sealed = deepcopy(request)
    for method in sealed.methods:
        if not method.token:
            details = details_of(method.bank_account)
            method.token, method.last4 = vault.seal(details), details.ending
            method.ClearField("bank_account")
    return sealed


def pin_methods(
    providers: Providers, request: Request, merchant_id: str, present: Iterable[Method] = ()
) -> Request | Refusal:
    """A method that the mandate already has stays with its profile, unless another is named."""
    pinned = deepcopy(request)
    known = {(method.rail, method.token): method.provider for method in present}
    for method in pinned.methods:
        if is_card_number(method.token):
            detail = "methods.token: this is a card number. Give the provider's token for it."
            return Refusal("INVALID_ARGUMENT", "CARD_NUMBER", detail)
        if (kept := known.get((method.rail, method.token))) and method.provider in ("", kept):
            method.provider = kept
            continue
        adapter = providers.choose(merchant_id, method.rail, method.provider)
        if isinstance(adapter, Refusal):
            return adapter
        if (is_sealed := method.token.startswith(SEALED)) != isinstance(adapter, ByFile):
            given, other = ("bank_account", "token") if is_sealed else ("token", "bank_account")
            return invalid([f"methods.{given}: {adapter.name} takes a {other}; name a `provider`"])
        method.provider = adapter.name
    return pinned


def is_card_number(token: str) -> bool:
    """It has the shape of one, and its Luhn check digit is right."""
    if not _CARD_NUMBER.fullmatch(token):
        return False
    digits = [int(each) for each in reversed(token) if each.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0
