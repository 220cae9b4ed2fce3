"""Takes every row of the rule table through the services' own handlers, in one batch."""

from collections import defaultdict

from bill_samples import submit
from samples import NOW, attempt, mandate

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.core.v1.core_pb2 import Events
from sparelane.messages import data_of
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.observe import Heard, observe
from sparelane.provider.proof import check_chains
from sparelane.provider.rules import RULES
from sparelane.runtime import log
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.store import ATTEMPTS, MANDATES, spent_cents
from sparelane_bills import decide
from sparelane_ledger import money_in
from sparelane_payouts.disbursement import ARRIVALS

# What a submitted payment hears on its way to each status.
ROADS = {
    "CREATED": "unavailable",
    "UNKNOWN": "no_answer",
    "FAILED": "cancelled",
    **{s: s.lower() for s in ("PENDING", "SUCCEEDED", "DECLINED", "RETURNED")},
}
BILLS = {
    "COLLECTED": "collected",
    "EXCEPTION": "reopened",
    "SCHEDULED": "retried or failed",
    "FAILED": "retried or failed",
}
BOOKS = {
    "collection.confirmed": "captured",
    "collection.reversed": "reversed",
    "collection.disputed": "reversed",
}
ENDINGS = {"payment.arrived": "spent", "payment.failed": "released", "payment.returned": "restored"}


async def news(service, work):
    """The result of a transaction, and its events."""
    async with service.database.engine.connect() as db:
        _, head = await log.head(db)
        result = await service.database.transact(work)
        entries = await log.read(db, after=head, limit=1000)
    return result, [e for entry in entries for e in Events.FromString(entry.events).events]


async def test_each_row_has_the_effects_that_it_states(lab):
    attempts, ledger = await lab.service("attempts"), await lab.service("ledger")
    pairs = {f"bill_{n}": pair for n, pair in enumerate(RULES)}
    payments = {
        key: attempt(id=f"att_{n}_0001", subject_id=key, mandate_id=key, period_ends_at=NOW)
        for n, key in enumerate(pairs)
    }
    bills = dict.fromkeys(pairs, decide.decide_due(submit(), now=NOW)[-1].bill)

    async def begin(tx):
        await MANDATES.insert(tx, [mandate(id=key) for key in pairs])
        await ATTEMPTS.insert(tx, payments.values())

    async def hear(said, source="adapter"):
        dispute = {"reference": "dp", "state": "opened"}
        heard = [
            Heard(Observation(payment_id=payments[key].id, state=s, source=source, dispute=dispute))
            for key, s in said.items()
        ]
        verdicts, events = await news(attempts, lambda tx: observe(tx, CHARGES, heard))
        for event in (each for each in events if each.type.startswith("lease.")):
            rule = decide.decide_answer if "answered" in event.type else decide.decide_correction
            for change in rule(bills[event.subject_id], data_of(event, Answer), now=NOW):
                bills[event.subject_id] = change.bill
        for_ledger = [each for each in events if each.type in money_in.EVENTS]
        _, booked = await news(ledger, lambda tx: money_in.book_attempts(tx, for_ledger))
        told = defaultdict(list)
        for event in events + booked:
            told[event.subject_id].append(event)
        return dict(zip(said, verdicts, strict=True)), told

    def read_ceilings(tx):
        return spent_cents(tx, dict.fromkeys(pairs, NOW))

    await attempts.database.transact(begin)
    await hear({key: ROADS[status] for key, (status, _) in pairs.items() if status in ROADS})
    doubted = {key: said for key, (s, said) in pairs.items() if RULES[s, said].webhook != "enough"}
    assert set((await hear(doubted, "provider_webhook"))[0].values()) == {"verify"}
    states = {key: bill.state for key, bill in bills.items()}
    held = await attempts.database.transact(read_ceilings)

    verdicts, told = await hear({key: said for key, (_, said) in pairs.items()})

    still_held = await attempts.database.transact(read_ceilings)
    stored = {each.subject_id: each for each in await attempts.database.transact(ATTEMPTS.select)}
    for key, (status, said) in pairs.items():
        rule, state = RULES[status, said], bills[key].state
        raised = b"".join(e.data.value for e in told[key] if e.type == "case.raised")
        endings = [ARRIVALS[each].ending for each in rule.becomes]
        found = rule._replace(
            action=verdicts[key],
            case=next(
                (k for k in ("LATE_SUCCESS", "CONFLICTING_EVIDENCE") if k.encode() in raised), ""
            ),
            bill="" if state == states[key] else BILLS[state],
            books=" and ".join(BOOKS[e.type] for e in told[key] if e.type in BOOKS),
            budget={0: "", -10_000: "released", 10_000: "taken again"}[still_held[key] - held[key]],
            reservation=" and ".join(
                ENDINGS[e] for e in endings if e not in ("", ARRIVALS[status].ending)
            ),
        )
        assert (found, stored[key].status) == (rule, (status, *rule.becomes)[-1]), (status, said)
    assert await attempts.database.transact(lambda tx: check_chains(ATTEMPTS, tx)) == []
