"""Which line is which expected movement. A reference decides; an amount only suggests."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Final, NamedTuple

from sparelane.rows import replace
from sparelane_reconciler.bank import clues
from sparelane_reconciler.bank.records import Expected, Line

SUGGESTION_DAYS: Final = 14
# A shorter reference could agree by chance, so it counts only with the right amount.
_TELLING: Final = 8


class Sighting(NamedTuple):
    """What the owner of a bank file has to be told."""

    item: Expected
    line_id: str
    # As the bank shows it.
    cents: int
    return_code: str = ""


def return_of(item: Expected, day: date) -> Expected:
    return Expected(
        id=f"{item.id}/return",
        kind="return",
        amount_cents=-item.amount_cents,
        reference=item.reference,
        clue=item.clue,
        day=day,
        provider=item.provider,
        file_id=item.file_id,
    )


def legs_between(before: Line, after: Line) -> dict[str, int]:
    legs: Counter[str] = Counter()
    for sign, line in (-1, before), (1, after):
        if line.booked_to:
            legs["bank"] += sign * line.rest_cents
            legs[line.booked_to] -= sign * line.rest_cents
    return {account: cents for account, cents in legs.items() if cents}


def _is_decided(line: Line) -> bool:
    return bool(line.decided_by) or line.state == "EXPLAINED"


class Matcher:
    """Holds lines and expected movements, so that each decision sees those before it."""

    def __init__(self) -> None:
        self.lines: dict[str, Line] = {}
        self.items: dict[str, Expected] = {}
        self.sightings: list[Sighting] = []
        # Lines whose suggestion has gone to another.
        self.displaced: set[str] = set()
        self._by_clue: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, items: Iterable[Expected]) -> None:
        for item in items:
            if item.id not in self.items:
                self.items[item.id] = item
                for clue in {item.clue, item.other_clue} - {""}:
                    self._by_clue[clue].append(item.id)

    def left(self) -> list[Line]:
        return [line for line in self.lines.values() if line.state != "MATCHED"]

    def is_open(self, item: Expected) -> bool:
        """A file's money shows once: as the file, or as its lines."""
        return not item.is_itemised and all(e.state != "MATCHED" for e in self.with_file(item))

    def would_settle(self, item: Expected) -> bool:
        """Whether to show it would be the first word that its payments have succeeded."""
        return not any(each.is_booked for each in self.with_file(item))

    def match(self, line_id: str, found: Sequence[str], *, may_return: bool = False) -> None:
        line = self.lines[line_id]
        if item := self._find(line, found, line.rest_cents, may_return=may_return):
            self.show(item, line, line.return_code)
            self.account_for(line, [item.id], item.amount_cents)

    def match_details(self, line_id: str, *, may_return: bool = False) -> None:
        line, left = self.lines[line_id], []
        taken, cents_taken = [], 0
        for clue, cents, code in line.details:
            if item := self._find(line, [clue], cents, may_return=may_return):
                self.show(item, line, code)
                taken.append(item.id)
                cents_taken += cents
            else:
                left.append((clue, cents, code))
        if taken:
            self.account_for(replace(line, details=tuple(left), cause=""), taken, cents_taken)

    def quoted(self, line: Line, found: Sequence[str]) -> list[tuple[Expected, int]]:
        """The movements whose amount a line or its details show, each with the sign shown."""
        for parts in [(found, line.rest_cents)], [([e[0]], e[1]) for e in line.details]:
            if alike := [
                (item, cents)
                for named, cents in parts
                for item in self._named(named)
                if item.kind != "return" and abs(item.amount_cents) == abs(cents)
            ]:
                return alike
        return []

    def with_file(self, item: Expected) -> list[Expected]:
        file = self.items.get(item.file_id) if item.kind == "file_line" else None
        return [item, file] if file else [item]

    def reconsider(self, found: Mapping[str, Sequence[str]]) -> None:
        """For what plain matching has left. A return comes last, as it cannot be taken back."""
        for line in self.left():
            for item, cents in self.quoted(line, found.get(line.id, ())):
                if cents == item.amount_cents and not (
                    self.is_open(item) or line.cause == "amount"
                ):
                    for each in self.with_file(item):
                        self._release(each)
        self._match_again(found, may_return=False)
        self._cancel_reversals(found)
        self._match_again(found, may_return=True)
        for line in self.left():
            self._doubt(line, found.get(line.id, ()))

    def _match_again(self, found: Mapping[str, Sequence[str]], *, may_return: bool) -> None:
        for line in self.left():
            self.match(line.id, found.get(line.id, ()), may_return=may_return)
            self.match_details(line.id, may_return=may_return)

    def _release(self, item: Expected) -> None:
        """A line of another amount gives way, unless a person has explained the difference."""
        line = self.lines.get(item.line_id)
        if line is None or line.state == "EXPLAINED":
            return
        if (line.cause, line.expected_ids) == ("amount", (item.id,)):
            self.items[item.id] = replace(item, state="OPEN", line_id="")
            freed = replace(line, expected_ids=(), cause="unknown")
            self.account_for(freed, (), -item.amount_cents)

    def _cancel_reversals(self, found: Mapping[str, Sequence[str]]) -> None:
        """The bank has taken back a line that it showed too often, and the payment stands."""
        shown = defaultdict(list)
        for line in self.left():
            quoted = self.quoted(line, found.get(line.id, ()))
            # A line with no details is one payment, however many it names.
            for item, cents in quoted[: len(line.details) or 1]:
                if item.kind == "file_line":
                    shown[item.clue, cents].append(line.id)
        undone: defaultdict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
        for (clue, cents), line_ids in shown.items():
            for line_id in line_ids[: len(shown.get((clue, -cents), ()))]:
                undone[line_id][clue, cents] += 1
        for line_id, parts in undone.items():
            line, total = self.lines[line_id], sum(cents for _, cents in parts.elements())
            left = []
            for detail in line.details:
                parts[detail[:2]] -= 1
                if parts[detail[:2]] < 0:
                    left.append(detail)
            self.account_for(replace(line, details=tuple(left)), (), total)

    def _doubt(self, line: Line, found: Sequence[str]) -> None:
        """For a line whose reference is known, and which matches nothing all the same."""
        if line.expected_ids or _is_decided(line) or line.rest_cents != line.amount_cents:
            return
        named = self._named([clue for clue in found if len(clue) >= _TELLING])
        alike = [each for each in named if each.amount_cents * line.amount_cents > 0]
        if any(each.amount_cents == line.amount_cents for each in alike):
            self.lines[line.id] = replace(line, cause="duplicate")
        elif len(alike) == 1 and self.is_open(item := alike[0]):
            if item.kind == "file_line" and line.cause != "amount":
                self.sightings.append(Sighting(item, line.id, line.amount_cents))
            self.lines[line.id] = line = replace(line, cause="amount")
            # Under half of it is more likely a fee for the movement, which is still to come.
            if 2 * abs(line.amount_cents) >= abs(item.amount_cents):
                # The ledger has the expected amount, or will, so only the difference is left.
                self.show(item, line, is_exact=False)
                self.account_for(line, [item.id], item.amount_cents)

    def suggest(self, candidates: Iterable[Expected]) -> None:
        """The ledger may count such a line already, so it stays out of suspense."""
        by_amount = defaultdict(list)
        for each in candidates:
            if (item := self.items[each.id]).state == "OPEN":
                by_amount[item.amount_cents].append(item)
        for line in filter(self.wants_suggestion, self.left()):
            alike = by_amount.get(line.rest_cents, [])
            apart = [abs((each.day - line.booking_date).days) for each in alike]
            near = [
                (alike[n].due_day is None, days, n)
                for n, days in enumerate(apart)
                if days <= SUGGESTION_DAYS
            ]
            if near:
                item = alike.pop(min(near)[-1])
                self.items[item.id] = replace(item, state="SUGGESTED", line_id=line.id)
                self.lines[line.id] = replace(
                    line, state="SUGGESTED", suggested_id=item.id, booked_to=""
                )

    def wants_suggestion(self, line: Line) -> bool:
        return not (_is_decided(line) or line.cause == "duplicate" or self._is_suggested(line))

    def suspend_the_rest(self) -> None:
        for line in self.left():
            if not line.rest_cents:
                self.account_for(line, (), 0)
                continue
            if line.state != "EXPLAINED" and not self._is_suggested(line):
                line = replace(line, state="UNMATCHED", suggested_id="", booked_to="suspense")
            found = clues.in_fields(line) + clues.in_text(line) + [d[0] for d in line.details]
            self.lines[line.id] = replace(
                line, cause=line.cause or "unknown", clues=tuple(dict.fromkeys(found))
            )

    def show(
        self, item: Expected, line: Line | None, return_code: str = "", *, is_exact: bool = True
    ) -> None:
        line_id = line.id if line else ""
        if item.state == "SUGGESTED":
            self.displaced.add(item.line_id)
        is_booked = item.is_booked or (is_exact and item.kind == "file_line")
        item = replace(item, state="MATCHED", line_id=line_id, is_booked=is_booked)
        self.items[item.id] = item
        if line and is_exact and item.file_id:
            code = clues.return_code(return_code, line.text) if item.kind == "return" else ""
            self.sightings.append(Sighting(item, line_id, item.amount_cents, code))
        if item.kind == "file_line" and (file := self.items.get(item.file_id)):
            if file.state == "SUGGESTED":
                self.displaced.add(file.line_id)
            cents = file.itemised_cents + is_exact * item.amount_cents
            file = replace(file, state="OPEN", line_id="", is_itemised=True, itemised_cents=cents)
            self.items[file.id] = file
            if cents == file.amount_cents:
                self.items[file.id] = replace(file, state="MATCHED")
                self.sightings.append(Sighting(file, line_id, cents))

    def account_for(
        self, line: Line, item_ids: Sequence[str], cents: int, *, person: str = "", reason: str = ""
    ) -> None:
        """What follows is in the name of `person`, or else of nobody."""
        line = replace(self.drop_suggestion(line), decided_by=person, reason=reason)
        line = replace(
            line, expected_ids=(*line.expected_ids, *item_ids), rest_cents=line.rest_cents - cents
        )
        if not line.rest_cents:
            line = replace(line, state="MATCHED", cause="", booked_to="", clues=(), details=())
        self.lines[line.id] = line

    def drop_suggestion(self, line: Line) -> Line:
        if self._is_suggested(line):
            item = self.items[line.suggested_id]
            self.items[item.id] = replace(item, state="OPEN", line_id="")
        return replace(line, suggested_id="") if line.suggested_id else line

    def _is_suggested(self, line: Line) -> bool:
        item = self.items.get(line.suggested_id)
        return item is not None and (item.state, item.line_id) == ("SUGGESTED", line.id)

    def _named(self, found: Sequence[str]) -> list[Expected]:
        ids = dict.fromkeys(each for clue in found for each in self._by_clue.get(clue, ()))
        return [self.items[each] for each in ids]

    def _find(
        self, line: Line, found: Sequence[str], cents: int, *, may_return: bool
    ) -> Expected | None:
        named = self._named(found)
        for item in named:
            if item.amount_cents == cents and self.is_open(item):
                return item
        for item in named:
            # The bank is the first to tell of this return.
            if may_return and item.kind == "file_line" and item.amount_cents == -cents:
                returned = return_of(item, line.booking_date)
                if returned.id not in self.items:
                    self.items[item.id] = replace(item, is_booked=True)
                    self.add([returned])
                    return returned
        return None
