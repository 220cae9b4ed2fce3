"""The operator's console. Each page makes the API's own calls, with the operator's own key."""

from sparelane_gateway.web.console import books, cases, payments, sandbox, statements, status
from sparelane_gateway.web.console.frame import pages, sandbox_pages

__all__ = [
    "books",
    "cases",
    "pages",
    "payments",
    "sandbox",
    "sandbox_pages",
    "statements",
    "status",
]
