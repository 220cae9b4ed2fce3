"""The profiles that a service has ever had, so that it notices one that is gone or changed."""

from collections.abc import Awaitable, Callable

import sqlalchemy as sa

from sparelane.provider.payment import LIVE, P
from sparelane.provider.profiles import Providers
from sparelane.provider.store import PROFILES, KnownProfile, tell_missing
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import log
from sparelane.runtime.settings import Misconfigured
from sparelane.runtime.tables import Table, any_of

# How many mandates or accounts may yet need a profile.
CountUsers = Callable[[Tx, str], Awaitable[int]]


async def take(
    service: str, payments: Table[P], providers: Providers, count_users: CountUsers | None, tx: Tx
) -> None:
    loaded = {known.name: known for known in await PROFILES.lock(tx)}
    roll = dict(loaded)
    for profile, adapter in providers.serving(None):
        name = adapter.name
        roll[name] = now = KnownProfile(
            name=name,
            provider=profile.provider,
            is_live=adapter.is_live,
            settles_to=adapter.settles_to,
        )
        was = loaded.get(name, now)
        # There its payments would not be found, and would be sent again.
        if (was.provider, was.is_live) != (now.provider, now.is_live):
            raise Misconfigured(
                f"The profile {name} was {was.kind}, and is now {now.kind}."
                " Give the new account a name of its own."
            )
        if was.is_missing:
            tell_missing(tx, service, name, "")

    for name in loaded.keys() - providers.by_name.keys():
        roll[name] = replace(loaded[name], is_missing=True)
        providers.missing[name] = loaded[name].settles_to
        c = payments.c
        unsettled = (c.status == "SUCCEEDED") & c.settled_at.is_(None)
        unfinished = (c.provider == name, any_of(c.status, LIVE) | unsettled)
        waiting = await tx.db.scalar(sa.select(sa.func.count()).where(*unfinished))
        users = await count_users(tx, name) if count_users else 0
        needs = f"Unfinished payments: {waiting}. Mandates or payout accounts: {users}."
        if waiting or users:
            log.warning("The profile %s is missing from SPARELANE_PROVIDERS. %s", name, needs)
        tell_missing(tx, service, name, needs if waiting or users else "")
    await PROFILES.save(tx, roll, loaded=loaded)
