"""The payer's pages. They hold no rule: `bills` checks the link and the code on every call."""

from sparelane_gateway.web.payer import agents, bill, mandates
from sparelane_gateway.web.payer.access import pages
from sparelane_gateway.web.payer.agents import approval_pages

__all__ = ["agents", "approval_pages", "bill", "mandates", "pages"]
