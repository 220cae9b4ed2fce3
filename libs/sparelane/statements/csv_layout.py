"""Works out what the columns of a bank's CSV mean, from its header or else from its first rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, permutations
from typing import Final

from sparelane.statements.csv_cells import is_day, minor_or_none, read_day
from sparelane.statements.currencies import parse_currency
from sparelane.statements.model import StatementError

Row = tuple[int, list[str]]

COLUMNS_MAX: Final = 100
# The titles for each meaning, best first.
_TITLES: Final = {
    meaning: titles.split(", ")
    for meaning, titles in {
        "date": "booking date, posting date, post date, posted date, date, transaction date, "
        "trans date, tran date, txn date, entered date, date entered, process date, "
        "processed date, date processed, effective date, date and time, date time, "
        "transaction date time, time, value date, settled date",
        "value_date": "value date, effective date, settled date",
        "settled": "settled date, processed on",
        "amount": "amount, transaction amount, net amount, total, value",
        "debit": "debit, debits, debit amount, amount debit, withdrawal, withdrawals, "
        "withdrawal amount, money out, paid out, dr, out",
        "credit": "credit, credits, credit amount, amount credit, deposit, deposits, "
        "deposit amount, money in, paid in, cr, in",
        "side": "dr cr, cr dr, debit credit, credit debit, debit credit indicator, direction",
        "balance": "balance, running balance, account balance, balance amount",
        "account": "account number, bsb account number, account no, bank account, account, "
        "account name",
        "bsb": "bsb, bsb number",
        "currency": "currency, currency code, ccy",
        "type": "transaction type, tran type, type, transaction code, tran code",
        "status": "status, transaction status",
        "bank_reference": "transaction id, bank reference, receipt number, receipt no",
        "reference": "reference, customer reference, lodgement reference, payment reference, "
        "reference number, reference no, ref, serial, cheque, cheque number",
    }.items()
}
_TEXT = re.compile("description|narrati|details|particulars|payee|memo")
_SIGN = re.compile(r"[-+(\N{MINUS SIGN}]|[CD]R", re.I)
DEBIT_WORDS: Final = {"dr", "d", "db", "debit", "withdrawal", "out"}
CREDIT_WORDS: Final = {"cr", "c", "credit", "deposit", "in"}


@dataclass(frozen=True)
class Layout:
    places: dict[str, int]
    texts: tuple[int, ...]
    # Of the header, or of the first row where there is none.
    line_number: int
    header: list[str] | None = None
    # What a title such as "Amount (AUD)" says.
    currency: str | None = None
    # Some banks write debits with a minus, and some without.
    debit_sign: int = -1
    # No amount in the first rows is negative.
    is_unsigned: bool = False

    def cell(self, cells: list[str], meaning: str) -> str:
        place = self.places.get(meaning, COLUMNS_MAX)
        return cells[place] if place < len(cells) else ""


def find_layout(top: list[Row]) -> Layout | None:
    """None if no row is a header or a transaction."""
    layout = next(filter(None, (read_header(*row) for row in top)), None) or _infer(top)
    if not layout:
        return None
    rows = [cells for number, cells in top if number >= layout.line_number]
    rows = [cells for cells in rows if is_day(layout.cell(cells, "date"))]

    def signs(meaning: str) -> list[bool]:
        amounts = (minor_or_none(layout.cell(cells, meaning)) for cells in rows)
        return [amount > 0 for amount in amounts if amount]

    places = dict(layout.places)
    # Where no amount has a sign, a column of Debit and Credit gives it.
    if is_unsigned := "amount" in places and all(signs("amount")):
        typed = [places["type"]] if "type" in places else []
        for place in typed if layout.header else (*typed, *layout.texts):
            words = {cells[place].lower() for cells in rows if place < len(cells)}
            if words & DEBIT_WORDS or (words and words <= CREDIT_WORDS and place in typed):
                places.setdefault("side", place)
    if not any(layout.cell(cells, "settled") for cells in rows):
        places.pop("settled", None)
    debits = signs("debit")
    debit_sign = 1 if 2 * sum(debits) < len(debits) else -1
    return replace(layout, places=places, debit_sign=debit_sign, is_unsigned=is_unsigned)


def read_header(number: int, cells: list[str]) -> Layout | None:
    titles = [
        " ".join(
            re.findall("[a-z]+", re.sub(r"\([^()]*\)|\baud\b", "", cell.lower().replace("_", " ")))
        )
        for cell in cells
    ]
    places = {
        meaning: titles.index(title)
        for meaning, wanted in _TITLES.items()
        if (title := next((each for each in wanted if each in titles), None))
    }
    if "debit" in places and "credit" in places:
        places.pop("amount", None)
        money = places["debit"]
    elif "amount" in places:
        places.pop("debit", None)
        places.pop("credit", None)
        money = places["amount"]
    else:
        return None
    if "date" not in places:
        return None
    for meaning in ("date", "amount", "debit", "credit", "balance"):
        if meaning in places and titles.count(titles[places[meaning]]) > 1:
            raise StatementError(f"two columns are both the {meaning}; remove one", number)
    stated = re.search(r"\(([A-Z]{3})\)|\b(AUD)\b", cells[money])
    if stated:
        # Beside such a title, a currency column is about what was spent abroad.
        places.pop("currency", None)
    texts = tuple(place for place, title in enumerate(titles) if _TEXT.search(title))
    return Layout(
        places, texts, number, cells, parse_currency(stated[1] or stated[2]) if stated else None
    )


def _infer(top: list[Row]) -> Layout | None:
    dated = [
        (number, cells, days[0])
        for number, cells in top
        if (days := [place for place, cell in enumerate(cells) if is_day(cell)])
        and any(minor_or_none(cell) is not None and not is_day(cell) for cell in cells)
    ]
    if not dated:
        return None
    day_places = [place for _, _, place in dated]
    day = max(day_places, key=day_places.count)
    first = next(number for number, _, place in dated if place == day)
    rows = [cells for _, cells, place in dated if place == day]
    places, texts = {"date": day}, []
    numbers: dict[int, list[int | None]] = {}
    marked, empty = [], []
    for place in range(max(map(len, rows))):
        column = [cells[place] if place < len(cells) else "" for cells in rows]
        if place == day:
            continue
        if not (filled := list(filter(None, column))):
            empty.append(place)
            continue
        amounts = [minor_or_none(cell) for cell in column]
        if all(map(is_day, filled)):
            places.setdefault("value_date", place)
        elif {cell.lower() for cell in column} <= DEBIT_WORDS | CREDIT_WORDS:
            places.setdefault("type", place)
        elif all(re.fullmatch(r"[0-9][0-9 -]{5,}", cell) for cell in filled) and (
            place < day or (len(filled) > 1 and len(set(column)) == 1)
        ):
            places.setdefault("account", place)
        # By majority, so that a damaged amount is an error and does not disqualify its column.
        elif 2 * sum(amount is not None for amount in amounts) >= len(filled):
            numbers[place] = amounts
            if not all(cell.isdigit() for cell in filled):
                marked.append(place)
        else:
            texts.append(place)
    if not (money := _by_balance(numbers) or _by_position(numbers, marked)):
        raise _needs_header("which column is the amount", first)
    if (at := money.get("amount")) is not None and "type" not in places:
        beside = [place for place in empty if abs(place - at) == 1]
        # It may be either one of a debit and a credit column.
        if beside and not any(_SIGN.search(cells[at]) for cells in rows if at < len(cells)):
            balances = numbers[money["balance"]] if "balance" in money else []
            if not (
                sign := _sign_by_balance([cells[day] for cells in rows], numbers[at], balances)
            ):
                raise _needs_header("whether the amounts are debits or credits", first)
            debit, credit = (at, beside[-1]) if sign < 0 else (beside[0], at)
            money = {"debit": debit, "credit": credit, "balance": money["balance"]}
    texts += numbers.keys() - money.values()
    return Layout(places | money, tuple(sorted(texts)), first)


def _needs_header(doubt: str, line_number: int) -> StatementError:
    return StatementError(
        f"the file has no header, and its rows do not show {doubt}; add a header such as "
        "Date,Description,Debit,Credit,Balance",
        line_number,
    )


def _sign_by_balance(
    days: list[str], amounts: list[int | None], balances: list[int | None]
) -> int | None:
    """Equal debits read backwards are credits, so the dates have a say in the order."""
    rows = [(a or 0, b) for a, b in zip(amounts, balances, strict=False) if b is not None]
    first, last = read_day(days[0]), read_day(days[-1])
    orders = [rows] * (first <= last) + [rows[::-1]] * (first >= last)
    signs = {
        sign
        for sign in (1, -1)
        for order in orders
        if 2 * sum(b1 + sign * a == b2 for (_, b1), (a, b2) in pairwise(order)) >= len(rows) > 0
    }
    return signs.pop() if len(signs) == 1 else None


def _readings(numbers: dict[int, list[int | None]]) -> Iterator[tuple[dict[str, int], list[int]]]:
    """Each way to take amounts from the columns."""
    for place, amounts in numbers.items():
        yield {"amount": place}, [amount or 0 for amount in amounts]
    for debit, credit in permutations(numbers, 2):
        pairs = list(zip(numbers[debit], numbers[credit], strict=True))
        if not any(out and into for out, into in pairs):
            yield {"debit": debit, "credit": credit}, [(b or 0) - abs(a or 0) for a, b in pairs]


def _by_balance(numbers: dict[int, list[int | None]]) -> dict[str, int] | None:
    """The reading under which some column is a running balance for most rows."""
    # No bank has more, and every pair is tried.
    numbers = dict(list(numbers.items())[:8])
    best, best_score = None, 0
    for places, amounts in _readings(numbers):
        for place in numbers.keys() - places.values():
            known = [(a, b) for a, b in zip(amounts, numbers[place], strict=True) if b is not None]
            steps = list(pairwise(known))
            score = max(
                sum(b1 + a2 == b2 != b1 for (_, b1), (a2, b2) in steps),
                sum(b2 + a1 == b1 != b2 for (a1, b1), (_, b2) in steps),
            )
            is_after = place > max(places.values())
            if is_after and score > best_score and 2 * score > len(steps):
                best, best_score = places | {"balance": place}, score
    return best


def _by_position(numbers: dict[int, list[int | None]], marked: list[int]) -> dict[str, int] | None:
    """Banks put the amount before the balance. Bare digits may be a reference instead."""
    if not numbers or len(marked) > 2:
        return None
    first, *others = numbers
    if None in numbers[first] and others:
        return None
    if first not in marked and marked:
        return None
    balance = [place for place in marked if place != first]
    return {"amount": first} | ({"balance": balance[0]} if balance else {})
