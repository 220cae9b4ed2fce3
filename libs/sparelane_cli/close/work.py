"""What `close` does, through the REST API."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from sparelane.money import dollars
from sparelane_cli.rest import Api, Json
from sparelane_cli.stack.files import write_private
from sparelane_cli.text import print_columns, print_json, printable

_FILES: Final = ("report", "uncertain-payments", "late-postings")
# Of each list, on a terminal.
_SHOWN_MAX: Final = 20


class Asked(NamedTuple):
    period: str
    decision: Json | None
    confirm: bool
    folder: Path | None
    as_json: bool


async def run_close(asked: Asked, api: Api) -> None:
    period = asked.period or (await api.get("/v1/periods", limit=1))["next_to_close"]
    path = f"/v1/periods/{period}"
    if asked.decision:
        done = await api.post(f"{path}/treatments", asked.decision)
        print(
            f"Treated {done['payments']:,}, for {dollars(done['amount_cents'])}.", file=sys.stderr
        )
    report = await (api.post(f"{path}/close", {}) if asked.confirm else api.get(f"{path}/report"))
    if asked.folder:
        for name in _FILES:
            file = asked.folder / f"{period}-{name}.csv"
            write_private(file, await api.download(f"{path}/{name}.csv"))
            print(f"Wrote {printable(str(file))}.", file=sys.stderr)

    async def read(name: str) -> list[Json]:
        if asked.as_json:
            return [row async for row in api.rows(f"{path}/{name}")]
        return list((await api.get(f"{path}/{name}", limit=_SHOWN_MAX))["data"])

    payments, late = await read("uncertain-payments"), await read("late-postings")
    if asked.as_json:
        print_json({**report, "payments": payments, "postings": late})
    else:
        _print_report(report, payments, late)


def _print_report(report: Json, payments: list[Json], late: list[Json]) -> None:
    print(f"{report['period']} is {report['state']}.")
    _print_table("Trial balance, debits positive", report["trial_balance"], "name balance_cents")
    print(f"\nIn suspense: {dollars(-report['suspense_cents'])}")
    _print_table("Unreconciled", report["unreconciled"], "kind provider cases amount_cents")
    _print_table("Bank statements", report["statements"], "account first_day last_day")
    _print_table(
        "Possible effect of the uncertain payments",
        report["exposures"],
        "treatment debit_account credit_account payments amount_cents",
    )
    _print_table(
        "Uncertain payments",
        [each | {"age_hours": each["age_seconds"] // 3600} for each in payments],
        "payment_id amount_cents payer_id provider age_hours state_at_end state_now treatment",
        report["uncertain_payments"],
    )
    _print_table(
        "Postings that undo an earlier period's",
        late,
        "kind subject_id amount_cents undoes_period undoes_posting_id",
        report["late_postings"],
    )
    print(f"\n{_next_step(report)}")


def _next_step(report: Json) -> str:
    if report["digest"]:
        return f"Closed by {printable(report['closed_by'])}. Digest: {report['digest']}"
    if report["state"] == "CLOSING":
        return "Its close was cut short. It finishes by itself, or now with --confirm."
    if untreated := report["untreated_payments"]:
        return f"This is a preview. Still to treat, with --treat and --reason: {untreated:,}."
    return f"This is a preview. Once it has ended, `close {report['period']} --confirm` closes it."


def _print_table(title: str, rows: Sequence[Json], fields: str, total: int = 0) -> None:
    print(f"\n{title}{'' if rows else ': none'}")
    if rows:
        names = fields.split()
        cells = [
            [dollars(row[n]) if n.endswith("_cents") else _text(row[n]) for n in names]
            for row in rows
        ]
        print_columns([[name.removesuffix("_cents").upper() for name in names], *cells])
    if total > len(rows):
        print(f"and {total - len(rows):,} more, which --csv and --json give")


def _text(value: object) -> str:
    return "-" if value in (None, "") else str(value)
