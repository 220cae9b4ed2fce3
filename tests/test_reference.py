import re
import runpy
from pathlib import Path
from typing import get_args

from sparelane.provider.aba import file
from sparelane.provider.store import CorrectionState
from sparelane.runtime.catalogue import DECLARED, TYPES
from sparelane.runtime.contracts import RPCS
from sparelane_attempts import setup
from sparelane_notifier.webhooks.catalogue import CATALOGUE
from sparelane_payouts.disbursement import ARRIVALS

ROOT = Path(__file__).parents[1]
# The types that the source makes from a state's name.
FORMED = {
    "bank_file": set(get_args(file.State)) - {"PREPARING"},
    "correction": get_args(CorrectionState),
    "setup": set(get_args(setup.State)) - {"OPEN"},
    "refund": {"waiting", "queued", *(arrival.refund_state for arrival in ARRIVALS.values())},
}
# A kind of posting and the first row of a proposal's history, which are named like events.
NOT_EVENTS = {"payout.arrived", "proposal.created"}


def test_the_reference_is_that_of_the_protos_and_has_every_call_and_event(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    pages = runpy.run_path(ROOT / "docs" / "draw_reference.py")["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert stale == [], "run .venv/bin/python docs/draw_reference.py"
    grpc, events = pages.values()
    for rpc in RPCS:
        assert f"\n| `{rpc.descriptor.name}` " in grpc
        assert f"\n| `{rpc.request.DESCRIPTOR.name}` |" in grpc
    assert [name for name in TYPES if f"`{name}`" not in events] == []


def test_the_catalogue_has_just_the_events_that_the_source_names():
    folders = "services", "libs/sparelane/runtime", "libs/sparelane/provider"
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    # Providers and AP2 have dotted names of their own, and pages have files.
    elsewhere = re.compile(r"/(stripe/|gocardless/|ap2|web/)")
    source = "".join(
        path.read_text() for path in paths if not elsewhere.search(str(path.relative_to(ROOT)))
    )

    formed = set(re.findall(r'emit\(\s*f"(\w+)\.\{', source))
    named = {f"{family}.{state.lower()}" for family in formed for state in FORMED[family]}
    named |= set(re.findall(r'emit\(\s*"([\w.]+)"', source))
    families = "|".join({name.partition(".")[0] for name in TYPES | named})
    named |= set(re.findall(rf'"((?:{families})\.(?!html|txt)[a-z_]+)"', source))
    assert named - NOT_EVENTS == TYPES, "see protos/sparelane/events/v1/events.proto"


def test_the_merchants_feed_takes_its_events_as_they_are_declared():
    taken = {(by, name, data.DESCRIPTOR.full_name) for name, (by, data) in CATALOGUE.items()}
    assert taken <= DECLARED
