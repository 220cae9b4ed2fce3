"""The exception queue and corrections, on their own databases and with a clock that tests move."""

import asyncio
from datetime import timedelta

import pytest
from samples import NOW, attempt, mandate

from sparelane.attempts.v1.attempts_pb2 import ResolveAttemptRequest
from sparelane.core.v1.core_pb2 import MERCHANT, Concern, Event, Events
from sparelane.messages import data_of, instant
from sparelane.payments.v1 import corrections_pb2
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.observe import Heard, observe
from sparelane.provider.proof import check_chains
from sparelane.provider.store import EVIDENCE
from sparelane.reconciler.v1 import cases_pb2 as pb
from sparelane.refusal import Refusal
from sparelane.runtime import contracts, log
from sparelane.runtime.auth import ROOT
from sparelane.runtime.timers import Due, Timer
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.store import ATTEMPTS, MANDATES
from sparelane_reconciler import cases
from sparelane_reconciler.store import CASES

OWNER = ROOT._replace(role=MERCHANT, merchant_id="mer_1", person="Owner")
STRANGER = OWNER._replace(merchant_id="mer_2")
SECOND = ROOT._replace(person="Approver", hands=("approver",))


class Driver:
    def __init__(self, service):
        self.service, self.transact, self.now = service, service.database.transact, NOW

    async def call(self, request, caller=ROOT):
        """The answer, or the code of the refusal."""
        try:
            handle = self.service.handlers[contracts.find(type(request), self.service.name)]
            return await handle(caller, request)
        except Refusal as refusal:
            return refusal.code

    async def cases(self, caller=ROOT, **filters):
        return list((await self.call(pb.ListCasesRequest(**filters), caller)).data)

    async def incidents(self):
        found = (await self.call(pb.ListIncidentsRequest())).data
        return [
            (i.provider, i.cause, i.cases, i.open_cents, i.HasField("cleared_at")) for i in found
        ]

    async def tell(self, kind, *ids, verb="raised", merchant="mer_1", cents=100, **more):
        events = [
            Event(type=f"case.{verb}", merchant_id=merchant, subject_id="bill_1") for _ in ids
        ]
        for event, about_id in zip(events, ids, strict=True):
            event.data.Pack(Concern(kind=kind, about_id=about_id, amount_cents=cents, **more))
        await self.transact(lambda tx: cases.note_concerns(tx, events))

    async def advance(self, **by):
        self.now += timedelta(**by)
        async with self.service.database.begin() as db:
            await self.service.database.clock.advance(db, self.now)
        await Timer(self.service.database, Due(CASES, "due_at"), cases.act_on_due, None).step()

    async def events(self, prefix):
        async with self.service.database.engine.connect() as db:
            entries = await log.read(db, after=0, limit=1000)
        logged = (e for entry in entries for e in Events.FromString(entry.events).events)
        return [event for event in logged if event.type.startswith(prefix)]


@pytest.fixture
async def queue(lab):
    return Driver(await lab.built("reconciler"))


async def test_a_case_escalates_once_at_its_maximum_age_and_a_high_value_sooner(queue):
    await queue.tell("UNKNOWN_OUTCOME", "att_low", cents=499_999)
    await queue.tell("UNKNOWN_OUTCOME", "att_high", cents=500_000)
    await queue.tell("FROM_A_NEWER_RELEASE", "thing")

    steps = []
    for hours in 5, 1, 17, 1, 48, 100:
        await queue.advance(hours=hours)
        steps.append(len(await queue.cases(escalated=True)))

    assert steps == [0, 1, 1, 2, 3, 3]
    told = [data_of(event, pb.Case) for event in await queue.events("case.escalated")]
    assert [(c.about_id, c.owner) for c in told] == [
        (about_id, "operator") for about_id in ("att_high", "att_low", "thing")
    ]
    assert all(instant(case.next_check_at) > queue.now for case in await queue.cases())


async def test_an_outage_is_one_incident_that_floods_no_merchant_and_clears_with_its_cases(queue):
    ids = [f"att_{n}" for n in range(30)]
    await asyncio.gather(
        *(queue.tell("UNKNOWN_OUTCOME", *ids[n::3], provider="a") for n in range(3))
    )
    await queue.tell("UNKNOWN_OUTCOME", "att_other", merchant="mer_2", provider="a")
    await queue.tell("REPORT_UNREAD", "a", merchant="", cents=0, provider="a")
    await queue.tell("UNKNOWN_OUTCOME", "att_b", merchant="mer_3", provider="b")
    elsewhere = ("b", "no_answer", 1, 100, False)
    assert await queue.incidents() == [("a", "no_answer", 32, 3100, False), elsewhere]

    await queue.tell("UNKNOWN_OUTCOME", *ids, "att_other", verb="cleared")
    assert await queue.incidents() == [("a", "no_answer", 32, 0, False), elsewhere]
    await queue.tell("REPORT_UNREAD", "a", verb="cleared")
    assert await queue.incidents() == [("a", "no_answer", 32, 0, True), elsewhere]

    sent_to = [event.merchant_id for event in await queue.events("case.")]
    assert (sent_to.count("mer_1"), sent_to.count("mer_2")) == (20, 2)
    assert len(await queue.cases(OWNER)) == 30

    # A case that never ends does not draw later outages into its incident.
    await queue.advance(hours=51)
    await queue.tell("UNKNOWN_OUTCOME", "att_later", provider="b")
    assert (await queue.incidents())[1:] == [elsewhere, elsewhere]


async def test_no_merchant_sees_a_security_case(queue):
    await queue.tell("WRONG_TENANT", "att_1")
    await queue.advance(hours=4)
    (case,) = await queue.cases(owner="security", bill_id="bill_1")

    assert await queue.cases(OWNER) == []
    for request in pb.GetCaseRequest(id=case.id), pb.ListCaseNotesRequest(case_id=case.id):
        assert await queue.call(request, OWNER) == "CASE_NOT_FOUND"
    await queue.call(pb.ResolveCaseRequest(id=case.id, reason="The provider's own test."))
    # Neither a feed nor a bill's timeline takes these.
    assert [(e.merchant_id, e.subject_id) for e in await queue.events("case.")] == [
        ("", case.id)
    ] * 3


async def test_people_work_on_the_cases_that_they_own_and_leave_notes(lab, queue):
    await queue.tell("PAYMENT_RETURNED", "bill_1")
    await queue.tell("MERCHANT_DEBT", "mer_1")
    await queue.tell("UNKNOWN_OUTCOME", "att_1")
    returned, debt, unknown = (case.id for case in await queue.cases())
    attach, propose = pb.AttachCaseEvidenceRequest, pb.ProposeResolutionRequest

    for request, caller, refused in [
        (pb.AssignCaseRequest(id=returned, assignee="Accounts"), OWNER, None),
        (pb.CommentOnCaseRequest(id=returned, text="A risky payer."), ROOT, None),
        (attach(id=returned, reference="Letter 7", digest="AB" * 32), OWNER, None),
        (propose(id=returned, reason="Write to the payer."), OWNER, None),
        (attach(id=returned, reference="No digest"), OWNER, "INVALID_FIELD"),
        (attach(id=returned, text="x" * 10_001), OWNER, "INVALID_FIELD"),
        (propose(id=unknown, reason="No evidence.", outcome="FAILED"), ROOT, "INVALID_FIELD"),
        (pb.CommentOnCaseRequest(id=returned, text="x"), STRANGER, "CASE_NOT_FOUND"),
        (pb.CommentOnCaseRequest(id=unknown, text="x"), OWNER, "CASE_NOT_OWNED"),
        (pb.LookUpCaseRequest(id=debt), ROOT, "CASE_HAS_NO_PAYMENT"),
        (pb.ResolveCaseRequest(id=debt, reason="x"), OWNER, "CASE_STILL_STANDS"),
        (pb.ResolveCaseRequest(id=unknown, reason="x"), ROOT, "CASE_STILL_STANDS"),
        (pb.ResolveCaseRequest(id=returned, reason="Sent to collections."), OWNER, None),
        (pb.AssignCaseRequest(id=returned), OWNER, "CASE_RESOLVED"),
    ]:
        answer = await queue.call(request, caller)
        assert (answer if isinstance(answer, str) else None) == refused, request

    async def notes(caller):
        found = (await queue.call(pb.ListCaseNotesRequest(case_id=returned), caller)).data
        return [(pb.Note.Kind.Name(note.kind), note.person) for note in found]

    own = [(kind, "Owner") for kind in ("ASSIGNMENT", "EVIDENCE", "PROPOSAL", "RESOLUTION")]
    assert await notes(OWNER) == own
    assert await notes(ROOT) == [own[0], ("COMMENT", "root"), *own[1:]]
    assert [c.id for c in await queue.cases(assignee="Accounts", state="RESOLVED")] == [returned]
    with pytest.raises(Exception, match="case_notes"):
        await lab.query(queue.service, "DELETE FROM case_notes")


async def test_a_failing_timers_case_ends_when_it_stops_failing(queue):
    for _ in range(3):
        await queue.tell("TIMER_FAILING", "bills.lease_at/1")
        await queue.advance(hours=1)
        assert len(await queue.cases(state="OPEN")) == 1
    await queue.advance(hours=1)
    assert len(await queue.cases(state="RESOLVED")) == 1


async def test_a_large_correction_needs_a_second_person_and_a_payment_that_has_not_moved(lab):
    owner = Driver(await lab.built("attempts"))
    amounts = {"small": 50_000, "approved": 50_001, "moved": 50_001, "cancelled": 50_001}
    payments = [
        attempt(id=name, subject_id=name, amount_cents=cents, owed_cents=cents)
        for name, cents in amounts.items()
    ]

    async def hear(state, *ids):
        heard = [Heard(Observation(payment_id=i, state=state, source="adapter")) for i in ids]
        await owner.transact(lambda tx: observe(tx, CHARGES, heard))

    def ask(name):
        word = {"reason": "The provider rang.", "evidence": "Ticket 7"}
        return owner.call(ResolveAttemptRequest(id=name, state="SUCCEEDED", **word))

    def approve(name, caller):
        return owner.call(corrections_pb2.ApproveCorrectionRequest(id=asked[name].id), caller)

    await owner.transact(lambda tx: MANDATES.insert(tx, [mandate()]))
    await owner.transact(lambda tx: ATTEMPTS.insert(tx, payments))
    await hear("no_answer", *amounts)
    await hear("pending", "approved")
    asked = {name: await ask(name) for name in amounts}

    assert await ask("approved") == "CORRECTION_IN_PROGRESS"
    assert await approve("approved", ROOT) == "SECOND_PERSON_REQUIRED"
    twice = await asyncio.gather(*(approve("approved", SECOND) for _ in range(2)))
    assert twice.count("CORRECTION_NOT_WAITING") == 1
    await hear("pending", "moved")
    await owner.call(corrections_pb2.CancelCorrectionRequest(id=asked["cancelled"].id))
    for name in "moved", "cancelled":
        assert await approve(name, SECOND) == "CORRECTION_NOT_WAITING"
    await hear("declined", "small")

    stored = await owner.transact(lambda tx: ATTEMPTS.by_id(tx, amounts))
    listed = (await owner.call(corrections_pb2.ListCorrectionsRequest())).data
    assert [
        (c.State.Name(c.state), c.previous_state, c.decided_by, stored[c.payment_id].status)
        for c in listed
    ] == [
        ("CONTRADICTED", "UNKNOWN", "", "SUCCEEDED"),
        ("APPLIED", "PENDING", "Approver", "SUCCEEDED"),
        ("VOID", "UNKNOWN", "", "PENDING"),
        ("CANCELLED", "UNKNOWN", "root", "UNKNOWN"),
    ]
    assert {(c.operator, c.evidence) for c in listed} == {("root", "Ticket 7")}
    assert len(await owner.events("case.cleared")) == 3
    # Merchants see these in timelines.
    assert not any(b"rang" in event.data.value for event in await owner.events("correction."))
    assert await owner.transact(lambda tx: check_chains(ATTEMPTS, tx)) == []


async def test_a_withdrawal_and_a_recall_are_in_the_chain(lab):
    owner = Driver(await lab.service("attempts"))
    unsent = attempt(id="unsent", subject_id="bill_2", status="CREATED", submitted_at=None)

    async def recall(tx):
        await MANDATES.insert(tx, [mandate()])
        await ATTEMPTS.insert(tx, [attempt(), unsent])
        async with CHARGES.desk(tx, ["bill_1", "bill_2"]) as desk:
            for payment in list(desk.payments.values()):
                desk.recall(payment, "RECALLED")

    await owner.transact(recall)

    links = await owner.transact(EVIDENCE.select)
    assert [(e.state, e.submitted_at, e.status_after) for e in links] == [
        ("recalled", NOW, "SUBMITTED"),
        ("withdrawn", None, "FAILED"),
    ]
    assert await owner.transact(lambda tx: check_chains(ATTEMPTS, tx)) == []
