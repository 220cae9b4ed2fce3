"""Rewrites the tables in docs/cases.md and docs/evidence.md from those that the services run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from sparelane.provider.rules import RULES, Rule
from sparelane_reconciler.kinds import KINDS

_DRAWN = re.compile(r"(?<=<!-- drawn by docs/draw_tables.py -->\n)(\|.*\n)*")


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


def pages() -> Iterator[tuple[Path, str]]:
    for name, drawn in ("cases.md", kinds()), ("evidence.md", rules()):
        path = Path(__file__).with_name(name)
        before, _, after = _DRAWN.split(path.read_text())
        yield path, before + drawn + after


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
