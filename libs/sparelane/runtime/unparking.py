"""The operator's calls on parked events."""

from typing import Any

import sqlalchemy as sa

from sparelane.core.v1 import recovery_pb2 as pb
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import to_message
from sparelane.refusal import Refusal, not_found
from sparelane.runtime import parking, reads
from sparelane.runtime.database import Tx
from sparelane.runtime.parking import PARKED, Parked
from sparelane.runtime.service import Service
from sparelane.runtime.writes import Command

_ID = sa.func.concat(PARKED.c.producer, "-", PARKED.c.sequence)


def serve_parked(service: Service) -> None:
    async def unpark(tx: Tx, commands: list[Command[Any]]) -> list[pb.Unparked | Refusal]:
        return [await _unpark(service, tx, command) for command in commands]

    service.read(pb.ListParkedEventsRequest, _list)
    service.write(pb.ReplayParkedEventRequest, unpark)
    service.write(pb.DiscardParkedEventRequest, unpark)


def _message(parked: Parked) -> pb.ParkedEvent:
    event = Event.FromString(parked.event)
    return to_message(pb.ParkedEvent, parked, type=event.type, occurred_at=event.occurred_at)


async def _list(tx: Tx, request: pb.ListParkedEventsRequest) -> pb.ListParkedEventsResponse:
    names = ("merchant_id", "subject_id")
    where = [PARKED.c[name] == value for name in names if (value := getattr(request, name))]
    if request.cursor:
        producer, sequence = reads.resumed_at(request, tuple[str, reads.SERIAL])
        last = sa.tuple_(sa.literal(producer), sa.literal(sequence, sa.BigInteger))
        where.append(sa.tuple_(PARKED.c.producer, PARKED.c.sequence) > last)
    limit = request.limit or reads.DEFAULT_LIMIT
    rows = await PARKED.fetch(tx, PARKED.query(*where).limit(limit + 1))
    answer = pb.ListParkedEventsResponse(data=map(_message, rows[:limit]))
    if len(rows) > limit:
        end = rows[limit - 1]
        answer.next_cursor = reads.cursor_after(request, f'["{end.producer}", {end.sequence}]')
    return answer


async def _unpark(service: Service, tx: Tx, command: Command[Any]) -> pb.Unparked | Refusal:
    request = command.request
    producer = request.id.rpartition("-")[0]
    consumer = next((each for each in service.consumers if each.producer == producer), None)
    if consumer:
        await consumer.lock_cursor(tx)
    if not (found := await PARKED.lock(tx, PARKED.c.producer == producer, request.id == _ID)):
        return not_found("parked_event", request.id)
    (parked,) = found
    if isinstance(request, pb.DiscardParkedEventRequest):
        await parking.release(tx, parked)
        event, person = Event.FromString(parked.event), command.caller.person
        detail = f"{person} had {service.name} go on without {event.type}: {request.reason}"
        about = Event(subject_id=event.subject_id, traceparent=event.traceparent)
        tx.raise_case("DISCARDED_EVENT", f"{service.name}/{parked.id}", about, detail, 0)
    elif not consumer:
        detail = (
            "A restore could not redo this event of the service's own. It can only be discarded."
        )
        return Refusal("FAILED_PRECONDITION", "EVENT_NOT_REPLAYABLE", detail)
    applied, blocker = await consumer.unpark(parked.subject_id, tx) if consumer else (0, None)
    return pb.Unparked(
        id=parked.subject_id,
        merchant_id=parked.merchant_id,
        applied=applied,
        blocker=_message(blocker) if blocker else None,
    )
