"""A service's settings, from SPARELANE_* variables."""

from pathlib import Path
from typing import Annotated, Final, Self

from pydantic import AwareDatetime, Field, PositiveFloat, PositiveInt, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from sparelane.failure import Failure

Key = Annotated[SecretStr, Field(min_length=32)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# In `key_digests`, the holder of the root key. The other holders are services.
OPERATOR_HOLDER: Final = "operator"


class Misconfigured(Failure):
    """Stops a service as it starts. The message is for the operator, and shows no secret."""


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SPARELANE_", hide_input_in_errors=True)


class Settings(Environment):
    database_url: SecretStr
    nats_url: SecretStr
    listen: str
    health_listen: str | None = None
    peers: dict[str, str]
    tls_dir: Path | None = None
    service_key: Key
    # The SHA-256 of each key that is in use, by holder. A holder has two while one is replaced.
    key_digests: dict[str, list[Digest]]
    encryption_key: Key
    old_encryption_key: Key | None = None
    key_calls_per_second: PositiveInt = 2000
    # How long requests in flight get after SIGTERM. Longer than a call's own deadline.
    drain_seconds: PositiveFloat = 25
    sandbox: bool = False
    clock: AwareDatetime | None = None

    @model_validator(mode="after")
    def _real_money_keeps_real_time(self) -> Self:
        if self.clock and not self.sandbox:
            raise ValueError("SPARELANE_CLOCK needs SPARELANE_SANDBOX=true")
        return self
