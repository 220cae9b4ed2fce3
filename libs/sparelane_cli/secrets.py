"""`sparelane secrets`: makes and rotates a deployment's keys, as a folder of files."""

import json
import secrets
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from sparelane_cli.errors import Failure
from sparelane_cli.stack.files import write_private
from sparelane_cli.stack.names import SERVICES

if TYPE_CHECKING:
    import trustme

_HOLDERS: Final = ("operator", *SERVICES)
_SERVICE_KEY: Final = "SPARELANE_SERVICE_KEY"
_ENCRYPTION_KEY: Final = "SPARELANE_ENCRYPTION_KEY"
_OLD_ENCRYPTION_KEY: Final = "SPARELANE_OLD_ENCRYPTION_KEY"
_DIGESTS: Final = "SPARELANE_KEY_DIGESTS"


def make_secrets(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="What is there already is kept.")],
    rotate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Give a service or `operator` new keys beside the old."),
    ] = None,
    retire: Annotated[
        bool, typer.Option("--retire", help="Drop the keys that --rotate replaced.")
    ] = False,
    certificates: Annotated[
        bool,
        typer.Option("--certificates", help="Also make an authority and certificates, to develop."),
    ] = False,
) -> None:
    """Make each service's keys, the operator's key, and the digests by which services know them."""
    if unknown := [name for name in rotate or () if name not in _HOLDERS]:
        raise Failure(f"Cannot rotate {unknown[0]!r}: it is not one of {', '.join(_HOLDERS)}.")
    if rotate and retire:
        raise Failure("Roll the new keys out before you retire the old ones.")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_keys(folder, rotate=rotate or (), retire=retire)
        if certificates:
            _write_certificates(folder)
    except (OSError, ValueError) as error:
        raise Failure(f"Cannot use {folder}: {error}") from error
    print(f"The keys are in {folder}. Keep a copy: a database is of no use without its key.")


def write_keys(folder: Path, *, rotate: Collection[str] = (), retire: bool = False) -> None:
    from sparelane_cli.stack.keys import digest

    envs: dict[str, dict[str, str]] = {name: read_env(folder / f"{name}.env") for name in SERVICES}
    for name, env in envs.items():
        if name in rotate:
            if _ENCRYPTION_KEY not in env:
                raise Failure(f"{name} has no keys in {folder} to rotate.")
            # Its database may still be sealed by that key alone.
            if _OLD_ENCRYPTION_KEY in env:
                raise Failure(f"Finish the last rotation of {name} first, with --retire.")
            env[_OLD_ENCRYPTION_KEY] = env.pop(_ENCRYPTION_KEY)
            env.pop(_SERVICE_KEY, None)
        if retire:
            env.pop(_OLD_ENCRYPTION_KEY, None)
        for variable in _SERVICE_KEY, _ENCRYPTION_KEY:
            env.setdefault(variable, secrets.token_hex(32))

    root = folder / "operator.key"
    is_kept = root.exists() and "operator" not in rotate
    keys = {"operator": root.read_text().strip() if is_kept else secrets.token_hex(32)}
    keys |= {name: env[_SERVICE_KEY] for name, env in envs.items()}
    known = {} if retire else json.loads(read_env(folder / "digests.env").get(_DIGESTS, "{}"))
    digests = {who: sorted({*known.get(who, ()), digest(key)}) for who, key in keys.items()}

    write_private(root, f"{keys['operator']}\n".encode())
    for name, env in (envs | {"digests": {_DIGESTS: json.dumps(digests)}}).items():
        lines = (f"{variable}={value}\n" for variable, value in env.items())
        write_private(folder / f"{name}.env", "".join(lines).encode())


def read_env(path: Path) -> dict[str, str]:
    """As kubectl's --from-env-file reads it. An operator may add a service's other secrets."""
    lines = path.read_text().splitlines() if path.exists() else []
    pairs = (line.lstrip().partition("=") for line in lines)
    return {name: value for name, equals, value in pairs if equals}


def _write_certificates(folder: Path) -> None:
    import trustme

    if not (path := folder / "authority.pem").exists():
        new = trustme.CA(organization_name="Sparelane development")
        write_private(path, new.private_key_pem.bytes() + new.cert_pem.bytes())
    authority = trustme.CA.from_pem(path.read_bytes(), path.read_bytes())
    for name in *SERVICES, "nats", "postgres", "subscriber":
        if not (folder / f"{name}-tls").exists():
            write_certificate(folder / f"{name}-tls", authority, [name, "localhost"])
            write_private(folder / f"{name}-tls/ca.crt", authority.cert_pem.bytes())


def write_certificate(folder: Path, authority: "trustme.CA", names: Iterable[str]) -> None:
    """In the files of a Secret that cert-manager fills."""
    issued = authority.issue_cert(*names)
    write_private(folder / "tls.key", issued.private_key_pem.bytes())
    write_private(folder / "tls.crt", issued.cert_chain_pems[0].bytes())
