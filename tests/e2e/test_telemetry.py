"""What a collector and Prometheus see of a stack that samples nothing by chance."""

import json
import re
from collections import defaultdict
from types import SimpleNamespace

import pytest
from collector import log_records, plain, spans, until_heard
from monitoring import QUERIES
from prometheus_client.parser import text_string_to_metric_families
from world import pick, refusal, run_world

from sparelane_cli.bench.collector import collecting
from sparelane_cli.stack.names import SERVICES

TRACE_ID, CALLERS_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TOKENS = ("ok", "timeout_then_success", "stale_failure", "wrong_amount", "unknown_forever")


@pytest.fixture(scope="module")
async def story():
    """One bill whose caller samples it, and a batch with a bill for each token, all paid out."""
    async with collecting() as collector:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
            patch.setenv("OTEL_TRACES_SAMPLER_ARG", "1e-12")
            for processor in "BSP", "BLRP":
                patch.setenv(f"OTEL_{processor}_SCHEDULE_DELAY", "200")
            async with run_world(settings={"METRICS_LISTEN": "127.0.0.1:0"}) as world:
                yield await tell(SimpleNamespace(world=world, collector=collector))
                assert await world.violations() == []


async def tell(story):
    world, due = story.world, story.world.day(4)
    story.merchant = merchant = await world.merchant()
    customer = await merchant.customer()
    await merchant.mandate(customer, "hard_decline", "ok")
    headers = {"traceparent": f"00-{TRACE_ID}-{CALLERS_SPAN}-01"}
    terms = merchant.terms(customer, due_date=due)
    story.sampled = (await merchant.send("POST", "/v1/bills", json=terms, headers=headers)).json()
    bills = await merchant.bills([[token] for token in TOKENS], due_date=due)
    await world.advance(days=7)
    story.bills, story.trace_ids = dict(zip(TOKENS, bills, strict=True)), {}
    for token, bill in story.bills.items():
        story.trace_ids[token] = (await merchant.timeline(bill))[0]["trace_id"]
    return story


async def whole_trace(story, trace_id, *wanted):
    """Waits for the named spans and for all parents, which may come from another process."""

    def is_whole():
        found = spans(story.collector, trace_id)
        ids = {"", CALLERS_SPAN, *(span.id for span in found)}
        named = {f"{span.service}: {span.name}" for span in found}
        return named >= set(wanted) and all(span.parent_id in ids for span in found)

    await until_heard(story.collector, is_whole)
    return spans(story.collector, trace_id)


def logged(story, service):
    lines = (story.world.stack.data / f"logs/{service}.log").read_text().splitlines()
    return [json.loads(line) for line in lines]


async def test_one_connected_trace_follows_a_bill_and_is_linked_to_its_payouts(story):
    found = await whole_trace(
        story,
        TRACE_ID,
        "gateway: POST /v1/bills",
        "bills: sparelane.bills.v1.BillService/CreateBill",
        "bills: lease.issued",
        "attempts: provider send",
        "attempts: observe provider_webhook",
        "attempts: observe statement",
        "bills: bill.collected",
        "notifier: process notice.issued",
        "ledger: collection.eligible",
        "ledger: allocated to payout",
        "reconciler: process collection.eligible",
    )

    (root,) = (span for span in found if span.parent_id in ("", CALLERS_SPAN))
    assert (root.service, root.parent_id) == ("gateway", CALLERS_SPAN)
    sends = [span.facts for span in found if span.name == "provider send"]
    assert pick(sends, "sparelane.state") == ["declined", "succeeded"]
    assert set(pick(sends, "sparelane.bill_id")) == {story.sampled["id"]}
    ((payouts_trace, linked),) = next(s.links for s in found if s.name == "allocated to payout")
    of_payout = await whole_trace(
        story, payouts_trace, "ledger: allocate", "payouts: provider send", "payouts: payout"
    )
    assert TRACE_ID in dict(next(span.links for span in of_payout if span.id == linked))
    timeline = await story.merchant.timeline(story.sampled)
    assert set(pick(timeline, "trace_id")) == {TRACE_ID, payouts_trace}


@pytest.mark.parametrize(
    ("token", "root", "later"),
    [
        (
            "timeout_then_success",
            "UNKNOWN",
            ["bills: bill.collected", "ledger: collection.eligible"],
        ),
        ("stale_failure", "DOUBTED", ["attempts: provider look_up", "ledger: allocated to payout"]),
        ("wrong_amount", "MISMATCH", ["reconciler: case.opened"]),
        ("unknown_forever", "UNKNOWN", ["reconciler: look_up.due", "attempts: provider look_up"]),
    ],
)
async def test_a_payment_in_trouble_is_traced_from_then_on(story, token, root, later):
    found = await whole_trace(story, story.trace_ids[token], *later)

    assert [(s.service, s.name) for s in found if not s.parent_id] == [("attempts", root)]
    assert "bill.received" not in {span.name for span in found}


async def test_each_bill_of_a_batch_has_a_trace_and_an_unsampled_one_sends_nothing(story):
    await whole_trace(story, TRACE_ID, "ledger: allocated to payout")

    assert len(set(story.trace_ids.values())) == len(TOKENS)
    assert spans(story.collector, story.trace_ids["ok"]) == []


async def test_a_case_and_its_log_lines_give_the_bills_trace(story):
    bill_id, trace_id = story.bills["wrong_amount"]["id"], story.trace_ids["wrong_amount"]

    cases = await story.merchant.list("/v1/cases", bill_id=bill_id)

    assert set(pick(cases, "trace_id")) == {trace_id}
    line = next(each for each in logged(story, "attempts") if each.get("bill_id") == bill_id)
    assert (line["trace_id"], line["merchant_id"]) == (trace_id, story.merchant.id)

    def exported():
        return [r for r in log_records(story.collector) if r.span_id.hex() == line["span_id"]]

    await until_heard(story.collector, exported)
    record = exported()[0]
    assert (record.body.string_value, record.trace_id.hex()) == (line["message"], trace_id)
    assert plain(record.attributes)["sparelane.bill_id"] == bill_id


async def scrape(story):
    samples = defaultdict(list)
    for service in SERVICES:
        (address,) = re.findall(r"metrics on ([\d.:]+)", str(logged(story, service)))
        page = await story.world.http.get(f"http://{address}/metrics")
        for family in text_string_to_metric_families(page.text):
            for sample in family.samples:
                samples[sample.name].append(sample)
    return samples


async def test_every_metric_and_label_that_an_alert_or_a_panel_names_is_exported(story):
    samples = await scrape(story)

    for query in QUERIES:
        selectors = re.findall(r"\b((?:sparelane|\w+_server)_\w+)(?:{([^}]*)})?", query)
        assert selectors, query
        for name, matchers in selectors:
            assert samples[name], name
            grouped = ", ".join(re.findall(r"by \((.*?)\)", query))
            named = {*re.findall(r"\w+", grouped), *re.findall(r"(\w+)[=!]", matchers)}
            assert named <= samples[name][0].labels.keys(), query
            for label, values in re.findall(r'\b(kind|owner|state|cause)[=!~]+"(.*?)"', matchers):
                assert set(values.split("|")) <= {each.labels[label] for each in samples[name]}


async def test_the_gauges_give_what_the_api_does(story):
    world, merchant = story.world, story.merchant
    assert refusal(await merchant.send("GET", "/v1/status")) == (403, "PERMISSION_DENIED")
    assert (await world.http.get("/pay/a-secret-token")).status_code == 404
    due_at = world.now.fromisoformat(story.bills["unknown_forever"]["collect_at"])
    age_seconds = (world.now - due_at).total_seconds()

    samples = await scrape(story)

    def total(name, **wanted):
        return sum(s.value for s in samples[name] if wanted.items() <= s.labels.items())

    services = (await world.operator.get("/v1/status"))["services"]
    assert pick(services, "service", "up", "lag") == [(name, True, 0) for name in SERVICES]
    assert total("sparelane_service_up") == total("sparelane_broker_connected") == len(SERVICES)
    assert (total("sparelane_events_lag"), total("sparelane_breaker_open")) == (0, 0)
    assert (total("sparelane_leases_out"), total("sparelane_leases_age_seconds")) == (
        2,
        age_seconds,
    )
    cases = await world.operator.list("/v1/cases", state="OPEN")
    assert total("sparelane_cases_open") == len(cases) > 0
    assert total("sparelane_cases_cents") == sum(pick(cases, "amount_cents"))
    requests = "http_server_request_duration_seconds_count"
    assert total(requests, http_route="/v1/status", http_response_status_code="403") == 1
    assert total(requests, http_route="/v1/bills/batch") == 1
    assert "a-secret-token" not in str(samples)
