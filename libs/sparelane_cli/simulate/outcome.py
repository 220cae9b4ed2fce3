"""What came of one seed."""

import msgspec


class Finding(msgspec.Struct, frozen=True):
    # 0 for an error that a service logged.
    promise: int
    code: str
    about_id: str
    detail: str


class Outcome(msgspec.Struct, frozen=True):
    seed: int
    bills: int
    faults: dict[str, int]
    violations: list[Finding]
    digest: str
    # Told only if there are violations.
    story: list[str]
