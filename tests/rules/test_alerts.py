import re

import yaml
from command_line import run
from monitoring import ALERTS, FOLDER, QUERIES, ROOT
from programs import needs


@needs("promtool")
async def test_each_alert_is_quiet_until_its_trouble_comes_and_then_fires():
    ended = await run("promtool", "test", "rules", FOLDER / "alerts_test.yaml")

    assert ended.status == 0, ended.stdout + ended.stderr
    tests = yaml.safe_load((FOLDER / "alerts_test.yaml").read_text())["tests"]
    seen = {(c["alertname"], "exp_alerts" in c) for t in tests for c in t["alert_rule_test"]}
    assert seen == {(alert["alert"], fires) for alert in ALERTS for fires in (False, True)}


@needs("promtool")
async def test_prometheus_can_read_every_query_of_the_dashboard(tmp_path):
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))

    ended = await run("promtool", "check", "rules", tmp_path / "rules.yaml")

    assert ended.status == 0, ended.stdout + ended.stderr


def test_each_alert_leads_to_its_own_entry_in_the_runbook():
    entries = re.findall(r"^### (.+)\n\n`(\w+)`", (ROOT / "docs/runbook.md").read_text(), re.M)

    assert {
        name: "docs/runbook.md#" + re.sub(r"[^\w ]", "", title.lower()).replace(" ", "-")
        for title, name in entries
    } == {alert["alert"]: alert["annotations"]["runbook"] for alert in ALERTS}
