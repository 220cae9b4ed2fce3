"""The OTEL_* settings, each in a process that does nothing else."""

import asyncio
import sys
from collections import Counter

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from collector import log_records, spans, total
from command_line import run

from sparelane.runtime import exports
from sparelane.runtime.settings import Misconfigured
from sparelane_cli.bench.collector import Collector, collecting

# A batch of 2,000 bills, of which the first turns uncertain, and a try that is rolled back.
WORK = """
from sparelane.core.v1.core_pb2 import Event
from sparelane.runtime import exports, faults, metrics, telemetry
exports.LAST_EXPORT_SECONDS = %s
with exports.exporting("bills"):
    with telemetry.serving("batch", {}, is_batch=True):
        call = telemetry.current_traceparent()
    bills = [telemetry.branch("bill", call) for _ in range(2000)]
    first = Event(subject_id="bill_1", traceparent=bills[0])
    kept, lost = telemetry.Steps(), telemetry.Steps()
    for steps, name in (kept, "kept"), (lost, "lost"):
        steps.insist("UNKNOWN", first)
        steps.record(name, first)
    kept.end()
    metrics.add("webhooks", "stripe", "first", 3)
    faults.log.info("done")
"""


async def work(*, last_export_seconds=60, **variables):
    variables = {f"OTEL_{name}": value for name, value in variables.items()}
    return await run(sys.executable, "-c", WORK % last_export_seconds, **variables)


@pytest.fixture
async def collector():
    async with collecting() as collector:
        yield collector


async def test_by_default_one_bill_in_a_hundred_is_sampled_and_linked_to_its_batch(collector):
    await work(EXPORTER_OTLP_ENDPOINT=collector.url)

    found = spans(collector)
    (call,) = (span for span in found if span.name == "batch")
    bills = [span for span in found if span.name == "bill"]
    # Chance puts it outside these bounds less than once in ten million runs.
    assert 2 <= len({span.trace_id for span in bills}) == len(bills) <= 50
    assert all(span.links == [(call.trace_id, call.id)] for span in bills)


async def test_trouble_is_traced_whatever_the_sampler_and_only_once_it_commits(collector):
    await work(EXPORTER_OTLP_ENDPOINT=collector.url, TRACES_SAMPLER="always_off")

    assert Counter(span.name for span in spans(collector)) == {"UNKNOWN": 1, "kept": 1}


async def test_all_three_signals_go_by_http_with_the_operators_headers_and_name(collector):
    async def receive(request):
        assert request.headers["x-team"] == "payments"
        collector.keep(request.match_info["signal"], await request.read())
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/{signal}", receive)
    async with TestServer(app) as server:
        await work(
            EXPORTER_OTLP_ENDPOINT=server.make_url("/"),
            EXPORTER_OTLP_PROTOCOL="http/protobuf",
            EXPORTER_OTLP_HEADERS="x-team=payments",
            SERVICE_NAME="billing",
        )

    assert {span.service for span in spans(collector)} == {"billing"}
    assert [record.body.string_value for record in log_records(collector)] == ["done"]
    assert total(collector, "webhooks") == 3


async def test_a_collector_that_never_answers_does_not_keep_a_process_alive(silent):
    """If anything waited for an export, this would take a day."""
    ended = await work(
        last_export_seconds="exports.LAST_EXPORT_SECONDS",
        EXPORTER_OTLP_ENDPOINT=silent.url,
        EXPORTER_OTLP_TIMEOUT=86_400,
        TRACES_SAMPLER="always_on",
    )

    assert ended.status == 0, ended.stderr


@pytest.fixture
async def silent(monkeypatch):
    async def never(*arguments):
        await asyncio.Event().wait()

    monkeypatch.setattr(Collector, "_export", never)
    async with collecting() as collector:
        yield collector


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"TRACES_EXPORTER": "zipkin"}, "OTEL_TRACES_EXPORTER must be otlp or none"),
        ({"LOGS_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "http/json"}, "or http/protobuf"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)

    with pytest.raises(Misconfigured, match=cause):
        exports.choose_exporter(next(iter(variables)).partition("_")[0])
