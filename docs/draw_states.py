"""Writes docs/states.md from the services' own transition tables."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from sparelane.provider.evidence import RULES
from sparelane_attempts.mandate import MOVES as MANDATE_MOVES
from sparelane_attempts.states import ARRIVALS as ATTEMPTS
from sparelane_bills.states import MOVES as BILL_MOVES
from sparelane_ledger.collection import MOVES as COLLECTION_MOVES
from sparelane_payouts.payout import ARRIVALS as PAYOUTS

PAGE = Path(__file__).with_name("states.md")


def diagram(moves: Iterable[tuple[str, str, str]]) -> str:
    labels = defaultdict(list)
    for source, label, target in moves:
        if source != target:
            labels[source, target].append(label)
    arrows = (f"    {a} --> {b}: {', '.join(names)}\n" for (a, b), names in labels.items())
    return f"```mermaid\nstateDiagram-v2\n{''.join(arrows)}```"


def page() -> str:
    bills = diagram((state, why, move.target) for (state, why), move in BILL_MOVES.items())
    money = diagram((state, why, move.target) for (state, why), move in COLLECTION_MOVES.items())
    mandates = diagram((state, why, move.target) for (state, why), move in MANDATE_MOVES.items())
    payments = diagram(
        (status, said, rule.path[0])
        for (status, said), rule in RULES.items()
        if len(rule.path) == 1
    )
    shown = "\n".join(
        f"| {status} | {a.state} | {a.execution} | {a.outcome or ''} | {PAYOUTS[status].state} |"
        for status, a in ATTEMPTS.items()
    )
    return f"""\
# States

`python docs/draw_states.py` draws this page from the tables that the services run. Moves that
leave a state unchanged are not drawn.

## Bill

COLLECTING means that a lease is out. COLLECTED says nothing of the payout.

{bills}

## Mandate

{mandates}

## Payment

Charges and payouts share one machine, moved by what the provider says. A return or chargeback
that arrives first passes through SUCCEEDED. A payment that was never sent can also be withdrawn,
from CREATED to FAILED. The dispatcher moves it from CREATED to SUBMITTED.

{payments}

The API shows each status as follows. An attempt's outcome is SETTLED once its charge is in the
provider's report. One that is refused after PENDING has execution ACCEPTED and outcome FAILED. A
payout is a DRAFT until the ledger has reserved its money.

| Status | Attempt | Execution | Outcome | Payout |
|---|---|---|---|---|
{shown}

## Collection

{money}
"""


if __name__ == "__main__":
    PAGE.write_text(page())
