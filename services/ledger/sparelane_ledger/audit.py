"""Promise 5, checked inside the ledger: what is kept for speed agrees with the entries."""

from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane.runtime.audit import check_guards
from sparelane.runtime.database import Tx

_GUARDS: Final = ("balanced", "allocated_once", "allocations_are_kept")

# Each query gives ids and amounts, which must sum to zero for every id. One statement sees one
# snapshot, so these hold while the ledger is at work too.
_SUMS: Final = (
    (
        "POSTING_UNBALANCED",
        "The posting's entries sum to {}.",
        "SELECT posting_id, amount_cents FROM entries",
    ),
    (
        "BALANCE_DIFFERS",
        "The kept balance is {} off its entries.",
        """SELECT merchant_id || '/' || account, balance_cents FROM balances
        UNION ALL SELECT merchant_id || '/' || account, -amount_cents FROM entries""",
    ),
    (
        "AVAILABLE_NOT_ALLOCATED",
        "The unpaid allocations are {} off the available balance.",
        """SELECT merchant_id, gross_cents - fee_cents FROM allocations WHERE payout_id = ''
        UNION ALL SELECT merchant_id, balance_cents FROM balances
        WHERE account = 'merchant_available'""",
    ),
    (
        "IN_TRANSIT_NOT_RESERVED",
        "The reservations are {} off the balance in transit.",
        """SELECT merchant_id, amount_cents FROM reservations WHERE state = 'HELD'
        UNION ALL SELECT merchant_id, balance_cents FROM balances
        WHERE account = 'merchant_in_transit'""",
    ),
)


async def check_books(tx: Tx) -> list[Violation]:
    violations = await check_guards(_GUARDS, tx)
    # Unlike every other statement here, these read whole tables.
    await tx.db.exec_driver_sql("SET LOCAL enable_seqscan = on")
    for code, detail, amounts in _SUMS:
        rows = await tx.db.exec_driver_sql(
            f"SELECT id, sum(cents) AS cents FROM ({amounts}) amounts(id, cents)"
            " GROUP BY id HAVING sum(cents) != 0"
        )
        for row in rows:
            said = detail.format(dollars(int(row.cents)))
            violations.append(Violation(promise=5, code=code, about_id=row.id, detail=said))
    return violations
