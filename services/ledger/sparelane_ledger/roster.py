"""Which merchants exist. None is ever removed, so each is looked up once."""

from collections.abc import Set

from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Database
from sparelane.runtime.merchants import SETTINGS


class Roster:
    def __init__(self, database: Database, gateway: Consumer) -> None:
        self._database = database
        self._gateway = gateway
        # The platform has books too.
        self._known = {""}

    async def strangers(self, merchant_ids: Set[str]) -> Set[str]:
        """A request can arrive before the event that announces its merchant."""
        if await self._missing(merchant_ids):
            await self._gateway.catch_up()
        return await self._missing(merchant_ids)

    async def _missing(self, merchant_ids: Set[str]) -> Set[str]:
        if new := merchant_ids - self._known:
            self._known.update(await self._database.transact(lambda tx: SETTINGS.by_id(tx, new)))
        return new - self._known
