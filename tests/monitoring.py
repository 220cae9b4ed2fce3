"""The alert rules and the dashboard, as they are shipped."""

import json
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "k8s/monitoring"

ALERTS = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]
_PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
QUERIES = [alert["expr"] for alert in ALERTS] + [
    target["expr"].replace("$__rate_interval", "5m")
    for panel in _PANELS
    for target in panel.get("targets", ())
]
