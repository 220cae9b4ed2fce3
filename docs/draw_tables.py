"""Rewrites the tables in these pages from those that the services run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from sparelane.provider.rules import RULES, Rule
from sparelane_attempts.agents.proposal import MOVES
from sparelane_reconciler.kinds import KINDS

_DRAWN = re.compile(r"(?<=<!-- drawn by docs/draw_tables.py -->\n)(\|.*\n)*")
_CAUSES = {
    "deny": "Policy denies it",
    "ask_payer": "Policy asks the payer",
    "authorize": "Policy or the payer allows it",
    "void": "It is refused, expires or gets no lease, its bill changes, or its agent is revoked",
    "charge": "Its attempt is made, or has the money after all",
    "fail": "Its attempt certainly took nothing",
    "settle": "The provider's report shows the money",
    "reverse": "The money goes back",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in (header, *rows))
    return "".join([head, f"|{'---|' * len(header)}\n", *body])


def _age(age: timedelta) -> str:
    return f"{age.days} d" if age.days else f"{age.seconds // 3600} h"


def kinds() -> str:
    return table(
        ["Kind", "Owner", "Meaning", "Maximum age", "Closes by itself when", "By hand"],
        (
            [f"`{name}`", k.owner, k.meaning, _age(k.max_age), k.closes, "yes" * k.by_hand]
            for name, k in KINDS.items()
        ),
    )


def rules() -> str:
    return table(
        [name.capitalize() for name in Rule._fields],
        (
            [cell if isinstance(cell, str) else ", ".join(cell) for cell in rule]
            for rule in dict.fromkeys(RULES.values())
        ),
    )


def budget() -> str:
    origins = defaultdict(list)
    for (stage, trigger), move in MOVES.items():
        if stage != move.target:
            origins[trigger, move].append(stage)
    return table(
        ["From", "When", "Becomes", "The hold", "Event"],
        (
            [", ".join(stages), _CAUSES[trigger], move.target, move.hold, f"`{move.event}`"]
            for (trigger, move), stages in origins.items()
        ),
    )


def pages() -> Iterator[tuple[Path, str]]:
    for name, drawn in ("cases.md", kinds()), ("evidence.md", rules()), ("agents.md", budget()):
        path = Path(__file__).with_name(name)
        before, _, after = _DRAWN.split(path.read_text())
        yield path, before + drawn + after


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
