"""A service's settings, from SPARELANE_* variables."""

from typing import Annotated, Self

from pydantic import AwareDatetime, Field, PositiveInt, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

Key = Annotated[SecretStr, Field(min_length=32)]


class Misconfigured(Exception):
    """Stops a service as it starts. The message is for the operator, and shows no secret."""


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SPARELANE_", hide_input_in_errors=True)


class Settings(Environment):
    database_url: SecretStr
    nats_url: SecretStr
    listen: str
    peers: dict[str, str]
    operator_key: Key
    service_key: Key
    encryption_key: Key
    key_calls_per_second: PositiveInt = 2000
    sandbox: bool = False
    clock: AwareDatetime | None = None

    @model_validator(mode="after")
    def _real_money_keeps_real_time(self) -> Self:
        if self.clock and not self.sandbox:
            raise ValueError("SPARELANE_CLOCK needs SPARELANE_SANDBOX=true")
        return self
