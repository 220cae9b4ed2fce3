"""Closing under rivals, crashes and an outage, and measures with known values."""

import asyncio
from datetime import timedelta
from functools import partial

import pytest
from locks import FROM_WAITERS
from samples import NOW, at, attempt, mandate

from sparelane.core.v1.core_pb2 import Concern, Event
from sparelane.ledger.v1.period_books_pb2 import ClosePeriodBooksRequest
from sparelane.messages import instant
from sparelane.payments.v1.payments_pb2 import Observation, Watch
from sparelane.periods import ends_at, period_at
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import ABANDONED
from sparelane.reconciler.v1 import periods_pb2 as pb
from sparelane.reconciler.v1.measures_pb2 import GetMeasuresRequest
from sparelane.refusal import Refusal
from sparelane.runtime import contracts
from sparelane.runtime.auth import ROOT
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.store import ATTEMPTS, MANDATES
from sparelane_ledger import audit, closing, manual
from sparelane_ledger.manual_rules import adjustment
from sparelane_reconciler import cases, measures, spells, watches
from sparelane_reconciler.period_rules import possible_effect
from sparelane_reconciler.store import WATCHES

JANUARY, FEBRUARY = at("2027-01-20T12:00+11:00"), at("2027-02-20T12:00+11:00")


def test_a_period_ends_at_midnight_in_sydney_across_clock_changes():
    assert [ends_at(each) for each in ("2027-03", "2027-04", "2027-12")] == [
        at("2027-04-01T00:00+11:00"),
        at("2027-05-01T00:00+10:00"),
        at("2028-01-01T00:00+11:00"),
    ]
    assert period_at(ends_at("2027-04")) == "2027-05"


@pytest.mark.parametrize(
    ("kind", "status", "settles_to", "effect"),
    [
        ("charge", "UNKNOWN", "bank", "MOVED provider_receivable merchant_pending"),
        ("charge", "DECLINED", "bank", "MOVED provider_receivable merchant_pending"),
        ("charge", "SUCCEEDED", "merchant", "UNDONE merchant_available merchant_direct"),
        ("charge", "RETURNED", "bank", "MOVED bank merchant_available"),
        ("payout", "PENDING", "bank", "MOVED merchant_in_transit bank"),
        ("refund", "FAILED", "provider_balance", "MOVED merchant_available provider_balance"),
        ("payout", "SUCCEEDED", "bank", "UNDONE bank merchant_available"),
    ],
)
def test_the_possible_effect_is_what_the_status_has_not_booked(kind, status, settles_to, effect):
    assert " ".join(possible_effect(kind=kind, status=status, settles_to=settles_to)) == effect


async def post(name, when, tx):
    tx.now = when
    legs = [((f"mer_{name}", "bank"), 100), ((f"mer_{name}", "suspense"), -100)]
    return instant((await manual.book(tx, [adjustment(name, "Test", legs, "root")]))[0].posted_at)


async def test_a_writer_that_races_the_close_is_counted_in_it_or_books_in_the_open_period(lab):
    ledger = await lab.service("ledger")
    transact, written, commit = ledger.database.transact, asyncio.Event(), asyncio.Event()
    waiters = f"SELECT count(*) {FROM_WAITERS}"

    async def slow(tx):
        posted_at = await post("ahead", FEBRUARY, tx)
        written.set()
        await commit.wait()
        return posted_at

    async def queued(work, place):
        task = asyncio.create_task(transact(work))
        while await lab.query(ledger, waiters) != [(place,)]:
            assert not task.done()
        return task

    close = partial(closing.close_books, request=ClosePeriodBooksRequest(period="2027-02"))
    ahead = asyncio.create_task(transact(slow))
    await written.wait()
    closed = await queued(close, 1)
    behind = await queued(partial(post, "behind", FEBRUARY), 2)
    commit.set()

    assert (await ahead, await behind) == (FEBRUARY, ends_at("2027-02"))
    assert [each.balance_cents for each in (await closed).trial_balance] == [100, -100]
    assert await transact(close) == await closed
    assert await transact(audit.check_books) == []


class Office:
    def __init__(self, services):
        self.services = services
        self.transact = services["reconciler"].database.transact

    async def call(self, request):
        """The answer, or the code of the refusal."""
        try:
            rpc = contracts.find(type(request))
            return await self.services["reconciler"].handlers[rpc](ROOT, request)
        except Refusal as refusal:
            return refusal.code

    async def tell(self, ids, reason, when, *, created_at=JANUARY, provider="a", **more):
        verb = "unresolved" if reason else "resolved"
        events = [Event(type=f"payment.{verb}", occurred_at=when, subject_id=each) for each in ids]
        usual = {"kind": "charge", "amount_cents": 100, "status": reason or "SUCCEEDED"}
        for event in events:
            told = Watch(payment_id=event.subject_id, reason=reason, **usual | more)
            told.provider, told.created_at = provider, created_at
            event.data.Pack(told)
        if reason == "PENDING":
            await self.transact(partial(watches.note_payments, events=events))
        await self.transact(partial(spells.note_payments, events=events))

    async def treat(self, period, treatment="HOLD", **which):
        request = pb.TreatPaymentsRequest(period=period, treatment=treatment, reason="x", **which)
        done = await self.call(request)
        return done if isinstance(done, str) else (done.payments, done.untreated_payments)

    async def close(self, period):
        return await self.call(pb.ClosePeriodRequest(period=period))

    async def listed(self, period):
        request, lines = pb.ListUncertainPaymentsRequest(period=period, limit=1000), []
        while True:
            lines += (page := await self.call(request)).data
            if not page.next_cursor:
                return lines
            request = pb.ListUncertainPaymentsRequest(cursor=page.next_cursor)


@pytest.fixture
async def office(lab):
    names = "attempts", "payouts", "ledger", "reconciler"
    return Office({name: await lab.start(await lab.built(name)) for name in names})


async def test_periods_close_in_order_after_an_outage_and_a_close_that_is_cut_short_ends(
    office, monkeypatch
):
    outage = [f"att_{n:05}" for n in range(10_000)]
    await office.tell(outage, "UNKNOWN", JANUARY)
    await office.tell(outage, "", FEBRUARY)
    await office.tell(["att_brief", "att_returned"], "UNKNOWN", JANUARY, provider="b")
    await office.tell(["att_brief"], "", JANUARY + timedelta(days=1))
    await office.tell(["att_returned"], "", ends_at("2027-01"))
    await office.tell(["att_returned"], "", NOW, status="RETURNED")
    await office.tell(["po_since"], "DOUBTED", NOW, kind="payout", status="SUCCEEDED")
    await office.tell(["att_march"], "UNKNOWN", NOW, created_at=NOW)
    await office.tell(["ref_slow"], "PENDING", JANUARY, kind="refund", settles_to="bank")
    for _ in range(3):
        due = await office.transact(WATCHES.select)
        await office.transact(partial(watches.ask_for_look_ups, due=due))

    lines = await office.listed("2027-01")
    assert [(p.payment_id, p.state_at_end, p.state_now) for p in lines[9_999:]] == [
        ("att_09999", "UNKNOWN", "SUCCEEDED"),
        ("att_returned", "UNKNOWN", "RETURNED"),
        ("po_since", "NOT_UNCERTAIN", "DOUBTED"),
        ("ref_slow", "NOT_UNCERTAIN", "PENDING_TOO_LONG"),
    ]
    assert [
        await office.close("2027-03"),
        await office.close("2027-02"),
        await office.close("2027-01"),
        await office.treat("2027-01"),
        await office.treat("2027-01", payment_ids=["po_since", "att_brief"]),
        await office.treat("2027-01", all_untreated=True, provider="b"),
        await office.treat("2027-01", all_untreated=True),
        await office.treat("2027-01", "DISCLOSE", payment_ids=["po_since"]),
    ] == [
        *("PERIOD_NOT_OVER", "PERIOD_OUT_OF_ORDER", "PAYMENTS_UNTREATED"),
        *("INVALID_FIELD", "PAYMENT_NOT_LISTED", (1, 10_002), (10_002, 0), (1, 0)),
    ]

    async def crash(tx, books):
        raise Refusal("UNAVAILABLE", "CRASHED", "After the ledger had closed.")

    with monkeypatch.context() as patch:
        patch.setattr("sparelane_reconciler.closing._seal", crash)
        assert await office.close("2027-01") == "CRASHED"
    assert await office.treat("2027-01", payment_ids=["po_since"]) == "PERIOD_CLOSED"
    await office.tell(["po_since"], "", NOW)
    report, again = await asyncio.gather(office.close("2027-01"), office.close("2027-01"))
    assert (report.state, report) == (report.CLOSED, again)
    assert [(e.treatment, e.payments) for e in report.exposures] == [
        *((pb.HOLD, 1), (pb.HOLD, 10_001), (pb.DISCLOSE, 1))
    ]
    assert (await office.listed("2027-01"))[-2].state_now == "DOUBTED"
    assert await office.close("2026-12") == "PERIOD_OUT_OF_ORDER"

    # Each period needs its own decisions. Left alone, a close is finished by its timer.
    assert await office.treat("2027-02", all_untreated=True) == (1, 0)
    with monkeypatch.context() as patch:
        patch.setattr("sparelane_reconciler.closing._seal", crash)
        patch.setattr("sparelane_reconciler.closing.FINISH_AFTER", timedelta())
        assert await office.close("2027-02") == "CRASHED"
    while not (await office.call(pb.GetPeriodReportRequest(period="2027-02"))).digest:
        pass
    assert (await office.call(pb.ListPeriodsRequest())).next_to_close == "2027-03"


async def test_measures_keep_our_own_failures_apart_from_a_providers(office):
    for minutes in range(1, 21):
        await office.tell([f"att_{minutes}"], "UNKNOWN", NOW - timedelta(minutes=minutes))
    await office.tell([f"att_{minutes}" for minutes in range(1, 21)], "", NOW)
    await office.tell(["att_old"], "UNKNOWN", JANUARY)
    await office.tell(["att_old"], "", JANUARY + timedelta(days=1))
    late = Event(type="case.raised")
    late.data.Pack(Concern(kind="LATE_SUCCESS", about_id="att_1", provider="a"))
    await office.transact(partial(cases.note_concerns, events=[late, late]))

    async def lose_calls(tx):
        sent = [attempt(n, subject_id=f"bill_{n}") for n in (1, 2)]
        await MANDATES.insert(tx, [mandate()])
        await ATTEMPTS.insert(tx, sent)
        lost = partial(Observation, state="no_answer", source="provider_query")
        said = lost(payment_id=sent[0].id, code=ABANDONED), lost(payment_id=sent[1].id)
        await observe(tx, CHARGES, list(map(Heard, said)))

    attempts = office.services["attempts"].database
    await attempts.transact(lose_calls, keep=False)
    await attempts.transact(lose_calls)
    (consumer,) = (c for c in office.services["reconciler"].consumers if c.producer == "attempts")
    await consumer.catch_up()

    a, sandbox = (await office.call(GetMeasuresRequest())).providers
    assert [(r.cause, r.resolved, r.p95_seconds) for r in a.resolution] == [
        (cause, 20, 19 * 60) for cause in ("all", "provider")
    ]
    assert (a.impossible_transitions, sandbox.own_failures, sandbox.provider_failures) == (1, 1, 1)
    assert [(each.cause, each.payments) for each in sandbox.uncertain] == [
        ("own", 1),
        ("provider", 1),
    ]
    only = await office.call(GetMeasuresRequest(provider="a", since=JANUARY))
    assert [each.resolution[0].resolved for each in only.providers] == [21]
    assert await office.call(GetMeasuresRequest(since=NOW, before=JANUARY)) == "INVALID_FIELD"


async def test_of_two_replicas_only_the_leader_shows_the_gauges(lab):
    first = await lab.built("reconciler")
    url = first.settings.database_url.get_secret_value()
    second = await lab.built("reconciler", database_url=url, listen=lab.free_address())
    await Office({"reconciler": first}).tell(["att_1"], "UNKNOWN", NOW)

    async def uncertain():
        while not (reading := await asyncio.to_thread(measures.UNCERTAIN.source)):
            pass
        return sum(value for gauge, value, _ in reading if gauge is measures.UNCERTAIN)

    async with lab.running(first):
        assert await uncertain() == 1
        leaders = measures.UNCERTAIN.source
        await lab.start(second)
        assert measures.UNCERTAIN.source is leaders
    assert await uncertain() == 1
    assert measures.UNCERTAIN.source is not leaders
