"""A stack's secrets, made at its first start and kept with its data."""

import base64
import hashlib
import hmac
import json
import secrets
from pathlib import Path
from typing import Any

import msgspec

from sparelane_cli.errors import Failure
from sparelane_cli.stack.files import write_private
from sparelane_cli.stack.names import SERVICES

KEYS_FILE = "keys.json"


def _new_key() -> str:
    # Hex needs no quoting in a URL, in SQL or in a shell.
    return secrets.token_hex(24)


def derive(key: str, name: str) -> str:
    return hmac.new(key.encode(), name.encode(), "sha256").hexdigest()


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


class Keys(msgspec.Struct, frozen=True, kw_only=True):
    """Each service is given only what is derived for it."""

    operator: str
    service: str
    encryption: str
    provider: str
    webhook: str
    postgres: str
    nats: str

    def database_password(self, service: str) -> str:
        return derive(self.postgres, service)

    def service_key(self, service: str) -> str:
        return derive(self.service, service)

    def settings(self, service: str) -> dict[str, Any]:
        """The fields of `Settings` that are about keys."""
        holders = {"operator": self.operator} | {name: self.service_key(name) for name in SERVICES}
        return {
            "service_key": self.service_key(service),
            "encryption_key": derive(self.encryption, service),
            "key_digests": {holder: [digest(key)] for holder, key in holders.items()},
        }

    def environment(self, service: str) -> dict[str, str]:
        return {
            f"SPARELANE_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in self.settings(service).items()
        }


def load_keys(data: Path) -> Keys:
    path = data / KEYS_FILE
    if not path.exists():
        keys = Keys(
            operator=_new_key(),
            service=_new_key(),
            encryption=_new_key(),
            provider=_new_key(),
            webhook="whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
            postgres=_new_key(),
            nats=_new_key(),
        )
        write_private(path, msgspec.json.encode(keys))
    try:
        return msgspec.json.decode(path.read_bytes(), type=Keys)
    except msgspec.DecodeError as error:
        raise Failure(f"{path} is damaged: {error}") from error
