import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

compare = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "released" / "compare.py"))


def revisions(root, body, revision="bills_2"):
    path = root / "services" / "bills" / "migrations" / "bills_2.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "from sparelane.runtime.migrate import build_index, run_sql\n"
        f"revision = {revision!r}\ndef upgrade(): {body}\n"
    )
    return compare.read_revisions(root)


@pytest.mark.parametrize(
    ("sql", "rule"),
    [
        ("ALTER TABLE bills ADD note text", None),
        ("ALTER TABLE bills ADD tries bigint NOT NULL DEFAULT 0", None),
        ("ALTER TABLE bills ADD CONSTRAINT paid CHECK (amount_cents > 0) NOT VALID", None),
        (
            "CREATE TABLE notes (id text); CREATE INDEX ON notes (id); CALL append_only('notes')",
            None,
        ),
        ("-- squawk-ignore ban-drop-column\nALTER TABLE bills DROP unused", None),
        ("ALTER TABLE bills ADD note text NOT NULL", "adding-required-field"),
        ("ALTER TABLE bills DROP reason", "ban-drop-column"),
        ("DROP TABLE bills", "ban-drop-table"),
        ("ALTER TABLE bills RENAME reason TO why", "renaming-column"),
        ("ALTER TABLE bills ALTER version TYPE numeric", "changing-column-type"),
        ("ALTER TABLE bills ALTER collect_at SET NOT NULL", "adding-not-nullable-field"),
        ("ALTER TABLE bills ADD CHECK (amount_cents > 0)", "constraint-missing-not-valid"),
        ("CREATE INDEX ON bills (reason)", "require-concurrent-index-creation"),
    ],
)
def test_a_new_revision_may_only_add(tmp_path, sql, rule):
    faults = list(compare.migration_faults(revisions(tmp_path, f"run_sql({sql!r})"), {}))
    assert [rule in fault for fault in faults] == [True] if rule else faults == []


def test_a_revision_keeps_its_name_its_form_and_what_it_ran(tmp_path):
    def faults(now, released):
        return " ".join(compare.migration_faults(now, released))

    index = "build_index('by_reason', 'bills (reason)')"
    released = compare.digests(revisions(tmp_path, index))
    assert faults(revisions(tmp_path, f"{index}  # Reworded."), released) == ""
    assert "Add a revision" in faults(revisions(tmp_path, "run_sql('SELECT')"), released)
    assert "Add a revision" in faults({}, released)
    assert "of its own" in faults(revisions(tmp_path, f"{index}; run_sql('SELECT')"), {})
    assert "named as its file" in faults(revisions(tmp_path, index, "bills_3"), {})


def test_a_contract_may_gain_a_field_but_not_lose_one(tmp_path):
    image = tmp_path / "image.binpb"
    subprocess.run([compare.BUF, "build", compare.CONTRACTS, "-o", image], check=True)
    contracts = FileDescriptorSet.FromString(image.read_bytes())
    messages = (message for file in contracts.file for message in file.message_type)
    bill = next(message for message in messages if message.name == "Bill")

    def faults():
        image.write_bytes(contracts.SerializeToString())
        return list(compare.contract_faults(image, compare.CONTRACTS))

    bill.field.add(name="note", json_name="note", number=999, type="TYPE_STRING")
    assert faults() == []
    del bill.field[0]
    (fault,) = faults()
    assert 'field "1" with name "id" on message "Bill" was deleted' in fault
