"""`bench webhooks`: the sender alone, working off one endpoint's backlog."""

import time
from collections import Counter

from sparelane.batches import batches
from sparelane_cli.bench.lifecycle import START, expect
from sparelane_cli.bench.receiver import receiving
from sparelane_cli.bench.result import WebhooksResult
from sparelane_cli.bench.usage import measuring
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Payer, rehearse


async def bench_webhooks(rows: int) -> WebhooksResult:
    """The events are written first and then resent, so that no other service is at work."""
    async with receiving() as receiver, rehearse(START) as rehearsal:
        say(f"Writing {count(rows, 'event')} to the feed")
        payers = [Payer(f"Customer {n}", 1000, [("card", f"ok:{n}")]) for n in range(rows)]
        merchant = await rehearsal.add_merchant("Merchant", payers)
        await rehearsal.advance(rehearsal.today)
        feed = merchant.rows("/v1/events", type="mandate.created")
        mandate_ids = {event["id"]: event["data"]["id"] async for event in feed}
        endpoint_id = await receiver.subscribe(merchant, "mandate.created")

        say(f"Timing {count(rows, 'webhook')} from the queue to the delivery log")
        pids = rehearsal.stack.ready.pids
        async with measuring({name: pids[name] for name in ("notifier", "postgres")}) as processes:
            started = time.perf_counter()
            for batch in batches(mandate_ids):
                resends = [{"endpoint_id": endpoint_id, "event_id": each} for each in batch]
                await merchant.post("/v1/webhook-endpoints/batch-resend", {"resends": resends})
            await rehearsal.advance(rehearsal.today)
            seconds = time.perf_counter() - started
        if rehearsal.stack.ready.pids != pids:
            raise Failure("A process died during the run, so its figures mean nothing.")

        say("Checking what arrived against the feed and the delivery log")
        receiver.expect(rows)
        expect("webhooks", Counter(receiver.received), Counter(mandate_ids.values()))
        log = merchant.rows("/v1/webhook-deliveries", outcome="DELIVERED")
        logged = [delivery["event_id"] async for delivery in log]
        expect("logged deliveries", Counter(logged), Counter(mandate_ids.keys()))
        violations = await rehearsal.count_violations()
    return WebhooksResult(
        rows=rows,
        seconds=round(seconds, 3),
        ms_per_delivery=round(seconds * 1000 / rows, 3),
        violations=violations,
        processes=processes,
    )
