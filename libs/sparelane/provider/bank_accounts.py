"""Bank details, which are stored only as a token that hides them."""

import base64
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from sparelane.payments.v1.payments_pb2 import BankAccount
from sparelane.provider.payment import SEALED

# The `bank-files` commands import this module, and the runtime would double their time.
if TYPE_CHECKING:
    from sparelane.runtime.service import Service


class Details(NamedTuple):
    # Six digits.
    bsb: str
    number: str
    name: str

    def __repr__(self) -> str:
        return f"Details({self.masked})"

    @property
    def ending(self) -> str:
        """Four digits could be the whole number."""
        return self.number[-3:]

    @property
    def masked(self) -> str:
        return f"{self.bsb[:3]}-{self.bsb[3:]} ****{self.ending}"


def details_of(account: BankAccount) -> Details:
    """People write a BSB or an account number with spaces or hyphens."""
    bsb, number = (text.replace("-", "").replace(" ", "") for text in (account.bsb, account.number))
    return Details(bsb, number, account.name.strip())


class Vault:
    """The same details give the same token, so that an account can be blocked by it."""

    def __init__(self, service: "Service") -> None:
        self._cipher = AESSIV(service.secret("bank accounts"))

    def seal(self, details: Details) -> str:
        sealed = self._cipher.encrypt(msgspec.msgpack.encode(details), None)
        return SEALED + base64.urlsafe_b64encode(sealed).decode()

    def open(self, token: str) -> Details:
        plain = self._cipher.decrypt(base64.urlsafe_b64decode(token.removeprefix(SEALED)), None)
        return msgspec.msgpack.decode(plain, type=Details)
