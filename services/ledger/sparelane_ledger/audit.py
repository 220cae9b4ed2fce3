"""Promise 5, checked inside the ledger: what is kept for speed agrees with the entries."""

from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane.runtime.audit import check_guards
from sparelane.runtime.database import Tx

_GUARDS: Final = ("balanced", "in_open_period", "allocated_once", "allocations_are_kept")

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
        """SELECT coalesce(merchant_id || '/' || account, account_id::text),
            coalesce(balance_cents, 0) - coalesce(cents, 0)
        FROM balances FULL JOIN (
            SELECT account_id, sum(amount_cents) AS cents FROM entries GROUP BY account_id
        ) sums ON account_id = id""",
    ),
    (
        "RUNNING_BALANCE_DIFFERS",
        "The posting's running balances are {} off the entries before them.",
        """SELECT * FROM (
            SELECT posting_id, abs(balance_cents - amount_cents - lag(balance_cents, 1, 0::bigint)
                OVER (PARTITION BY account_id ORDER BY posted_at, number)) AS cents
            FROM entries
        ) steps WHERE cents != 0""",
    ),
    (
        "POSTING_MISSING",
        "Entries of {} name a posting that is not on record.",
        """SELECT posting_id, abs(amount_cents) FROM entries
        WHERE NOT EXISTS (SELECT FROM postings WHERE id = posting_id)""",
    ),
    (
        "CLOSED_PERIOD_CHANGED",
        "The account's entries in the closed period are {} off what was frozen.",
        # A frozen balance closes its own period, and opens the next.
        """SELECT period || '/' || coalesce(merchant_id || '/' || account, account_id::text), cents
        FROM (
            SELECT period, account_id, -balance_cents AS cents FROM closed_balances
            UNION ALL SELECT (SELECT min(period) FROM closed_periods WHERE period > frozen.period),
                account_id, balance_cents FROM closed_balances frozen
            UNION ALL SELECT (SELECT array_agg(period ORDER BY ends_at) FROM closed_periods)[
                1 + width_bucket(posted_at, ARRAY(SELECT ends_at FROM closed_periods ORDER BY 1))
            ], account_id, sum(amount_cents) FROM entries
            WHERE posted_at < (SELECT max(ends_at) FROM closed_periods) GROUP BY 1, 2
        ) parts LEFT JOIN balances ON id = account_id WHERE period IS NOT NULL""",
    ),
    (
        "SHORTFALL_DIFFERS",
        "The kept shortfall is {} off the debts, write-offs and funding.",
        """SELECT 'platform_funding', -cents FROM shortfall
        UNION ALL SELECT 'platform_funding', balance_cents FROM balances
        WHERE account IN ('write_off', 'platform_funding')
        UNION ALL SELECT 'platform_funding', greatest(sum(balance_cents), 0) FROM balances
        WHERE account IN ('merchant_available', 'merchant_reserve') GROUP BY merchant_id""",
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
    for plan in "seqscan", "hashjoin":
        await tx.db.exec_driver_sql(f"SET LOCAL enable_{plan} = on")
    for code, detail, amounts in _SUMS:
        rows = await tx.db.exec_driver_sql(
            f"SELECT id, sum(cents) AS cents FROM ({amounts}) amounts(id, cents)"
            " GROUP BY id HAVING sum(cents) != 0"
        )
        for row in rows:
            said = detail.format(dollars(int(row.cents)))
            violations.append(Violation(promise=5, code=code, about_id=row.id, detail=said))
    return violations
