"""What Sparelane needs of a provider. An adapter only translates; it holds no rule.

Charging, paying out, hosted set-up and disputes are separate roles. An adapter has those that its
provider offers.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import time, timedelta
from typing import Literal, NamedTuple

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.payment import Action, Kind, Payment, SettlesTo


class Report(NamedTuple):
    """A page of the settlement report: one line for each change to the balance at the provider."""

    lines: list[Observation]
    # Where the next page begins.
    cursor: str
    is_last: bool


class Adapter(ABC):
    """One profile: an account at a provider."""

    # The profile's. Payments and observations carry it as their `provider`.
    name: str
    # Whether its credentials can move real money.
    is_live: bool
    # How long the provider remembers a key. After that, sending it again could move money twice.
    key_lifetime: timedelta
    # How `cancel` makes sure that a key can move no more money, in a sentence for people.
    fence: str
    calls_per_second: float
    # Whether that limit is for each endpoint by itself, and not for all calls together.
    limits_each_endpoint: bool = False
    # The kinds of payment that first need a `prepare` call. That moves no money, and answers
    # `prepared` with a reference, which is committed before the `send`.
    prepares: tuple[Kind, ...] = ()
    settles_to: SettlesTo = "provider_balance"

    @abstractmethod
    async def call(self, action: Action, payment: Payment) -> Observation:
        """A fault is an observation too: `no_answer`, unless it is certain that nothing was done.

        `cancel` is the fence: once it has answered `cancelled`, the key can move no money.
        """

    @abstractmethod
    async def close(self) -> None: ...


class Charging(Adapter):
    """Takes charges, and refunds them."""

    # Its rails, and by when in Sydney a charge must be sent to go that banking day.
    cut_offs: Mapping[str, time | None]

    def method_named(self, token: str) -> str:
        """What the token charges, however it is spelt. Empty if any merchant may charge that."""
        return token


class PayingOut(Adapter):
    """Pays merchants."""

    # What names an account: bank details, or a token of the provider's.
    pays_to: tuple[Literal["bank_account", "token"], ...]


class ByFile(Adapter):
    """Queues each payment for a file, which a person takes to the bank. There is no one to ask."""


class Reporting(Adapter):
    """Tells of its own accord what has happened."""

    @abstractmethod
    async def read_webhook(self, body: bytes, headers: Mapping[str, str]) -> list[Observation]:
        """Raises Refusal unless the provider signed it."""

    @abstractmethod
    async def read_report(self, cursor: str) -> Report:
        """Raises Refusal, as UNAVAILABLE, if it cannot."""


class Response(NamedTuple):
    """What a merchant says to a dispute."""

    action: Literal["look_up", "accept", "submit"]
    # Both ours, which serves as the idempotency key, and the provider's.
    dispute_id: str
    dispute_reference: str
    evidence: str = ""


class Contesting(Adapter):
    """Lets a merchant answer a dispute."""

    @abstractmethod
    async def respond(self, response: Response, charge: Payment) -> Observation:
        """Gives `disputed` with the dispute as it now stands, or a fault as `call` does."""


class SetupOrder(NamedTuple):
    # Also the idempotency key.
    id: str
    merchant_id: str
    payer_id: str
    rail: str
    max_amount_cents: int
    return_url: str


class Setup(NamedTuple):
    """A payer's visit to the provider's own page, so that no card number reaches Sparelane."""

    state: Literal["open", "saved", "failed"]
    reference: str
    # While it is open.
    url: str = ""
    # Once it is saved. The token holds all that the adapter needs to charge the method.
    token: str = ""
    last4: str = ""
    # The same for one card, however often it is saved.
    fingerprint: str = ""
    # The provider's id for its own mandate, by which its webhooks name the method.
    mandate_reference: str = ""


class HostingSetups(Adapter):
    """Both calls raise Refusal, as UNAVAILABLE where the provider gives no answer."""

    @abstractmethod
    async def begin_setup(self, order: SetupOrder) -> Setup: ...

    @abstractmethod
    async def read_setup(self, reference: str) -> Setup: ...
