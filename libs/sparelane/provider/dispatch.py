"""Makes the calls: commit SUBMITTED, call with no transaction open, store the answer."""

import asyncio
import time
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Final, Generic, NamedTuple

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider import breaker, pauses
from sparelane.provider.adapter import Adapter, ByFile
from sparelane.provider.authority import hear_objections
from sparelane.provider.desk import Desk, Owner
from sparelane.provider.evidence import UNFENCED
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import ABANDONED, Action, P, Payment
from sparelane.provider.rate import RateLimit
from sparelane.provider.settings import ProviderCallSettings
from sparelane.provider.store import BREAKERS, CALLS, Call, lane_of
from sparelane.rows import replace
from sparelane.runtime import logs, metrics, telemetry
from sparelane.runtime.batching import Batcher
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import is_transient, log, wait
from sparelane.runtime.parking import frozen
from sparelane.runtime.service import Service
from sparelane.runtime.session import is_abandoned
from sparelane.runtime.sql import Statement, among
from sparelane.runtime.tables import any_of
from sparelane.runtime.timers import SET_ASIDE, Due, sleep_seconds

_SWEEP_SECONDS: Final = 3.0
_END: Final = Statement(sa.delete(CALLS.sql).where(among(CALLS.c.id)).returning(CALLS.c.id))


class _Claimed(NamedTuple):
    call: Call
    action: Action
    payment: Payment


class _Answer(NamedTuple):
    call_id: int
    heard: Heard


class Dispatcher(Generic[P]):
    """Serves the lane of one profile's `action`, with at most `capacity` calls in flight."""

    def __init__(
        self,
        service: Service,
        owner: Owner[P],
        adapter: Adapter,
        rate: RateLimit,
        action: Action,
        capacity: int,
    ) -> None:
        self._service = service
        self._transact = service.database.transact
        self._owner = owner
        self._adapter = adapter
        self._rate = rate
        self._action = action
        self._due = due = Due(CALLS, "due_at", lane_of(adapter.name, action))
        self.lane = due.name
        self._about = Event(subject_id=f"{service.name}/{adapter.name}")
        opened = sa.select(BREAKERS.c.retry_at).where(BREAKERS.c.provider == adapter.name)
        self._retry_at = opened.scalar_subquery()
        self._is_guarded = action in ("prepare", "send")
        self._rests_on_ledger = owner.pays_out and action == "send"
        # An open breaker holds back every send, and no question.
        held = sa.case((due.earliest.is_not(None), sa.func.greatest(due.earliest, self._retry_at)))
        self.next_at = held if self._is_guarded else due.earliest
        claimed = sa.exists().where(CALLS.c.claimed_by.is_not(None))
        self._outlook = Statement(sa.select(self.next_at, self._retry_at, claimed))
        self._capacity = capacity
        self._strikes_max = ProviderCallSettings().breaker_strikes
        self._in_flight: dict[int, asyncio.Task[None]] = {}
        self._has_room = asyncio.Event()
        self._claiming = asyncio.Lock()
        self._answers: Batcher[_Answer, str] = Batcher(
            lambda answers: self._transact(partial(self._store, answers))
        )

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        sweep_at, seconds = loop.time(), _SWEEP_SECONDS
        with self._service.session.listen(self._due.name) as woken:
            await self._service.session.connected.wait()
            while True:
                # Waiting for room makes for fewer and larger claims.
                while len(self._in_flight) > self._capacity // 2:
                    await wait(self._has_room, _SWEEP_SECONDS)
                if loop.time() >= sweep_at:
                    await self._give_up_abandoned()
                    sweep_at = loop.time() + _SWEEP_SECONDS
                # A dispute may have come since the money was reserved. An idle lane need not ask.
                may_claim = not self._rests_on_ledger or not seconds
                if self._rests_on_ledger and may_claim:
                    await hear_objections(self._service, None)
                if seconds := await self._start_calls(woken, may_claim):
                    await wait(woken, seconds)

    async def _start_calls(self, woken: asyncio.Event, may_claim: bool) -> float:
        """Gives how long there is nothing to do."""
        # Before the claim, so that a payment never waits once it is SUBMITTED.
        allowed = await self._rate.take(self._capacity - len(self._in_flight))
        woken.clear()
        database, seconds = self._service.database, 0.0
        async with (
            database.courtesy.turn(allowed) as turn,
            self._claiming,
            self._due.isolating(database),
        ):
            claimed, seconds = await self._transact(partial(self._claim, turn.most, may_claim))
            turn.taken = len(claimed)
            self._rate.give_back(allowed - turn.taken)
            for each in claimed:
                self._in_flight[each.call.id] = asyncio.create_task(self._make(each))
        return seconds

    async def drain(self) -> None:
        """Claims no more, and stores the answers in flight, so that a stop leaves none UNKNOWN."""
        await self._claiming.acquire()
        await asyncio.gather(*self._in_flight.values())

    async def _claim(self, most: int, may_claim: bool, tx: Tx) -> tuple[list[_Claimed], float]:
        """The calls to make, and how long there is nothing to do."""
        next_at, retry_at, any_claimed = await self._outlook.row(tx.db)
        calls, probing = [], False
        if next_at and next_at <= tx.now:
            if not may_claim:
                return [], 0
            probing = self._is_guarded and retry_at is not None
            calls = await self._due.draw(tx, 1 if probing else most)
        if not calls:
            seconds = sleep_seconds(self._service.database, now=tx.now, next_at=next_at)
            # Nothing tells of a replica that dies with a call in hand.
            return [], min(seconds, _SWEEP_SECONDS) if any_claimed else seconds

        if self._is_guarded:
            claimed = await self._submit(
                tx, await _without_frozen(tx, calls, by_merchant=self._owner.pays_out)
            )
        else:
            payments = await self._owner.table.by_id(tx, (call.payment_id for call in calls))
            asked = {c.id: self._question(c, payments[c.payment_id], now=tx.now) for c in calls}
            claimed = [
                _Claimed(call, action, payments[call.payment_id])
                for call in calls
                if (action := asked[call.id])
            ]
            await CALLS.delete(tx, [key for key, action in asked.items() if not action])
        taken = [each.call for each in claimed]
        mine = partial(replace, due_at=None, claimed_by=self._service.session.replica)
        await CALLS.update(tx, list(map(mine, taken)), were=taken)
        # A send that has become a cancellation cannot close the breaker, so it is no probe.
        if probing and any(each.action != "cancel" for each in claimed):
            opened = await self._lock_breaker(tx)
            if opened.retry_at:
                await BREAKERS.update(tx, [breaker.after_probe(opened, now=tx.now)])
                if opened.probes == breaker.PROBES_BEFORE_CASE:
                    detail = "The provider takes no payments. Check its status and your keys."
                    name = self._adapter.name
                    tx.raise_case(
                        "PROVIDER_DOWN",
                        self._about.subject_id,
                        self._about,
                        detail,
                        0,
                        provider=name,
                    )
        return claimed, 0

    def _question(self, call: Call, payment: P, *, now: datetime) -> Action | None:
        # Finding nothing would not stop a request that is still on its way.
        if payment.doubt == UNFENCED:
            return "cancel"
        # A restore can lose the reference that a payment is asked about by. Preparing it again
        # gives the same one while its key stands. After that, asking without it would find
        # nothing, whatever became of the payment.
        needs_reference = payment.status == "UNKNOWN" and payment.kind in self._adapter.prepares
        if payment.provider_reference or not needs_reference:
            return call.action
        return "prepare" if now - payment.created_at < self._adapter.key_lifetime else None

    async def _submit(self, tx: Tx, calls: Sequence[Call]) -> list[_Claimed]:
        """The last check of the authority to send, in the transaction that commits SUBMITTED."""
        claimed, dropped, held = [], [], []
        paused = await pauses.paused(tx, {call.merchant_id for call in calls})
        async with self._owner.desk(tx, (call.subject_id for call in calls)) as desk:
            payments = [desk.payments[call.payment_id] for call in calls]
            objections = await self._owner.objections(desk, payments)
            for call in calls:
                payment, objection = desk.payments[call.payment_id], objections.get(call.payment_id)
                if call.merchant_id in paused and not objection:
                    if payment.can_wait:
                        held.append(call)
                        continue
                    objection = pauses.PAUSED
                if action := self._decide(desk, payment, objection):
                    claimed.append(_Claimed(call, action, desk.payments[call.payment_id]))
                else:
                    dropped.append(call.id)
        await pauses.hold(tx, held)
        await CALLS.delete(tx, dropped)
        return claimed

    def _decide(self, desk: Desk[P], payment: P, objection: str | None) -> Action | None:
        now = desk.tx.now
        if payment.status == "UNKNOWN" and self._action == "send":
            key_stands = now - (payment.submitted_at or now) < self._adapter.key_lifetime
            return "send" if key_stands and not objection else "cancel"
        if payment.status != "CREATED":
            return None
        if objection:
            desk.withdraw(payment, objection)
            return None
        if self._action == "prepare":
            return "prepare"
        if payment.kind in self._adapter.prepares and not payment.provider_reference:
            # It was queued while its profile was missing.
            desk.request(payment, "prepare")
            return None
        by_file = isinstance(self._adapter, ByFile)
        desk.move(replace(payment, status="SUBMITTED", submitted_at=now, by_file=by_file))
        return "send"

    async def _make(self, claimed: _Claimed) -> None:
        call, action, payment = claimed
        try:
            seen = await self._call(action, payment)
            self._rate.note_answer(throttled=seen.throttled)
            # The answer to a call is about the payment that was asked about, whatever it says.
            seen.payment_id = payment.id
            seen.source = "adapter" if action in ("prepare", "send") else "provider_query"
            await self._keep(_Answer(call.id, Heard(seen, action, payment.doubt)), payment)
        except Exception:
            log.exception("the call about %s failed", payment.id, extra=logs.about(payment))
        finally:
            del self._in_flight[call.id]
            self._has_room.set()

    async def _call(self, action: Action, payment: Payment) -> Observation:
        started, name = time.perf_counter(), self._adapter.name
        with telemetry.calling(f"provider {action}", payment, payment_id=payment.id) as span:
            seen = await self._adapter.call(action, payment)
            span.set_attributes({"sparelane.provider": name, "sparelane.state": seen.state})
        labels = {"provider": name, "action": action, "state": seen.state}
        metrics.PROVIDER_DURATION.record(time.perf_counter() - started, labels)
        return seen

    async def _keep(self, answer: _Answer, payment: Payment | None = None) -> None:
        """An answer is worth waiting for the database: without it the payment is UNKNOWN."""
        while True:
            try:
                await self._answers.submit(answer)
                return
            except Exception as error:
                if not is_transient(error) or self._service.stopping.is_set():
                    about = logs.about(payment or self._about)
                    lost_id = answer.heard.seen.payment_id
                    log.exception("the answer about %s is lost", lost_id, extra=about)
                    return
            await asyncio.sleep(0.5)

    async def _store(self, answers: Sequence[_Answer], tx: Tx) -> list[str]:
        current = set(await _END.column(tx.db, values=[each.call_id for each in answers]))
        for call_id, heard in answers:
            # Its call was given up, or is stored already. A later send may be under way.
            if call_id not in current and heard.seen.state in ("unavailable", "rejected"):
                heard.seen.source = "provider_query"
        verdicts = await observe(tx, self._owner, [heard for _, heard in answers])
        sent = (heard.seen for _, heard in answers if heard.seen.source == "adapter")
        if said := ["throttled" if seen.throttled else seen.state for seen in sent]:
            before = await self._lock_breaker(tx)
            after = breaker.after_sends(before, said, now=tx.now, strikes_max=self._strikes_max)
            if after != before:
                await BREAKERS.update(tx, [after])
                if before.probes > breaker.PROBES_BEFORE_CASE >= after.probes:
                    tx.clear_case("PROVIDER_DOWN", self._about.subject_id, self._about)
                tx.woken |= {lane_of(self._adapter.name, each) for each in ("prepare", "send")}
        return verdicts

    async def _give_up_abandoned(self) -> None:
        """A call whose replica has died may have reached the provider. It counts as unanswered."""
        c = CALLS.c
        in_hand = any_of(c.id, self._in_flight)
        abandoned = is_abandoned(c.claimed_by, self._service.session.replica, in_hand=in_hand)
        where = (c.claimed_by.is_not(None), c.lane == self.lane, abandoned)
        lost = partial(Observation, state="no_answer", source="provider_query", code=ABANDONED)
        calls = await self._transact(lambda tx: CALLS.select(tx, *where))
        after: Action | None = "prepare" if self._action == "prepare" else None
        answers = [
            _Answer(call.id, Heard(lost(payment_id=call.payment_id), after)) for call in calls
        ]
        await asyncio.gather(*map(self._keep, answers))

    async def _lock_breaker(self, tx: Tx) -> breaker.Breaker:
        name = self._adapter.name
        if not (found := await BREAKERS.by_id(tx, [name], lock=True)):
            await BREAKERS.insert(tx, [closed := breaker.Breaker(provider=name)])
            return closed
        return found[name]


async def _without_frozen(tx: Tx, calls: Sequence[Call], *, by_merchant: bool) -> list[Call]:
    """Puts off the sends that a parked event, such as a recall, might forbid."""
    held = await frozen(tx)
    later = {c.id for c in calls if (c.merchant_id if by_merchant else c.subject_id) in held}
    await CALLS.update(tx, [replace(c, due_at=tx.now + SET_ASIDE) for c in calls if c.id in later])
    return [call for call in calls if call.id not in later]
