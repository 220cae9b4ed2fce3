"""A wire format: one provider's API, in front of the same books.

To add one, subclass Wire, and in main.py add it to `wires` and its routes to the app. Its routes
translate requests into `Provider.call(..., wire=NAME)` and `Provider.answer_dispute`, and read its
own lines with `store.list_lines(provider=NAME)`. Keys, charges to refund, lines and webhooks are
kept apart by wire. Webhooks go to /v1/webhooks/NAME, so the platform's profile has that name too.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Final, Literal

from sparelane.ids import new_id
from sparelane_sandbox.records import Announcement, Kind, Webhook

Named = Literal[Kind, "dispute", "event"]

_PREFIXES: Final = {
    "charge": "ch",
    "payout": "po",
    "refund": "re",
    "dispute": "dp",
    "event": "evt",
}


class Wire(ABC):
    # The `provider` of its payments.
    name: str
    # With more than one, webhooks that are due together go in one request, made by `bundle`.
    events_per_webhook = 1

    def new_id(self, what: Named) -> str:
        """The books list payments in the order of their ids, so later ones should sort later."""
        return new_id(_PREFIXES[what])

    @abstractmethod
    def webhook_body(self, event_id: str, news: Announcement) -> bytes | None:
        """None, if this provider sends no webhook for such news."""

    def bundle(self, webhooks: Sequence[Webhook]) -> Webhook:
        return webhooks[0]

    @abstractmethod
    def sign(self, webhook: Webhook) -> dict[str, str]:
        """The headers that prove one delivery."""
