"""Ties each method in a request to the provider profile that will charge it."""

from collections.abc import Iterable
from copy import deepcopy
from typing import TypeVar

from sparelane.attempts.v1.mandates_pb2 import CreateMandateRequest, UpdateMandateRequest
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal
from sparelane_attempts.mandate import Method

Request = TypeVar("Request", CreateMandateRequest, UpdateMandateRequest)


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
        method.provider = adapter.name
    return pinned
