"""The provider profiles, as callers and the planner see them."""

import sqlalchemy as sa

from sparelane.attempts.v1 import setups_pb2 as pb
from sparelane.provider.adapter import Charging, HostingSetups
from sparelane.provider.profiles import Providers
from sparelane.provider.rate import charges_per_second
from sparelane.provider.store import CALLS, lane_of
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of


async def list_providers(
    providers: Providers, request: pb.ListProvidersRequest
) -> pb.ListProvidersResponse:
    listed = pb.ListProvidersResponse()
    for account in providers.serving(request.merchant_id or None):
        profile, adapter = account
        shown = listed.data.add(
            name=adapter.name,
            provider=profile.provider,
            live=adapter.is_live,
            pays_out=account.does("payout"),
            retired=profile.retired,
        )
        for rail, at in adapter.cut_offs.items() if isinstance(adapter, Charging) else ():
            if account.does(rail):
                shown.rails.add(rail=rail, cut_off=at and f"{at:%H:%M}")
                shown.hosts_setups = isinstance(adapter, HostingSetups)
    return listed


async def get_backlogs(providers: Providers, tx: Tx, request: pb.GetBacklogsRequest) -> pb.Backlogs:
    backlogs = pb.Backlogs()
    for name, adapter in providers.by_name.items():
        lanes = any_of(CALLS.c.lane, (lane_of(name, "prepare"), lane_of(name, "send")))
        queued = sa.select(sa.func.count()).where(lanes, CALLS.c.due_at.is_not(None))
        backlogs.backlogs.add(
            provider=name,
            charges_per_second=charges_per_second(adapter),
            queued=await tx.db.scalar(queued),
        )
    return backlogs
