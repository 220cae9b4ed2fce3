"""Mandates that one transaction creates or changes, with what providers say of their methods."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, Final

from sparelane.rows import fields_of
from sparelane.runtime.database import Tx
from sparelane_attempts.mandate import Mandate
from sparelane_attempts.mandate_rules import Change
from sparelane_attempts.mandate_views import event_data
from sparelane_attempts.standing import Standings
from sparelane_attempts.store import MANDATES, NAMES, NEWS, VERSIONS, MethodName, Version

_VERSIONED: Final = [column.name for column in VERSIONS.c if column.name in MANDATES.c]


class Drafts:
    def __init__(self, tx: Tx, loaded: dict[str, Mandate], standings: Standings) -> None:
        self.tx = tx
        self.mandates = dict(loaded)
        self.versions: list[Mandate] = []
        self.standings = standings

    def apply(self, changes: Iterable[Change]) -> None:
        for mandate, event in changes:
            before = self.mandates.get(mandate.id)
            self.mandates[mandate.id] = mandate = self.standings.apply(mandate)
            if before is None or before.version != mandate.version:
                self.versions.append(mandate)
            self.tx.emit(event, event_data(mandate), mandate)


async def lock_news(tx: Tx, *, shared: bool) -> None:
    """So that news sees each method that it names, or the method's writer sees the news."""
    await tx.db.exec_driver_sql(f"SELECT pg_advisory_xact_lock{'_shared' * shared}(2, 0)")


async def read_standings(tx: Tx, references: Iterable[str]) -> Standings:
    return Standings(await NEWS.having(tx, "reference", references))


@asynccontextmanager
async def changing(
    tx: Tx, ids: Iterable[str], new_references: Iterable[str]
) -> AsyncIterator[Drafts]:
    """Locks those mandates. `new_references` are the names of any methods that may be added."""
    await lock_news(tx, shared=True)
    loaded = await MANDATES.by_id(tx, ids, lock=True)
    present = (name for mandate in loaded.values() for _, name in mandate.references)
    drafts = Drafts(tx, loaded, await read_standings(tx, [*present, *new_references]))
    yield drafts
    await MANDATES.save(tx, drafts.mandates, loaded=loaded)
    await VERSIONS.insert(tx, [_version(tx, mandate) for mandate in drafts.versions])
    names = [
        MethodName(provider=provider, reference=reference, mandate_id=mandate.id)
        for mandate in drafts.versions
        for provider, reference in mandate.references
    ]
    await NAMES.insert(tx, names, on_conflict="DO NOTHING")


def _version(tx: Tx, mandate: Mandate) -> Version:
    methods = tuple(method.without_account for method in mandate.methods)
    fields: dict[str, Any] = fields_of(mandate) | {"created_at": tx.now, "methods": methods}
    return Version(mandate_id=mandate.id, **{name: fields[name] for name in _VERSIONED})
