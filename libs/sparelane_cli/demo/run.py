"""Plays a script on a private stack."""

import asyncio
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Final

import msgspec

from sparelane.importing.kinds import Bills
from sparelane_cli.demo.script import from_file, made_up_month
from sparelane_cli.demo.summary import describe, read_summary
from sparelane_cli.demo.tour import prepare_tour
from sparelane_cli.errors import Failure
from sparelane_cli.importing.engine import import_file
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Rehearsal, rehearse
from sparelane_cli.stack import dev

# How far ahead a merchant usually sends a bill.
LEAD: Final = timedelta(days=10)


async def run_demo(file: Path | None, *, keep: bool, as_json: bool) -> None:
    script = from_file(file) if file else made_up_month()
    async with rehearse(script.first_due - LEAD) as rehearsal:
        merchant = await rehearsal.add_merchant("Demo merchant", script.payers)
        say(f"Gave {count(len(script.payers), 'customer')} a sandbox mandate")
        await merchant.create_all("bills", script.bills)
        accepted, rejected = len(script.bills), 0
        if file:
            imported = await import_file(merchant, Bills(), file, keep_rejects=False)
            accepted, rejected = imported.accepted, imported.rejected
        if not accepted:
            raise Failure(f"No row of {file} could be used.")
        say(f"Submitted {count(accepted, 'row')} on {rehearsal.today}")
        await _run_clock(rehearsal, script.last_due)

        summary = await read_summary(
            merchant,
            rehearsal.operator,
            rejected=rejected,
            violations=await rehearsal.count_violations(),
        )
        say("")
        print(msgspec.json.encode(summary).decode() if as_json else describe(summary), flush=True)
        if keep:
            say(f"\n{dev.describe(rehearsal.stack)}\n  Merchant key  {merchant.key}")
            say(f"\n{await prepare_tour(rehearsal, merchant, script)}")
            say(f"Try: sparelane status --data {rehearsal.stack.data}")
            # A signal is how this is meant to end.
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
    if summary.violations:
        raise Failure("The audit found violations.")


async def _run_clock(rehearsal: Rehearsal, last_due: date) -> None:
    start = rehearsal.today
    days = (last_due - start).days
    say(f"Running the clock for {count(days, 'day')}, to the last due date, {last_due}")
    stride = timedelta(days=7 if days < 100 else 30)
    # The last due date may be on a row that was amended or refused.
    while rehearsal.today + stride < last_due and await rehearsal.waiting_for():
        await rehearsal.advance(rehearsal.today + stride)
        say(f"  {rehearsal.today}  day {(rehearsal.today - start).days:,} of {days:,}")
    await rehearsal.finish(last_due)
    say(f"  {rehearsal.today}  paid out and reconciled")
