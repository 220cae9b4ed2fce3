"""What Sparelane needs of a provider. An adapter only translates; it holds no rule."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple, Protocol

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.payment import Action, Kind, Payment


class Report(NamedTuple):
    """A page of the settlement report: one line for each change to the balance at the provider."""

    lines: list[tuple[Kind, Observation]]
    # Where the next page begins.
    cursor: str
    is_last: bool


class Adapter(Protocol):
    name: str
    # How long the provider remembers a key. After that, sending it again could move money twice.
    key_lifetime: timedelta
    # What one process may ask of the provider, unless SPARELANE_PROVIDER_RATE_LIMIT says otherwise.
    calls_per_second: float

    async def call(self, action: Action, kind: Kind, payment: Payment) -> Observation:
        """A fault is an observation too: `no_answer`, unless it is certain that nothing was done.

        `cancel` is the fence: once it has answered `cancelled`, the key can move no money.
        """

    def read_webhook(
        self, body: bytes, headers: Mapping[str, str]
    ) -> list[tuple[Kind, Observation]]:
        """Raises Refusal unless the provider signed it."""

    async def read_report(self, cursor: str) -> Report:
        """Raises Refusal, as UNAVAILABLE, if it cannot."""

    async def close(self) -> None: ...
