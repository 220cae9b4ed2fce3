"""The table of cases against the source, and the docs against the tables."""

import ast
import re
import runpy
from pathlib import Path

from sparelane.provider.rules import RULES
from sparelane_attempts.networks import BECS
from sparelane_reconciler.kinds import KINDS

ROOT = Path(__file__).parents[2]
# These take a kind as their first argument.
TAKE_A_KIND = ("raise_case", "clear_case", "Concern", "WatchCase", "Lateness")


def kinds_in(source):
    """Follows a name to what the file assigns to it."""
    nodes = list(ast.walk(ast.parse(source)))
    assigned = [
        (ast.unparse(node.targets if isinstance(node, ast.Assign) else node.target), node.value)
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
    ]
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        given = call.args[:1] or [each.value for each in call.keywords if each.arg == "kind"]
        if given and ast.unparse(call.func).endswith(TAKE_A_KIND):
            name = rf"\b{given[0].id}\b" if isinstance(given[0], ast.Name) else "$^"
            for value in given + [value for names, value in assigned if re.search(name, names)]:
                yield from re.findall(r"'([A-Z][A-Z_]+)'", ast.unparse(value))


def test_the_table_has_the_kinds_that_the_source_raises():
    sources = [
        path.read_text() for top in ("libs", "services") for path in ROOT.glob(f"{top}/**/*.py")
    ]
    raised = {kind for text in sources if "case" in text.lower() for kind in kinds_in(text)}
    raised |= {row.case for row in (*RULES.values(), *BECS.values())} - {""}

    assert raised >= {"EXCESS_HELD", "UNKNOWN_OUTCOME", "FUNDING_SHORTFALL"}
    assert raised - KINDS.keys() == set(), "Add them to sparelane_reconciler/kinds.py."


def test_a_case_that_the_audit_relies_on_cannot_be_resolved_by_hand():
    relied_on = "UNKNOWN_OUTCOME", "EXCESS_HELD", "UNMATCHED_MONEY", "MERCHANT_DEBT", "REPAID_TWICE"
    assert [name for name in relied_on if KINDS[name].by_hand] == []


def test_the_tables_in_the_docs_are_those_that_the_services_run():
    for path, text in runpy.run_path(ROOT / "docs" / "draw_tables.py")["pages"]():
        assert path.read_text() == text, "Run python docs/draw_tables.py."
