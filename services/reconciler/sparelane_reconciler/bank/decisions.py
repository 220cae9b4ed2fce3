"""What an operator decides of lines that did not match by themselves."""

from sparelane.messages import to_message
from sparelane.money import dollars
from sparelane.reconciler.v1 import statements_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_reconciler import strays
from sparelane_reconciler.bank import store
from sparelane_reconciler.bank.matching import Round
from sparelane_reconciler.bank.records import Line
from sparelane_reconciler.bank.store import EXPECTED, LINES


def _closed(line: Line) -> Refusal | None:
    if line.state in ("NEW", "MATCHED"):
        return Refusal("FAILED_PRECONDITION", f"LINE_{line.state}", f"{line.id} is {line.state}.")
    return None


async def match_lines(
    approval_above_cents: int, tx: Tx, commands: list[Command[pb.MatchLinesRequest]]
) -> list[pb.MatchLinesResponse | Refusal]:
    await store.take_turn(tx)
    return [
        await _match(tx, each.request, each.caller.person, approval_above_cents)
        for each in commands
    ]


async def _match(
    tx: Tx, request: pb.MatchLinesRequest, person: str, approval_above_cents: int
) -> pb.MatchLinesResponse | Refusal:
    lines = await LINES.by_id(tx, request.line_ids)
    items = await EXPECTED.by_id(tx, request.expected_ids)
    for kind, wanted, found in (
        ("line", request.line_ids, lines.keys()),
        ("expected", request.expected_ids, items.keys()),
    ):
        if missing := set(wanted) - found:
            return not_found(kind, min(missing)[:200])
    if not lines and not items:
        return invalid(["line_ids: give some lines, or some expected movements"])
    if refusal := next(filter(None, map(_closed, lines.values())), None):
        return refusal
    shown_cents = sum(line.rest_cents for line in lines.values())
    if shown_cents != (cents := sum(item.amount_cents for item in items.values())):
        detail = f"The lines leave {dollars(shown_cents)}, and {dollars(cents)} is expected."
        return Refusal("FAILED_PRECONDITION", "AMOUNTS_DIFFER", detail)

    work = Round(tx)
    await work.add_lines(lines.values())
    await work.add_items(items.values())
    matcher, first = work.matcher, next(iter(lines.values()), None)
    for item_id in items:
        if not matcher.is_open(item := matcher.items[item_id]):
            return Refusal("FAILED_PRECONDITION", "ALREADY_SHOWN", f"A line has shown {item_id}.")
        if not (first or item.is_booked):
            detail = f"Only a line can show {item_id}, which is not booked."
            return Refusal("FAILED_PRECONDITION", "NOT_BOOKED", detail)
        if matcher.would_settle(item) and abs(item.amount_cents) > approval_above_cents:
            detail = (
                f"A match by hand cannot settle more than {dollars(approval_above_cents)}. Confirm"
                f" the bank file {item.file_id} with your evidence, and then match {item_id}."
            )
            return Refusal("FAILED_PRECONDITION", "BANK_FILE_NOT_CONFIRMED", detail)
        matcher.show(item, first)
    for line in lines.values():
        matcher.account_for(
            line, list(items), line.rest_cents, person=person, reason=request.reason
        )
    await work.finish(person=person, reason=request.reason)
    return pb.MatchLinesResponse(
        lines=[to_message(pb.StatementLine, matcher.lines[each]) for each in request.line_ids],
        expected=[to_message(pb.Expected, matcher.items[each]) for each in request.expected_ids],
    )


async def explain_lines(
    tx: Tx, commands: list[Command[pb.ExplainLineRequest]]
) -> list[pb.Rebooking | Refusal]:
    await store.take_turn(tx)
    return [await _explain(tx, each.request, each.caller.person) for each in commands]


async def _explain(tx: Tx, request: pb.ExplainLineRequest, person: str) -> pb.Rebooking | Refusal:
    if not (line := (await LINES.by_id(tx, [request.id])).get(request.id)):
        return await strays.explain(tx, request, person)
    if refusal := _closed(line):
        return refusal
    work = Round(tx)
    await work.add_lines([line])
    work.matcher.lines[line.id] = replace(
        work.matcher.drop_suggestion(line),
        state="UNMATCHED" if request.account == "suspense" else "EXPLAINED",
        booked_to=request.account,
        decided_by=person,
        reason=request.reason,
    )
    await work.finish()
    return work.rebookings[line.id]
