"""This service's part in the provider call: the last check, and what follows from each move."""

from collections.abc import Mapping, Sequence
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1.ledger_pb2 import Collection
from sparelane.messages import data_of
from sparelane.provider import pauses
from sparelane.provider.desk import Desk, Owner
from sparelane.provider.payment import LIVE, REFUSED, Move, without_account
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane_attempts import decisions, dispute_news, networks, policy
from sparelane_attempts.agents.book import budgets_of
from sparelane_attempts.attempt import Attempt, backup_cents, collected_cents, find_excess
from sparelane_attempts.policy import OBJECTIONS, Facts
from sparelane_attempts.states import ARRIVALS
from sparelane_attempts.store import ATTEMPTS, BLOCKED, DECISIONS, BlockedMethod, DecisionRecord
from sparelane_attempts.views import attempt_message


def _others(desk: Desk[Attempt], attempt: Attempt) -> list[Attempt]:
    return [other for other in desk.of(attempt.bill_id) if other.id != attempt.id]


async def _objections(desk: Desk[Attempt], attempts: Sequence[Attempt]) -> Mapping[str, str]:
    facts = await decisions.load_facts(desk.tx, (a.mandate_id for a in attempts), cards=False)
    async with budgets_of(desk.tx, (a.proposal_id for a in attempts)) as book:
        objections = {
            a.id: policy.object_to_send(a, facts[a.mandate_id], _others(desk, a), now=desk.tx.now)
            or policy.object_to_date(a, facts[a.mandate_id].mandate, desk.effective_at)
            or book.object_to_charge(a.proposal_id, at=desk.effective_at)
            for a in attempts
        }
    # Time that a pause has used up does not count against the bill.
    late = [a for a in attempts if objections[a.id] == "LEASE_EXPIRED"]
    until = await pauses.last_paused(desk.tx, {a.merchant_id for a in late})
    held = (a for a in late if a.merchant_id in until and until[a.merchant_id] >= a.created_at)
    return objections | {a.id: pauses.PAUSED for a in held}


async def _moved(desk: Desk[Attempt]) -> None:
    for move in desk.moves:
        _keep_count(desk, move)
    await _follow_advice(desk)
    disputed = await dispute_news.hear(desk)
    # The ledger hears of an excess with the money itself, so that it is never payable.
    changed = _assign_excess(desk)
    facts = await _facts_for_retries(desk)
    records: list[DecisionRecord] = []
    for move in desk.moves:
        _tell(desk, move, facts, records)
    for attempt_id, before_cents in disputed.items():
        attempt = desk.payments[attempt_id]
        if attempt.disputed_cents > before_cents:
            desk.tx.emit("attempt.charged_back", attempt_message(attempt), attempt)
            _correct(desk, attempt, "REVERSED", "DISPUTED")
        else:
            desk.tx.emit("attempt.reinstated", attempt_message(attempt), attempt)
            _correct(desk, attempt, "COLLECTED")
    for attempt in changed:
        desk.tx.emit("attempt.excess_changed", attempt_message(attempt), attempt)
    await DECISIONS.insert(desk.tx, records)
    proposed = [attempt for attempt in desk.payments.values() if attempt.proposal_id]
    async with budgets_of(desk.tx, (attempt.proposal_id for attempt in proposed)) as book:
        for attempt in proposed:
            book.follow(attempt)


def _keep_count(desk: Desk[Attempt], move: Move[Attempt]) -> None:
    attempt, status = desk.payments[move.after.id], move.after.status
    if status == "PENDING":
        desk.put(replace(attempt, accepted=True))
    elif status in REFUSED:
        declined_card = status == "DECLINED" and attempt.rail == "card"
        desk.put(replace(attempt, ended_at=desk.tx.now, counts_against_card=declined_card))
    elif status == "SUCCEEDED" and not attempt.taken_rank:
        rank = 1 + max(each.taken_rank for each in desk.of(attempt.bill_id))
        desk.put(replace(attempt, accepted=True, taken_rank=rank, counts_against_card=False))


def _assign_excess(desk: Desk[Attempt]) -> list[Attempt]:
    changed = []
    for bill_id in dict.fromkeys(a.bill_id for a in desk.payments.values() if a.taken_rank):
        for attempt_id, (cents, twice) in find_excess(desk.of(bill_id)).items():
            attempt = desk.payments[attempt_id]
            if (cents, twice) != (attempt.excess_cents, attempt.duplicate_cents):
                desk.put(attempt := replace(attempt, excess_cents=cents, duplicate_cents=twice))
                changed.append(attempt)
    return changed


async def _follow_advice(desk: Desk[Attempt]) -> None:
    """Applies the networks' rules to each decline or return, and blocks what is dead for good."""
    blocked = []
    for before, after in desk.moves:
        if after.status == before.status or after.status not in (*REFUSED, "RETURNED"):
            continue
        a = desk.payments[after.id]
        if advice := networks.advise(a):
            until = desk.tx.now + advice.wait if advice.wait else None
            desk.put(a := replace(a, decline=advice.decline, advised_until=until))
            if advice.case:
                detail = f"Return code {a.return_code} is no fault of the payer. Ask the provider."
                desk.tx.raise_case(advice.case, a.id, a, detail, a.amount_cents)
        if a.decline == "hard":
            token = a.destination if networks.may_be_saved_again(a) else a.card
            blocked.append(
                BlockedMethod(
                    token=without_account(rail=a.rail, token=token),
                    merchant_id=a.merchant_id,
                    rail=a.rail,
                    provider=a.provider,
                    attempt_id=a.id,
                )
            )
    await BLOCKED.insert(desk.tx, blocked, on_conflict="DO NOTHING")


async def _facts_for_retries(desk: Desk[Attempt]) -> dict[str, Facts]:
    refused = [move.after for move in desk.moves if move.after.status in REFUSED]
    if not refused:
        return {}
    facts = await decisions.load_facts(desk.tx, (a.mandate_id for a in refused), cards=True)
    # The table does not yet hold what this transaction has heard.
    for attempt in (desk.payments[each.id] for each in refused):
        if until := attempt.advised_until:
            advised = facts[attempt.mandate_id].cards.advised_until
            advised[attempt.card] = max(until, advised.get(attempt.card, until))
    return facts


def _tell(
    desk: Desk[Attempt],
    move: Move[Attempt],
    facts: Mapping[str, Facts],
    records: list[DecisionRecord],
) -> None:
    tx, latest = desk.tx, desk.payments[move.after.id]
    attempt = replace(
        move.after,
        accepted=latest.accepted,
        excess_cents=latest.excess_cents,
        duplicate_cents=latest.duplicate_cents,
        decline=latest.decline,
    )
    if attempt.status == move.before.status:
        tx.emit("attempt.settled", attempt_message(attempt), attempt)
        return
    arrival = ARRIVALS[attempt.status]
    tx.emit(arrival.event, attempt_message(attempt), attempt)
    ends_lease = move.before.status in LIVE
    if not arrival.answer or (attempt.status in REFUSED and not ends_lease):
        return

    kind, reason, retry_at = arrival.answer, attempt.public_reason, None
    if attempt.status in REFUSED:
        known, attempts = facts[attempt.mandate_id], desk.of(attempt.bill_id)
        objection = "RECALLED" if attempt.recalled else attempt.code
        if attempt.status == "FAILED" and objection in OBJECTIONS:
            kind, reason = OBJECTIONS[objection].answer, objection
            decision = policy.decide_objection(attempt.grant, objection, now=tx.now)
        else:
            decision = policy.decide_retry(attempt.grant, known, attempts, now=tx.now)
        retry_at = decision.retry_at
        step = "result" if attempt.submitted_at else "dispatch"
        records.append(decisions.record(decision, step, attempt, known, attempts, now=tx.now))
    so_far = [attempt, *_others(desk, attempt)]
    answer = Answer(
        bill_id=attempt.bill_id,
        lease_number=attempt.lease_number,
        kind=kind,
        reason=reason,
        retry_at=retry_at,
        collected_cents=collected_cents(so_far),
        backup_cents=backup_cents(so_far),
    )
    tx.emit("lease.answered" if ends_lease else "lease.corrected", answer, attempt)


def _correct(desk: Desk[Attempt], attempt: Attempt, kind: str, reason: str = "") -> None:
    attempts = desk.of(attempt.bill_id)
    answer = Answer(
        bill_id=attempt.bill_id,
        lease_number=attempt.lease_number,
        kind=kind,
        reason=reason,
        collected_cents=collected_cents(attempts),
        backup_cents=backup_cents(attempts),
    )
    desk.tx.emit("lease.corrected", answer, attempt)


async def note_set_aside(tx: Tx, events: list[Event]) -> None:
    """An excess that has been refunded or kept no longer counts towards its bill."""
    async with CHARGES.desk(tx, (event.subject_id for event in events)) as desk:
        for collection in (data_of(event, Collection) for event in events):
            before = desk.payments[collection.attempt_id]
            desk.put(attempt := replace(before, set_aside_cents=collection.set_aside_cents))
            _correct(desk, attempt, "COLLECTED")


CHARGES: Final = Owner(ATTEMPTS, _objections, _moved)
