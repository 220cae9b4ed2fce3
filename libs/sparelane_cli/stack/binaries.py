"""Finds the servers' programs. Run as a module, it prints the packages that are missing."""

import re
import shutil
from pathlib import Path

from sparelane_cli.errors import Failure

# Debian and Homebrew keep PostgreSQL off the PATH, and Debian keeps nats-server in sbin.
FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "usr/sbin",
)
PACKAGES = {"postgres": "postgresql", "nats-server": "nats-server"}


def find_program(name: str) -> Path | None:
    """The newest packaged version, or else the one on the PATH."""
    packaged = [path for folder in FOLDERS for path in Path("/").glob(f"{folder}/{name}")]
    if packaged:
        return max(packaged, key=lambda path: [int(n) for n in re.findall(r"\d+", str(path))])
    on_path = shutil.which(name)
    return Path(on_path).resolve() if on_path else None


def require_program(name: str) -> Path:
    if path := find_program(name):
        return path
    package = PACKAGES.get(name, "postgresql")
    raise Failure(f"{name} is not installed. Install the package {package}, or use ./run.")


if __name__ == "__main__":
    print(*(package for name, package in PACKAGES.items() if not find_program(name)))
