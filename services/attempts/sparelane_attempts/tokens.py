"""Keeps a provider's token to the first merchant that has it, as merchants may share an account."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from sparelane.provider.adapter import Charging
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_pair
from sparelane_attempts.mandate import Mandate
from sparelane_attempts.mandate_rules import Decided
from sparelane_attempts.store import HOLDERS, Holder

Key = tuple[str, str]


class Tokens:
    def __init__(self, providers: Providers, *, sandbox: bool) -> None:
        # A sandbox's tokens name behaviours, and are everyone's.
        accounts = [] if sandbox else providers.serving(None)
        self._profiles = {
            adapter.name: (profile.provider, adapter)
            for profile, adapter in accounts
            if isinstance(adapter, Charging)
        }

    def key(self, profile: str, token: str) -> Key | None:
        """By the kind of provider, as two profiles may be one account. None if it is no one's."""
        if profile not in self._profiles:
            return None
        provider, adapter = self._profiles[profile]
        name = adapter.method_named(token)
        return (provider, name.strip().lower()) if name else None

    @asynccontextmanager
    async def claims(self, tx: Tx, tokens: Iterable[str]) -> AsyncIterator["Claims"]:
        """For any of those tokens. A rival loses at the primary key, and is run again."""
        keys = {
            key for token in tokens for name in self._profiles if (key := self.key(name, token))
        }
        wanted = any_pair(HOLDERS.c.provider, HOLDERS.c.name, keys)
        held = await HOLDERS.select(tx, wanted) if keys else []
        claims = Claims(self, {(each.provider, each.name): each.merchant_id for each in held})
        yield claims
        await HOLDERS.insert(tx, sorted(claims.new, key=lambda each: (each.provider, each.name)))


class Claims:
    def __init__(self, tokens: Tokens, holders: dict[Key, str]) -> None:
        self.new: list[Holder] = []
        self._tokens = tokens
        self._holders = holders

    def admit(self, decided: Decided, before: Mandate | None = None) -> Decided:
        """Claims the methods that those changes add, or refuses them all."""
        if isinstance(decided, Refusal) or not decided:
            return decided
        mandate = decided[-1].mandate
        added = (m for m in mandate.methods if not (before and m in before.methods))
        keys = {key for m in added if (key := self._tokens.key(m.provider, m.token))}
        if any(self._holders.get(key) not in (None, mandate.merchant_id) for key in keys):
            detail = (
                "methods.token: this token cannot be used. Have the payer save the method anew."
            )
            return Refusal("INVALID_ARGUMENT", "TOKEN_NOT_AVAILABLE", detail)
        for provider, name in [key for key in keys if key not in self._holders]:
            self._holders[provider, name] = mandate.merchant_id
            self.new.append(Holder(provider=provider, name=name, merchant_id=mandate.merchant_id))
        return decided
