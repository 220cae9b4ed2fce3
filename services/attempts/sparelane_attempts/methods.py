"""Ties each method in a request to the provider profile that will charge it."""

from collections.abc import Iterable
from copy import deepcopy
from typing import TypeVar

from sparelane.attempts.v1.mandates_pb2 import CreateMandateRequest, UpdateMandateRequest
from sparelane.provider.adapter import ByFile
from sparelane.provider.bank_accounts import SEALED, Vault, details_of
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal
from sparelane.runtime.validation import invalid
from sparelane_attempts.mandate import Method

Request = TypeVar("Request", CreateMandateRequest, UpdateMandateRequest)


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
        wanted = method.provider or known.get((method.rail, method.token), "")
        if isinstance(adapter := providers.choose(merchant_id, method.rail, wanted), Refusal):
            return adapter
        if (is_sealed := method.token.startswith(SEALED)) != isinstance(adapter, ByFile):
            given, other = ("bank_account", "token") if is_sealed else ("token", "bank_account")
            return invalid([f"methods.{given}: {adapter.name} takes a {other}; name a `provider`"])
        method.provider = adapter.name
    return pinned
