"""Writes docs/states.md from the services' own transition tables."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from sparelane.provider.rules import RULES
from sparelane_attempts.dispute import MOVES as DISPUTE_MOVES
from sparelane_attempts.mandate import MOVES as MANDATE_MOVES
from sparelane_attempts.states import ARRIVALS as ATTEMPTS
from sparelane_bills.states import MOVES as BILL_MOVES
from sparelane_ledger.collection import MOVES as COLLECTION_MOVES
from sparelane_payouts.account import MOVES as ACCOUNT_MOVES
from sparelane_payouts.disbursement import ARRIVALS as OUTGOING

PAGE = Path(__file__).with_name("states.md")


def diagram(moves: Iterable[tuple[str, str, str]]) -> str:
    labels = defaultdict(list)
    for source, label, target in moves:
        if source != target:
            labels[source, target].append(label)
    arrows = (f"    {a} --> {b}: {', '.join(names)}\n" for (a, b), names in labels.items())
    return f"```mermaid\nstateDiagram-v2\n{''.join(arrows)}```"


def page() -> str:
    bills, money, mandates, disputes, accounts = (
        diagram((state, why, move.target) for (state, why), move in moves.items())
        for moves in (BILL_MOVES, COLLECTION_MOVES, MANDATE_MOVES, DISPUTE_MOVES, ACCOUNT_MOVES)
    )
    payments = diagram(
        (status, said, rule.becomes[0])
        for (status, said), rule in RULES.items()
        if len(rule.becomes) == 1
    )
    shown = "\n".join(
        f"| {status} | {a.state} | {a.execution} | {a.outcome or ''} |"
        f" {OUTGOING[status].payout_state} | {OUTGOING[status].refund_state} |"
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

Charges, payouts and refunds share one machine, moved by what the provider says. A return
that arrives first passes through SUCCEEDED. A payment that was never sent can also be withdrawn,
from CREATED to FAILED. The dispatcher moves it from CREATED to SUBMITTED.

{payments}

The API shows each status as follows. An attempt's outcome is SETTLED once its charge is in the
provider's report. One that is refused after PENDING has execution ACCEPTED and outcome FAILED, and
one that is disputed has outcome REVERSED.
A payout is a DRAFT until the ledger has reserved its money.

| Status | Attempt | Execution | Outcome | Payout | Refund |
|---|---|---|---|---|---|
{shown}

## Collection

{money}

## Dispute

{disputes}

## Payout account

{accounts}
"""


if __name__ == "__main__":
    PAGE.write_text(page())
