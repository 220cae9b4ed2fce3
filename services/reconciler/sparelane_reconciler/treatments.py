"""A period's uncertain payments, and what finance decides about them. No payment is changed."""

from sparelane.messages import to_message
from sparelane.periods import starts_at
from sparelane.reconciler.v1 import periods_pb2 as pb
from sparelane.refusal import Refusal
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import DEFAULT_LIMIT, cursor_after, page
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_reconciler.period_rules import not_over
from sparelane_reconciler.period_store import LINES, PERIODS, TREATMENTS, Decision, read_uncertain


def check_begun(tx: Tx, period: str) -> None:
    if starts_at(period) > tx.now:
        raise Refusal("FAILED_PRECONDITION", "PERIOD_NOT_BEGUN", f"{period} has yet to begin.")


async def list_uncertain(
    tx: Tx, request: pb.ListUncertainPaymentsRequest
) -> pb.ListUncertainPaymentsResponse:
    check_begun(tx, request.period)
    if await PERIODS.by_id(tx, [request.period]):
        frozen, cursor = await page(tx, LINES, request)
        lines = [pb.UncertainPayment.FromString(each.line) for each in frozen]
        return pb.ListUncertainPaymentsResponse(data=lines, next_cursor=cursor)
    limit = request.limit or DEFAULT_LIMIT
    lines = await read_uncertain(tx, request.period, after=request.cursor, limit=limit + 1)
    cursor = cursor_after(request, lines[limit - 1].payment_id) if len(lines) > limit else None
    return pb.ListUncertainPaymentsResponse(data=lines[:limit], next_cursor=cursor)


async def treat(
    tx: Tx, commands: list[Command[pb.TreatPaymentsRequest]]
) -> list[pb.TreatPaymentsResponse | Refusal]:
    # A close takes it too, so no decision arrives after the freeze.
    await tx.lock([PERIODS.name])
    return [await _treat(tx, request, caller.person) for request, _, caller in commands]


async def _treat(
    tx: Tx, request: pb.TreatPaymentsRequest, person: str
) -> pb.TreatPaymentsResponse | Refusal:
    period, named = request.period, set(request.payment_ids)
    if not request.treatment:
        return invalid(["treatment: give ACCRUE, HOLD or DISCLOSE"])
    if bool(named) == request.all_untreated or (named and request.provider):
        return invalid(["payment_ids: give these alone, or else `all_untreated`"])
    if refusal := not_over(period, now=tx.now):
        return refusal
    if await PERIODS.select(tx, PERIODS.c.period >= period):
        return Refusal("FAILED_PRECONDITION", "PERIOD_CLOSED", f"{period} is closed.")

    lines = {line.payment_id: line for line in await read_uncertain(tx, period)}
    if strangers := named - lines.keys():
        detail = f"payment_ids: {min(strangers)!r} is not among the uncertain payments of {period}."
        return Refusal("FAILED_PRECONDITION", "PAYMENT_NOT_LISTED", detail)
    untreated = {key for key, line in lines.items() if not line.treatment}
    chosen = named or {key for key in untreated if request.provider in ("", lines[key].provider)}
    decisions = [
        Decision(
            period=period,
            payment_id=payment_id,
            treatment=pb.Treatment.Name(request.treatment),
            reason=request.reason,
            person=person,
            created_at=tx.now,
        )
        for payment_id in sorted(chosen)
    ]
    await TREATMENTS.insert(tx, decisions)
    return pb.TreatPaymentsResponse(
        payments=len(chosen),
        amount_cents=sum(lines[key].amount_cents for key in chosen),
        untreated_payments=len(untreated - chosen),
    )


async def list_decisions(tx: Tx, request: pb.ListTreatmentsRequest) -> pb.ListTreatmentsResponse:
    decisions, cursor = await page(tx, TREATMENTS, request)
    data = [to_message(pb.TreatmentDecision, each) for each in decisions]
    return pb.ListTreatmentsResponse(data=data, next_cursor=cursor)
