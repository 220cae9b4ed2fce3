"""What `sparelane audit` prints."""

from collections.abc import Sequence

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane_cli.progress import count
from sparelane_cli.text import print_json, printable


def print_violations(violations: Sequence[Violation], *, as_json: bool) -> None:
    if as_json:
        fields = [field.name for field in Violation.DESCRIPTOR.fields]
        print_json({"violations": [{f: getattr(each, f) for f in fields} for each in violations]})
        return
    for each in violations:
        print(printable(f"Promise {each.promise}: {each.code} {each.about_id}"))
        print(printable(f"  {each.detail}"))
    print(f"{count(len(violations), 'violation')}." if violations else "Promises 1 to 5 hold.")
