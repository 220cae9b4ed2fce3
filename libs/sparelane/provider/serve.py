"""Gives a service the whole provider call: dispatch, evidence and look-ups."""

from collections.abc import Mapping
from functools import partial
from itertools import chain, islice
from typing import Final

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of
from sparelane.payments.v1 import payments_pb2 as pb
from sparelane.provider import pauses, proof, roll
from sparelane.provider.desk import Owner
from sparelane.provider.dispatch import Dispatcher
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import Action, P, unresolved
from sparelane.provider.profiles import Providers
from sparelane.provider.rate import RateLimit
from sparelane.provider.roll import CountUsers
from sparelane.provider.store import BREAKERS, CALLS, EVIDENCE, lane_of
from sparelane.runtime.batching import Batcher
from sparelane.runtime.database import Tx
from sparelane.runtime.gauges import Gauge, Reading, show_gauges
from sparelane.runtime.service import Service
from sparelane.runtime.tables import any_of, constant

# For each profile, by lane.
IN_FLIGHT_MAX: Final[Mapping[Action, int]] = {"prepare": 256, "send": 256, "look_up": 64}

BREAKER: Final = Gauge("breaker.open", "1 while sends to the provider are held back.")


def serve_payments(
    service: Service, owner: Owner[P], providers: Providers, count_users: CountUsers | None = None
) -> None:
    take_roll = partial(roll.take, service.name, owner.table, providers, count_users)
    service.on_start.append(partial(service.database.transact, take_roll))
    replicas = service.session.count_replicas
    for adapter in providers.by_name.values():
        new_limit = partial(RateLimit, adapter.calls_per_second, replicas)
        shared = new_limit()
        for action, capacity in IN_FLIGHT_MAX.items():
            if action == "prepare" and not adapter.prepares:
                continue
            rate = new_limit() if adapter.limits_each_endpoint else shared
            dispatcher = Dispatcher(service, owner, adapter, rate, action, capacity)
            service.loops[dispatcher.lane] = dispatcher.run
            service.next_due[dispatcher.lane] = dispatcher.next_at
            service.on_drain.append(dispatcher.drain)

    c = owner.table.c
    in_flight = sa.select(sa.func.count()).where(CALLS.c.claimed_by.is_not(None))
    uncertain = sa.select(sa.func.min(c.created_at)).where(c.status == constant("UNKNOWN"))
    service.figures["calls_in_flight"] = in_flight.scalar_subquery()
    service.figures["oldest_uncertain_at"] = uncertain.scalar_subquery()
    service.figures["breaker_retry_at"] = sa.select(
        sa.func.max(BREAKERS.c.retry_at)
    ).scalar_subquery()
    service.history.append(EVIDENCE)
    read_breakers = partial(_read_breakers, service.name, providers)
    show_gauges(service, [BREAKER], partial(service.database.transact, read_breakers))

    batcher: Batcher[pb.ObserveRequest, pb.ObserveResponse] = Batcher(
        lambda requests: service.database.transact(partial(_observe, service.name, owner, requests))
    )
    service.answer(pb.ObserveRequest, lambda asked: batcher.submit(asked, len(asked.observations)))
    service.read(pb.ListEvidenceRequest, partial(proof.list_evidence, owner.table))
    service.read(pb.ExportChainRequest, partial(proof.export_chain, owner.table))
    service.audits.append(partial(proof.check_chains, owner.table))
    service.consume("reconciler", {("look_up.due",): partial(_look_up, owner)})


async def _read_breakers(service: str, providers: Providers, tx: Tx) -> Reading:
    opened = {each.provider for each in await BREAKERS.select(tx) if each.retry_at}
    return [
        (BREAKER, int(name in opened), {"component": service, "provider": name})
        for name in providers.by_name
    ]


async def _observe(
    name: str, owner: Owner[P], requests: list[pb.ObserveRequest], tx: Tx
) -> list[pb.ObserveResponse]:
    observations = list(chain.from_iterable(request.observations for request in requests))
    found = await observe(tx, owner, [Heard(seen) for seen in observations])
    pairs = zip(observations, found, strict=True)
    await pauses.suspect_repeats(name, tx, [seen for seen, said in pairs if said == "unmatched"])
    verdicts = iter(found)
    return [pb.ObserveResponse(verdicts=islice(verdicts, len(r.observations))) for r in requests]


async def _look_up(owner: Owner[P], tx: Tx, events: list[Event]) -> None:
    told = [data_of(event, pb.Watch) for event in events]
    asked = {each.payment_id for each in told if each.reason == "ASKED"}
    if payments := await owner.table.by_id(tx, (each.payment_id for each in told)):
        # Where the provider's rate limit is slower than the backoff, look-ups must not pile up.
        c, lanes = CALLS.c, {lane_of(each.provider, "look_up") for each in payments.values()}
        waiting = (any_of(c.lane, lanes), c.due_at.is_not(None), any_of(c.payment_id, payments))
        queued = set(await tx.db.scalars(sa.select(c.payment_id).where(*waiting)))
        async with owner.desk(tx, (each.subject_id for each in payments.values())) as desk:
            for payment in (desk.payments[each] for each in payments if each not in queued):
                is_sent = payment.submitted_at and payment.status != "SUBMITTED"
                if unresolved(payment) or (is_sent and payment.id in asked):
                    desk.request(payment, "look_up")
