import sys

import pytest
from command_line import sparelane
from merchant_server import closing
from standardwebhooks import Webhook

from sparelane_cli.bench import lifecycle
from sparelane_cli.bench.receiver import receiving
from sparelane_cli.errors import Failure
from sparelane_cli.stack.names import SERVICES
from sparelane_notifier.webhooks.courier import Courier


@pytest.mark.slow
async def test_a_tiny_lifecycle_is_timed_beside_its_baseline():
    sizes = "--bills=20", "--merchants=3", "--stored=10"
    ended = await sparelane("bench", "lifecycle", *sizes, "--json")

    assert ended.status == 0, ended.stderr
    result = ended.json
    assert (result["bills"], result["webhooks"], result["violations"]) == (20, 20, 0)
    assert result["per_second"] == pytest.approx(20 / result["seconds"], abs=0.2)
    ratio = result["per_second"] / result["baseline_per_second"]
    assert result["ratio"] == pytest.approx(ratio, rel=0.1, abs=0.01)
    assert set(result["processes"]) == {*SERVICES, "postgres", "nats"}
    assert all(usage["peak_memory_mb"] for usage in result["processes"].values())
    assert result["processes"]["postgres"]["cpu_seconds"] > 0


@pytest.mark.slow
async def test_intake_is_timed_beside_an_empty_route_and_in_each_kind_of_batch():
    ended = await sparelane("bench", "intake", "--bills", "64", "--json")

    assert (ended.status, ended.json["violations"]) == (0, 0), ended.stderr
    result = ended.json
    assert 0 < result["ratio"] < 1
    baselines = {name: each["baseline_per_second"] for name, each in result["batches"].items()}
    assert baselines == dict.fromkeys(("rest", "grpc", "file"), result["per_second"])


@pytest.mark.slow
async def test_a_collection_is_timed_alone_and_submissions_during_a_run():
    ended = await sparelane("bench", "latency", "--calls", "3", "--bills", "600", "--json")

    assert (ended.status, ended.json["violations"]) == (0, 0), ended.stderr
    result, run = ended.json, ended.json["during_run"]
    assert result["ratio"] == pytest.approx(result["submit_ms"] / result["collect_ms"], abs=0.01)
    assert 0 < run["median_ms"] <= run["p99_ms"]


@pytest.mark.slow
async def test_an_idle_stack_is_measured():
    ended = await sparelane("bench", "idle", "--seconds", "1", "--json")

    assert (ended.status, ended.json["violations"]) == (0, 0), ended.stderr
    assert set(ended.json["processes"]) == {*SERVICES, "postgres", "nats"}


@pytest.mark.slow
async def test_proposals_are_timed_beside_bill_submissions():
    ended = await sparelane("bench", "proposals", "--calls", "64", "--json")

    assert (ended.status, ended.json["violations"]) == (0, 0), ended.stderr
    for rates in ended.json, ended.json["alone"]:
        ratio = rates["per_second"] / rates["baseline_per_second"]
        assert rates["ratio"] == pytest.approx(ratio, rel=0.05, abs=0.01)


@pytest.mark.slow
async def test_the_webhook_sender_is_timed_alone():
    ended = await sparelane("bench", "webhooks", "--rows", "200", "--json")

    assert ended.status == 0, ended.stderr
    result = ended.json
    assert (result["rows"], result["violations"]) == (200, 0)
    assert result["ms_per_delivery"] == pytest.approx(result["seconds"] * 1000 / 200, abs=0.01)
    assert result["processes"]["notifier"]["peak_memory_mb"] > 0


async def test_a_webhook_with_a_wrong_signature_is_not_counted():
    class Merchant:
        async def post(self, path, terms):
            return {"id": "whe_1", "secret": "whsec_c2VjcmV0"}

    body = b'{"data": {"id": "bill_1"}}'
    async with receiving() as receiver, closing(Courier(sandbox=True)) as courier:
        await receiver.subscribe(Merchant(), "bill.collected")
        for secret in b"another", b"secret":
            await courier.post(f"{receiver.url}/0", "evt_1", body, [Webhook(secret)])

    assert receiver.received == ["bill_1"]
    with pytest.raises(Failure, match="1 webhooks were verified, not 2"):
        receiver.expect(2)


@pytest.mark.slow
async def test_a_run_with_other_charges_than_expected_has_no_result(monkeypatch):
    async def no_baseline(stack, bills):
        return None

    def backup_first(*given):
        case = make_case(*given)
        return case._replace(payer=case.payer._replace(methods=case.payer.methods[::-1]))

    make_case = lifecycle._case
    monkeypatch.setattr(lifecycle, "run_baseline", no_baseline)
    monkeypatch.setattr(lifecycle, "_case", backup_first)

    with pytest.raises(Failure, match=r"provider's charges are wrong\. 1 missing.*hard_decline"):
        await lifecycle.bench_lifecycle(10)


async def test_a_missing_baseline_is_named_before_any_work(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "dbos", None)

    with pytest.raises(Failure, match="`bench` extra"):
        await lifecycle.bench_lifecycle(10)
    assert capsys.readouterr().err == ""


@pytest.mark.slow
async def test_single_bills_are_timed_during_a_run():
    ended = await sparelane("bench", "fairness", "--bills", "50", "--json")

    assert ended.status == 0, ended.stderr
    result = ended.json
    assert (result["bills"], result["violations"]) == (50, 0)
    assert 0 < result["median_seconds"] <= result["worst_seconds"]


@pytest.mark.slow
async def test_a_tiny_ledger_run_is_timed_beside_bare_sql():
    sizes = "--seconds", "0.1", "--entries", "400", "--bills", "3"
    ended = await sparelane("bench", "ledger", *sizes, "--json")

    assert ended.status == 0, ended.stderr
    result = ended.json
    assert (result["transfers"] >= 1000, result["violations"]) == (True, 0)
    ratio = result["per_second"] / result["baseline_per_second"]
    assert result["ratio"] == pytest.approx(ratio, abs=0.01)
    assert [each["entries"] for each in result["balances"]] == [4, 400]
    assert [each["bills"] for each in result["payouts"]] == [1, 3]
    assert all(each["ledger_peak_mb"] and each["gateway_peak_mb"] for each in result["payouts"])


@pytest.mark.slow
async def test_ten_times_the_load_is_shed_and_every_bill_is_accounted_for():
    ended = await sparelane("bench", "overload", "--seconds", "1", "--json")

    assert ended.status == 0, ended.stderr
    assert ended.json["statuses"].keys() == {"200", "429"}
    assert ended.json["quiet_statuses"].keys() == {"200"}
    assert ended.json["violations"] == 0
    first, _, _, last = ended.json["peak_memory_mb"]
    assert last < first * 1.1


@pytest.mark.slow
async def test_an_outage_beyond_the_breakers_limit_is_one_incident_that_clears():
    ended = await sparelane("bench", "outage", "--payments", "60", "--json")

    assert ended.status == 0, ended.stderr
    names = "uncertain", "incidents", "merchant_events", "violations"
    assert [ended.json[name] for name in names] == [60, 1, 20, 0]


@pytest.mark.slow
async def test_a_tiny_statement_is_timed_at_two_sizes():
    result = (await sparelane("bench", "statements", "--lines", "2500", "--json")).json
    assert [(run["lines"], run["matched"]) for run in result["runs"]] == [(250, 244), (2500, 2450)]
    assert (result["violations"], result["peak_memory_mb"] > 0) == (0, True)


@pytest.mark.slow
async def test_telemetry_is_timed_against_none():
    ended = await sparelane("bench", "telemetry", "--bills", "20", "--pairs", "1", "--json")

    assert ended.status == 0, ended.stderr
    result = ended.json
    assert (result["ratios"], result["violations"]) == ([result["ratio"]], 0)
    assert result["spans_per_run"] > 0


@pytest.mark.slow
async def test_every_page_and_list_is_read_at_two_sizes():
    ended = await sparelane("bench", "reads", "--bills", "1200", "--repeats", "1", "--json")

    assert ended.status == 0, ended.stderr
    result = ended.json
    assert (result["baseline_bills"], result["bills"], result["violations"]) == (200, 1200, 0)
    names = {read["name"] for read in result["reads"]}
    assert {"/dashboard/…/payouts/…", "/pay/…", "/v1/bills?state=FAILED (operator)"} <= names
    assert any(name.startswith("/console/") for name in names)
