"""Holds the contracts and migrations to those of the last release, which are kept beside this.

python released/compare.py IMAGE.binpb            fails on what that release would not survive
python released/compare.py IMAGE.binpb --renew    takes this checkout for the last release
"""

import hashlib
import json
import runpy
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock, patch

ROOT = Path(__file__).parents[1]
CONTRACTS = ROOT / "released" / "contracts.binpb.gz"
MIGRATIONS = ROOT / "released" / "migrations.json"
BUF, SQUAWK = (Path(sys.executable).with_name(name) for name in ("buf", "squawk"))

# `migrate` sets both timeouts itself. The rest are about taste, and harm no running release.
_EXCUSED = "require-lock-timeout,require-statement-timeout,prefer-bigint-over-int"


class Revision(NamedTuple):
    name: str
    scripts: list[str]
    indexes: list[str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self).encode()).hexdigest()


def read_revision(path: Path) -> Revision:
    """What it would run. Alembic's own operations raise, as they have no database here."""
    run_sql, build_index = Mock(), Mock()
    with patch.multiple("sparelane.runtime.migrate", run_sql=run_sql, build_index=build_index):
        module = runpy.run_path(str(path))
        module["upgrade"]()
    return Revision(
        module["revision"],
        [call.args[0] for call in run_sql.mock_calls],
        [str(call) for call in build_index.mock_calls],
    )


def read_revisions(root: Path) -> dict[str, Revision]:
    paths = (
        each for top in ("libs", "services") for each in root.glob(f"{top}/**/migrations/*.py")
    )
    return {str(path.relative_to(root)): read_revision(path) for path in sorted(paths)}


def digests(revisions: Mapping[str, Revision]) -> dict[str, str]:
    return {path: revision.digest for path, revision in revisions.items()}


def migration_faults(
    revisions: Mapping[str, Revision], released: Mapping[str, str]
) -> Iterator[str]:
    now = digests(revisions)
    for path in (path for path, digest in released.items() if now.get(path) != digest):
        yield f"{path}: databases have run this as it was released. Add a revision instead."
    for path, revision in revisions.items():
        if revision.name != Path(path).stem:
            yield f"{path}: a revision is named as its file is."
        if revision.indexes and revision.scripts:
            yield f"{path}: build_index commits, so it needs a revision of its own."
        if path not in released and revision.scripts:
            options = "--assume-in-transaction", "--pg-version=15.0", f"--exclude={_EXCUSED}"
            command = SQUAWK, *options, "--reporter=gcc", f"--stdin-filepath={path}"
            yield from _complaints(command, ";\n".join(revision.scripts))


def contract_faults(image: Path, released: Path) -> Iterator[str]:
    config = ROOT / "protos" / "buf.yaml"
    return _complaints((BUF, "breaking", image, "--against", released, "--config", config))


def _complaints(command: Iterable[str | Path], given: str = "") -> Iterator[str]:
    done = subprocess.run(list(command), input=given, capture_output=True, text=True)
    if done.returncode:
        yield (done.stdout + done.stderr).strip()


def main(image: Path, *, renew: bool) -> None:
    revisions = read_revisions(ROOT)
    if renew:
        subprocess.run([BUF, "build", image, "--exclude-source-info", "-o", CONTRACTS], check=True)
        MIGRATIONS.write_text(json.dumps(digests(revisions), indent=2) + "\n")
    released = json.loads(MIGRATIONS.read_text())
    if faults := [*contract_faults(image, CONTRACTS), *migration_faults(revisions, released)]:
        sys.exit(
            "\n".join([*faults, "The last release may not survive this: see docs/releases.md"])
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), renew=sys.argv[2:] == ["--renew"])
