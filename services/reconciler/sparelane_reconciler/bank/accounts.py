"""Which of the platform's bank accounts a file is for.

Lines are known again only within their account, so a guess here could count money twice.
"""

from collections.abc import Iterable
from typing import Final

from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane_reconciler.bank.clues import clue_of
from sparelane_reconciler.bank.records import Account

_FIRST_NAME: Final = "main"


class Chooser:
    def __init__(self, accounts: Iterable[Account], named: str, *, is_new: bool) -> None:
        self.accounts = {account.id: account for account in accounts}
        self._named = named
        # The first import has nothing to be mistaken for.
        self._may_add = is_new or not self.accounts
        self._chosen: dict[str, str] = {}

    @property
    def chosen(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._chosen.values()))

    def choose(self, given: str) -> str:
        """`given` is the file's number for it, if any. Raises Refusal."""
        if given not in self._chosen:
            self._chosen[given] = self._choose(clue_of(given).lstrip("0")[:60])
        return self._chosen[given]

    def _choose(self, number: str) -> str:
        holder = next((each.id for each in self.accounts.values() if number in each.numbers), "")
        if self._named and (holder not in ("", self._named) or (self._chosen and not holder)):
            raise self._refusal(f"The file has account {number}, which is not {self._named!r}.")
        if holder:
            return holder
        if not (name := self._named or number):
            if len(self.accounts) == 1 and not self._may_add:
                return next(iter(self.accounts))
            if self.accounts:
                raise self._refusal("The file names no account, so say which it is for.")
            name = _FIRST_NAME
        if name not in self.accounts and not self._may_add:
            raise self._refusal(
                f"Nothing has been imported for account {name!r}. Say which account it is, or"
                " that it is a new one."
            )
        account = self.accounts.get(name, Account(id=name))
        self.accounts[name] = replace(account, numbers=(*account.numbers, *filter(None, [number])))
        return name

    def _refusal(self, detail: str) -> Refusal:
        known = ", ".join(list(self.accounts)[:20])
        return Refusal("INVALID_ARGUMENT", "UNKNOWN_ACCOUNT", f"{detail} The accounts: {known}.")
