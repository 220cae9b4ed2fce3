"""Loads what some lines could match, and writes what came of it, with its postings and cases."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.money import dollars
from sparelane.payments.v1.bank_files_pb2 import Sighting
from sparelane.reconciler.v1.statements_pb2 import Rebooking
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition
from sparelane.runtime.timers import BATCH_SIZE_MAX
from sparelane_reconciler.bank import clues, store
from sparelane_reconciler.bank.matcher import Matcher, legs_between
from sparelane_reconciler.bank.records import Expected, Line
from sparelane_reconciler.bank.store import EXPECTED, LINES

# A line's own words may name a payer, so no case repeats them.
_CAUSES: Final[Mapping[str, str]] = {
    "unknown": "fits nothing that is expected",
    "amount": "differs from the amount that is expected under its reference",
    "duplicate": "repeats a movement that another line has shown",
}
_CASES: Final[Mapping[str, str]] = {
    "UNMATCHED": "UNMATCHED_BANK_LINE",
    "SUGGESTED": "MATCH_SUGGESTED",
}
_MISSING: Final = "NOT_AT_BANK"


def rebook(
    tx: Tx, line_id: str, number: int, legs: Mapping[str, int], person: str = "", reason: str = ""
) -> Rebooking:
    told = Rebooking(id=f"{line_id}/{number}", line_id=line_id, decided_by=person, reason=reason)
    for account, cents in legs.items():
        told.legs.add(account=account, amount_cents=cents)
    if legs:
        tx.emit("line.rebooked", told, Event(subject_id=line_id))
    return told


class Round:
    """A Matcher, with the rows as they were loaded."""

    def __init__(self, tx: Tx) -> None:
        self.tx = tx
        self.matcher = Matcher()
        self.rebookings: dict[str, Rebooking] = {}
        self._lines: dict[str, Line] = {}
        self._items: dict[str, Expected] = {}

    async def add_lines(self, lines: Iterable[Line]) -> None:
        new = {line.id: line for line in lines if line.id not in self._lines}
        self._lines |= new
        self.matcher.lines |= new
        suggested = (line.suggested_id for line in new.values() if line.suggested_id)
        await self.add_items((await EXPECTED.by_id(self.tx, suggested)).values())

    async def add_items(self, items: Collection[Expected]) -> None:
        files = {each.file_id for each in items if each.kind == "file_line"} - self._items.keys()
        loaded = [*items, *(await EXPECTED.by_id(self.tx, files)).values()]
        self._items |= {each.id: each for each in loaded}
        self.matcher.add(loaded)

    async def _look_for(self, found: Mapping[str, list[str]]) -> None:
        wanted = {clue for each in found.values() for clue in each}
        await self.add_items(await store.items_by_clue(self.tx, wanted))

    async def match(self) -> None:
        """The surest way first, and each for all the lines, so that none takes another's match."""
        matcher = self.matcher
        fields = {line.id: clues.in_fields(line) for line in matcher.left()}
        await self._look_for(fields)
        for line_id, found in fields.items():
            matcher.match(line_id, found)

        batches = {e.id: [each[0] for each in e.details] for e in matcher.left() if e.details}
        await self._look_for(batches)
        for line_id in batches:
            matcher.match_details(line_id)

        texts = {line.id: clues.in_text(line) for line in matcher.left()}
        await self._look_for(texts)
        for line_id, found in texts.items():
            matcher.match(line_id, found)
        named = {line.id: fields[line.id] + texts[line.id] for line in matcher.left()}
        await self._add_rivals(named)
        matcher.reconsider({line.id: list(line.clues) for line in matcher.left()} | named)

    async def _add_rivals(self, found: Mapping[str, list[str]]) -> None:
        """The earlier lines that these could displace or reverse."""
        matcher, holders, reversed_clues = self.matcher, set[str](), set[str]()
        for line in matcher.left():
            for item, cents in matcher.quoted(line, found[line.id]):
                if cents == item.amount_cents:
                    holders |= {each.line_id for each in matcher.with_file(item)}
                elif item.kind == "file_line":
                    reversed_clues.add(item.clue)
        await self.add_lines((await LINES.by_id(self.tx, holders - self._lines.keys())).values())
        if reversed_clues:
            await self.add_lines(await store.lines_by_clue(self.tx, reversed_clues))

    async def finish(self, *, person: str = "", reason: str = "") -> None:
        """`person` is the operator who made the matches, if the references did not."""
        tx, matcher = self.tx, self.matcher
        await self.add_lines(
            (await LINES.by_id(tx, matcher.displaced - self._lines.keys())).values()
        )
        near = await store.items_by_amount(tx, filter(matcher.wants_suggestion, matcher.left()))
        await self.add_items(near)
        matcher.suggest(near)
        matcher.suspend_the_rest()

        lines = {key: self._follow(self._lines[key], line) for key, line in matcher.lines.items()}
        matcher.lines = lines
        await LINES.save(tx, lines, loaded=self._lines)
        for item in matcher.items.values():
            if item.is_overdue and item.state != "OPEN":
                matcher.items[item.id] = no_longer_overdue(tx, item)
        await EXPECTED.save(tx, matcher.items, loaded=self._items)
        for item, line_id, cents, code in matcher.sightings:
            reference = "" if item.kind == "file" else item.reference
            seen = Sighting(
                file_id=item.file_id,
                reference=reference,
                amount_cents=abs(cents),
                line_id=line_id,
                return_code=code,
                decided_by=person,
                reason=reason,
            )
            tx.emit("statement.showed", seen, Event(subject_id=item.file_id))

    def _follow(self, before: Line, line: Line) -> Line:
        if not (before.booked_to or before.suggested_id or line.rest_cents):
            return line
        tx, about = self.tx, Event(subject_id=line.id)
        if legs := legs_between(before, line):
            line = replace(line, postings=line.postings + 1)
        self.rebookings[line.id] = rebook(
            tx, line.id, line.postings, legs, line.decided_by, line.reason
        )
        if before.state in _CASES and before.state != line.state:
            tx.clear_case(_CASES[before.state], line.id, about)
        if line.state in _CASES and (legs or before.suggested_id != line.suggested_id):
            why = _CAUSES[line.cause]
            if line.suggested_id:
                why = f"may be {line.suggested_id}, by its amount alone"
            detail = f"A line of {dollars(line.amount_cents)} on {line.booking_date} {why}."
            cause = "" if line.suggested_id else line.cause
            tx.raise_case(_CASES[line.state], line.id, about, detail, line.rest_cents, cause=cause)
        return line


@asynccontextmanager
async def matching(tx: Tx, lines: Iterable[Line]) -> AsyncIterator[Round]:
    """The caller has taken its turn."""
    work = Round(tx)
    await work.add_lines(lines)
    yield work
    await work.finish()


def no_longer_overdue(tx: Tx, item: Expected) -> Expected:
    if item.is_overdue:
        tx.clear_case(_MISSING, item.id, Event(subject_id=item.id))
    return replace(item, is_overdue=False)


async def note_overdue(tx: Tx, *where: Condition) -> bool:
    """Opens the cases of a batch. Whether there were any."""
    items = await store.overdue_items(tx, BATCH_SIZE_MAX, *where)
    await EXPECTED.update(tx, [replace(item, is_overdue=True) for item in items])
    for item in items:
        cents = item.amount_cents - item.itemised_cents
        detail = (
            f"No statement shows {dollars(cents)} for the {item.kind.replace('_', ' ')} of"
            f" {item.day}, which was due by {item.due_day}."
        )
        about = Event(subject_id=item.id)
        tx.raise_case(_MISSING, item.id, about, detail, cents, provider=item.provider)
    return bool(items)
