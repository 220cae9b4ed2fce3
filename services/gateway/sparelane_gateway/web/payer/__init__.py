"""The payer's pages. They hold no rule: `bills` checks the link and the code on every call."""

from sparelane_gateway.web.payer import bill, mandates
from sparelane_gateway.web.payer.access import pages

__all__ = ["bill", "mandates", "pages"]
