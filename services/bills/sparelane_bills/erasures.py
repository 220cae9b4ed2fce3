"""Takes a request to erase a customer, and sees it through every service. See docs/privacy.md."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import Final, NamedTuple

import sqlalchemy as sa

from sparelane.bills.v1 import erasures_pb2 as pb
from sparelane.core.v1.core_pb2 import Event
from sparelane.core.v1.runtime_pb2 import ErasePayersRequest, ErasePayersResponse, ErasureHold
from sparelane.messages import data_of, from_message, to_message
from sparelane.refusal import Refusal, not_found
from sparelane.rows import Row, replace
from sparelane.runtime.contracts import KEEPERS
from sparelane.runtime.database import Tx
from sparelane.runtime.limits import ITEMS_MAX
from sparelane.runtime.reads import get, is_owned
from sparelane.runtime.restore import RESTORED
from sparelane.runtime.service import Service
from sparelane.runtime.tables import Table, any_of
from sparelane.runtime.writes import Command
from sparelane_bills.payer_access import GATES
from sparelane_bills.store import BILLS, CUSTOMERS, EXTERNAL, Customer

# Also between the first clean pass and the last, which takes what was in flight during the first.
_AGAIN: Final = timedelta(hours=1)
# Seven years or a little more. A pass after that takes the evidence of consent too.
_CONSENT_KEPT: Final = timedelta(days=7 * 366)
# The other services that keep payers' details.
_HOLDERS: Final = ("attempts", "payouts", "reconciler")
_HOLDS_MAX: Final = 10
_SETTLED: Final = ("COLLECTED", "CANCELLED")

# A bill's id, and why its details are still needed.
Holds = tuple[tuple[str, str], ...]


class Erasure(Row):
    customer_id: str
    merchant_id: str
    traceparent: str
    requested_at: datetime
    completed_at: datetime | None = None
    holds: Holds = ()
    # Counts requests, so that a pass which began before one does not answer it.
    requests: int = 1
    erase_at: datetime | None

    @property
    def subject_id(self) -> str:
        return self.customer_id


ERASURES: Final = Table("erasures", Erasure, key=["customer_id"])


class _Checked(NamedTuple):
    command: Command[pb.EraseCustomerRequest]
    holds: Holds


def serve_erasures(service: Service) -> None:
    service.write(
        pb.EraseCustomerRequest,
        _request,
        batch=pb.BatchEraseCustomersRequest,
        prepare=partial(_check, service),
    )
    service.read(pb.GetErasureRequest, _get)
    service.timer(ERASURES, "erase_at", _note_passes, prepare=partial(_make_pass, service))
    service.erasers.append(_erase_bills)
    for holder in _HOLDERS:
        service.consume(holder, {(RESTORED,): _erase_again})


async def _check(
    service: Service, commands: list[Command[pb.EraseCustomerRequest]]
) -> list[_Checked]:
    asked = [command.request for command in commands]
    found = await service.database.transact(
        lambda tx: CUSTOMERS.by_id(tx, (each.customer_id for each in asked))
    )
    own = {r.customer_id for r in asked if is_owned(found.get(r.customer_id), r.merchant_id)}
    holds = await _erase_everywhere(service, own, dry_run=True)
    return [_Checked(each, holds.get(each.request.customer_id, ())) for each in commands]


async def _request(tx: Tx, items: list[_Checked]) -> list[pb.Erasure | Refusal]:
    ids = [item.command.request.customer_id for item in items]
    locked = await CUSTOMERS.by_id(tx, ids, lock=True)
    loaded = await ERASURES.by_id(tx, ids, lock=True)
    customers, erasures = dict(locked), dict(loaded)

    def request(command: Command[pb.EraseCustomerRequest], holds: Holds) -> pb.Erasure | Refusal:
        asked = command.request
        if not is_owned(customer := customers.get(asked.customer_id), asked.merchant_id):
            return not_found("customer", asked.customer_id)
        if holds:
            causes = ", ".join(f"{bill_id} ({reason})" for bill_id, reason in holds)
            detail = f"Nothing was erased. Settle these first: {causes}."
            return Refusal("FAILED_PRECONDITION", "CUSTOMER_IN_USE", detail)
        customers[customer.id], earlier = _blank(customer, tx.now), erasures.get(customer.id)
        erasures[customer.id] = erasure = Erasure(
            customer_id=customer.id,
            merchant_id=customer.merchant_id,
            traceparent=command.traceparent,
            requested_at=tx.now,
            requests=earlier.requests + 1 if earlier else 1,
            erase_at=tx.now,
        )
        tx.emit("erasure.requested", _message(erasure), erasure)
        return _message(erasure)

    results = [request(*item) for item in items]
    await CUSTOMERS.save(tx, customers, loaded=locked)
    await ERASURES.save(tx, erasures, loaded=loaded)
    return results


def _blank(customer: Customer, now: datetime) -> Customer:
    return replace(customer, reference="", name="", email="", erased_at=customer.erased_at or now)


async def _erase_again(tx: Tx, events: list[Event]) -> None:
    """A restore brings back whatever has been erased since its backup."""
    again = {"erase_at": tx.now, "requests": ERASURES.c.requests + 1}
    await tx.db.execute(sa.update(ERASURES.sql).values(again))
    tx.woken.add("erasures.erase_at")


async def redo(tx: Tx, events: list[Event]) -> None:
    """A customer that the restore has lost comes back blank, so that its reference stays barred."""
    ids = [event.subject_id for event in events]
    locked, loaded = await CUSTOMERS.by_id(tx, ids), await ERASURES.by_id(tx, ids)
    customers, erasures = dict(locked), dict(loaded)
    for event in events:
        key, told = event.subject_id, data_of(event, pb.Erasure)
        lost = Customer(
            id=key, merchant_id=told.merchant_id, reference="", name="", email="", created_at=tx.now
        )
        customers[key] = _blank(customers.get(key, lost), tx.now)
        erasures[key] = from_message(
            Erasure, told, holds=(), erase_at=tx.now, traceparent=event.traceparent
        )
    await CUSTOMERS.save(tx, customers, loaded=locked)
    await ERASURES.save(tx, erasures, loaded=loaded)


async def _make_pass(service: Service, due: list[Erasure]) -> list[Erasure]:
    holds = await _erase_everywhere(service, [each.customer_id for each in due], dry_run=False)
    return [replace(each, holds=holds.get(each.customer_id, ())) for each in due]


async def _note_passes(tx: Tx, passed: list[Erasure]) -> None:
    current = await ERASURES.by_id(tx, (each.customer_id for each in passed), lock=True)
    noted = []
    for erasure in passed:
        # Another replica may have made the same pass.
        stored = current[erasure.customer_id]
        if (stored.requests, stored.erase_at) != (erasure.requests, erasure.erase_at):
            continue
        if erasure.holds:
            erasure = replace(erasure, completed_at=None, erase_at=tx.now + _AGAIN)
        elif erasure.completed_at:
            last_at = erasure.completed_at + _CONSENT_KEPT
            erasure = replace(erasure, erase_at=last_at if last_at > tx.now else None)
        else:
            erasure = replace(erasure, completed_at=tx.now, erase_at=tx.now + _AGAIN)
            tx.emit("erasure.completed", _message(erasure), erasure)
        noted.append(erasure)
    await ERASURES.update(tx, noted)


async def _erase_everywhere(
    service: Service, customer_ids: Collection[str], *, dry_run: bool
) -> dict[str, Holds]:
    """Gives what each customer's erasure has to wait for."""
    if not customer_ids:
        return {}
    c = BILLS.c
    query = sa.select(c.id, c.customer_id).where(any_of(c.customer_id, customer_ids))
    rows = await service.database.transact(lambda tx: tx.db.execute(query))
    customer_of: dict[str, str] = {row.id: row.customer_id for row in rows}
    bill_ids = sorted(customer_of)
    holds = defaultdict(set)
    for start in range(0, len(bill_ids) or 1, ITEMS_MAX):
        request = ErasePayersRequest(
            customer_ids=() if start else customer_ids,
            bill_ids=bill_ids[start : start + ITEMS_MAX],
            dry_run=dry_run,
        )
        call = partial(service.client.call, request, ErasePayersResponse, wait_for_ready=True)
        for answer in await asyncio.gather(*(call(to=name) for name in KEEPERS)):
            for hold in answer.holds:
                holds[customer_of[hold.bill_id]].add((hold.bill_id, hold.reason))
    return {each: tuple(sorted(found)[:_HOLDS_MAX]) for each, found in holds.items()}


async def _erase_bills(tx: Tx, request: ErasePayersRequest) -> list[ErasureHold]:
    await GATES.delete(tx, request.customer_ids)
    bills = (await BILLS.by_id(tx, request.bill_ids, lock=True)).values()
    blank = partial(replace, customer_reference="", description="", cancel_note="")
    await BILLS.update(tx, [blank(bill) for bill in bills if blank(bill) != bill])
    # A bill's payments differ by their references, so each takes its own id.
    paid = await EXTERNAL.lock(tx, any_of(EXTERNAL.c.bill_id, request.bill_ids))
    await EXTERNAL.update(tx, [replace(each, reference=each.id) for each in paid])
    return [ErasureHold(bill_id=b.id, reason="BILL_OPEN") for b in bills if b.state not in _SETTLED]


async def _get(tx: Tx, request: pb.GetErasureRequest) -> pb.Erasure:
    return _message(await get(tx, ERASURES, "erasure", request.customer_id, request.merchant_id))


def _message(erasure: Erasure) -> pb.Erasure:
    holds = [ErasureHold(bill_id=bill_id, reason=reason) for bill_id, reason in erasure.holds]
    state = "ERASED" if erasure.completed_at else "ERASING"
    return to_message(pb.Erasure, erasure, state=state, holds=holds)
