"""A real kube-apiserver and etcd on loopback. There is no node, so nothing is run."""

import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest
import trustme
from processes import until

from sparelane_cli.stack.ports import HOST, reserve_port


@pytest.fixture(scope="module")
async def kubeconfig(tmp_path_factory):
    folder, token, authority = tmp_path_factory.mktemp("k8s"), secrets.token_hex(), trustme.CA()
    authority.cert_pem.write_to_path(ca := folder / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem := folder / "pem")
    (tokens := folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")

    with ExitStack() as exits:

        def start(program, **options):
            flags = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
            log = exits.enter_context((folder / f"{program}.log").open("w"))
            process = subprocess.Popen([program, *flags], stdout=log, stderr=log)
            exits.enter_context(process)
            exits.callback(process.kill)
            return process

        etcd, peer = (f"http://{HOST}:{reserve_port(exits)}" for _ in range(2))
        start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        server = f"https://{HOST}:{(port := reserve_port(exits))}"
        api = start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address=HOST,
            advertise_address=HOST,
            endpoint_reconciler_type="none",
            secure_port=port,
            permit_address_sharing=True,
            tls_cert_file=pem,
            tls_private_key_file=pem,
            token_auth_file=tokens,
            service_account_issuer=server,
            service_account_key_file=pem,
            service_account_signing_key_file=pem,
            service_cluster_ip_range="10.96.0.0/16",
            # No controller makes a namespace's default account.
            disable_admission_plugins="ServiceAccount",
        )
        asking = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False}
        http = exits.enter_context(
            httpx.Client(verify=ssl.create_default_context(cafile=ca), **asking)
        )

        def is_ready():
            assert api.poll() is None, (folder / "kube-apiserver.log").read_text()
            with suppress(httpx.TransportError):
                return http.get(f"{server}/livez/poststarthook/bootstrap-controller").is_success

        await until(is_ready, seconds=240)
        # Tilt runs only against a cluster whose name says that it is local.
        name = "kind-test"
        cluster = {"server": server, "certificate-authority": str(ca)}
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
        }
        (path := folder / "kubeconfig").write_text(json.dumps(config))
        yield path
