"""An expected "no", as a value for one item of a batch or an exception for a whole call."""

from typing import Literal

Status = Literal[
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "FAILED_PRECONDITION",
    "ABORTED",
    "UNAUTHENTICATED",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "UNAVAILABLE",
    "INTERNAL",
]


class Refusal(Exception):
    def __init__(self, status: Status, code: str, detail: str) -> None:
        super().__init__(f"{code}: {detail}")
        self.status = status
        self.code = code
        self.detail = detail


def not_found(kind: str, wanted: str) -> Refusal:
    """Also the answer for another merchant's object."""
    return Refusal("NOT_FOUND", f"{kind.upper()}_NOT_FOUND", f"There is no {kind} {wanted!r}.")


def unknown_customer(reference: str) -> Refusal:
    detail = f"customer_reference: there is no customer {reference!r}. Create the customer first."
    return Refusal("INVALID_ARGUMENT", "UNKNOWN_CUSTOMER", detail)
