import json
import stat

import pytest

from sparelane.runtime.tls import Certificates
from sparelane_cli.errors import Failure
from sparelane_cli.secrets import make_secrets, read_env
from sparelane_cli.stack.keys import digest
from sparelane_cli.stack.names import SERVICES


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def digests(folder):
    return json.loads(read_env(folder / "digests.env")["SPARELANE_KEY_DIGESTS"])


def test_every_key_is_private_and_different_and_a_second_run_keeps_them(tmp_path):
    make_secrets(tmp_path, certificates=True)
    with (tmp_path / "notifier.env").open("a") as file:
        file.write("SPARELANE_SMTP_URL=smtps://a:b@mail?c=d\n")
    first = contents(tmp_path)
    make_secrets(tmp_path, certificates=True)

    assert contents(tmp_path) == first
    assert {stat.S_IMODE(path.stat().st_mode) for path in first} == {0o600}
    envs = {name: read_env(tmp_path / f"{name}.env") for name in SERVICES}
    assert len({key for env in envs.values() for key in env.values()}) == 2 * len(SERVICES) + 1
    assert digests(tmp_path) == {
        "operator": [digest((tmp_path / "operator.key").read_text().strip())],
        **{name: [digest(env["SPARELANE_SERVICE_KEY"])] for name, env in envs.items()},
    }
    assert Certificates(tmp_path / "bills-tls", "").identity.authorities


def test_old_keys_stay_until_they_are_retired(tmp_path):
    make_secrets(tmp_path)
    old, old_digests = read_env(tmp_path / "bills.env"), digests(tmp_path)
    make_secrets(tmp_path, rotate=["bills", "operator"])
    during, both = read_env(tmp_path / "bills.env"), digests(tmp_path)
    untouched = contents(tmp_path)
    for options in {"rotate": ["operator", "bills"]}, {"rotate": ["invoices"]}:
        with pytest.raises(Failure):
            make_secrets(tmp_path, **options)
    assert contents(tmp_path) == untouched
    make_secrets(tmp_path, retire=True)

    assert during.pop("SPARELANE_OLD_ENCRYPTION_KEY") == old["SPARELANE_ENCRYPTION_KEY"]
    assert read_env(tmp_path / "bills.env") == during
    assert set(during.values()).isdisjoint(old.values())
    for holder, (left,) in digests(tmp_path).items():
        assert (left != old_digests[holder][0]) == (holder in ("bills", "operator"))
        assert set(both[holder]) == {left, *old_digests[holder]}
