"""Plays Kubernetes for the production overlay: the kubelet, DNS, and the operators' Secrets.

A pod is a process with a loopback address of its own. Its command, environment, volumes and
readiness probe are the manifest's. `_local_settings` has all that is changed.
"""

import json
import os
import re
import signal
import sys
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import aiohttp
import asyncpg
from forking import ForkingSupervisor
from manifests import DEPLOYED, pod, render
from network import Dns, new_hosts, start_proxy

from sparelane_cli.secrets import read_env, write_certificate, write_keys
from sparelane_cli.stack.binaries import require_program
from sparelane_cli.stack.databases import ensure_database
from sparelane_cli.stack.files import write_private
from sparelane_cli.stack.mailbox import start_mailbox
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.ports import HOST, reserve_port
from sparelane_cli.stack.postgres import SETTINGS, Postgres
from sparelane_cli.stack.processes import Program, Supervisor, run_all
from sparelane_cli.stack.profiles import sandbox_profile
from sparelane_cli.stack.services import is_serving

NODES = ["nats-0", "nats-1", "nats-2"]
# So that a replica has calls to the provider in flight whenever it is told to stop.
PROVIDER_DELAY_SECONDS = 0.5
_PROVIDER_SECRETS = {
    "SPARELANE_PROVIDER_KEY": "k" * 32,
    "SPARELANE_WEBHOOK_SECRET": "whsec_c2VjcmV0",
}


class Pod(NamedTuple):
    name: str
    host: str
    process: object
    exits: AsyncExitStack


class Cluster:
    def __init__(self, folder, exits, *, forked):
        self.folder, self.exits, self.keys = folder, exits, folder / "keys"
        self.objects = dict(render("production"))
        # The provider is a pod too, made as the gateway is.
        for kind, name in ("Deployment", "{}"), ("Job", "{}-migrate"), ("Service", "{}"):
            text = json.dumps(self.objects[kind, name.format("gateway")])
            self.objects[kind, name.format("sandbox")] = json.loads(
                text.replace("gateway", "sandbox")
            )
        self.pods = defaultdict(list)
        self.nodes = {}
        # The hosts of the pods that are ready, by service.
        self.endpoints = defaultdict(list)
        # And of those that DNS gives, ready or not.
        self._published = defaultdict(list)
        self._forked = forked
        self._hosts, self._turns = new_hosts(), count()
        self._ports = {node: [reserve_port(exits) for _ in range(3)] for node in NODES}
        self.nats_urls = [f"tls://localhost:{ports[0]}" for ports in self._ports.values()]
        self._secrets = {}

    async def start(self, authority, public_authority):
        self.exits.callback(self._print_logs)
        write_keys(self.keys)
        self.apply_keys()
        self._postgres = Postgres(
            self.folder / "postgres", self.exits, port=reserve_port(self.exits), password="x"
        )
        self.issue_certificates(authority, [authority], public_authority)
        self.dns = await Dns.start(self.exits, self._published)
        self.gateway = f"https://{await start_proxy(self.exits, partial(self._pick, 'gateway'))}"
        to_sandbox = partial(self._pick, "sandbox")
        slow = await start_proxy(self.exits, to_sandbox, delay_seconds=PROVIDER_DELAY_SECONDS)
        self._provider = f"http://{slow}"
        self._smtp = await start_mailbox(self.folder / "mail", self.exits)
        self._nowhere = f"http://{HOST}:{reserve_port(self.exits)}"

        supervisor = await self.exits.enter_async_context(self._supervisor())
        tls = "ssl=on", "ssl_cert_file=../tls.crt", "ssl_key_file=../tls.key"
        await run_all(self._postgres.start(supervisor, SETTINGS + tls), *map(self._nats, NODES))
        await run_all(*map(self._deploy, SERVICES))

    async def _deploy(self, name):
        url = await ensure_database(self._postgres.dsn, name, password=name)
        self._secrets[f"{name}-db-app"] = {"uri": url}
        async with self._supervisor(name) as supervisor:
            await supervisor.run(self._program(self.objects["Job", f"{name}-migrate"], HOST))
        await run_all(*(self._add_pod(name) for _ in range(2 if name in DEPLOYED else 1)))

    def apply_keys(self, names=(*SERVICES, "digests")):
        """As kubectl would. Only pods that start from now on see them."""
        for name in names:
            self._secrets[name] = read_env(self.keys / f"{name}.env")

    def issue_certificates(self, authority, trusted, public_authority):
        """As cert-manager and CloudNativePG would. None issues nothing, and only changes trust."""
        wanted = {"sandbox-tls": ["sandbox"], "subscriber-tls": ["subscriber"]}
        for (kind, _), each in render("production").items():
            if kind == "Certificate" and not each["spec"].get("isCA"):
                wanted[each["spec"]["secretName"]] = each["spec"]["dnsNames"]
        wanted["nats-tls"] = [*wanted["nats-tls"], "localhost"]
        del wanted["public-tls"]
        if authority:
            for secret, names in wanted.items():
                write_certificate(self.secret(secret), authority, names)
            write_certificate(self.secret("public-tls"), public_authority, [HOST])
            write_private(self.secret("public-tls") / "ca.crt", public_authority.cert_pem.bytes())
            write_certificate(home := self.folder / "postgres", authority, [HOST])
            for name in "tls.crt", "tls.key":
                os.chown(home / name, home.stat().st_uid, home.stat().st_gid)
        bundle = b"".join(each.cert_pem.bytes() for each in trusted)
        for secret in *wanted, *(f"{name}-db-ca" for name in SERVICES):
            write_private(self.secret(secret) / "ca.crt", bundle)
        # As the reloader beside each node does.
        for node in self.nodes.values():
            node.process.send_signal(signal.SIGHUP)

    def secret(self, name):
        return self.folder / "secrets" / name

    async def query(self, statement):
        connection = await asyncpg.connect(self._postgres.dsn, ssl=False)
        try:
            return [tuple(row) for row in await connection.fetch(statement)]
        finally:
            await connection.close()

    def log(self, name):
        return (self.folder / "logs" / f"{name}.log").read_text()

    def _print_logs(self):
        """pytest shows them if the test fails."""
        for path in sorted(self.folder.glob("logs/*.log")):
            print(f"--- {path.name}\n{path.read_text()[-5000:]}")

    async def roll(self, name):
        """Replaces each replica in turn, with no pause before SIGTERM or after a start."""
        for old in list(self.pods[name]):
            await self._add_pod(name)
            self.endpoints[name].remove(old.host)
            self.pods[name].remove(old)
            await old.exits.aclose()
            self._published[name].remove(old.host)
            assert old.process.returncode == 0, self.log(old.name)

    async def kill_node(self, name):
        await self.nodes.pop(name).exits.aclose()

    def _pick(self, name):
        hosts = self.endpoints[name]
        return (hosts[next(self._turns) % len(hosts)] if hosts else HOST), self._http_port(name)

    def _http_port(self, name):
        (container,) = pod(self.objects["Deployment", name])["spec"]["containers"]
        return next(p["containerPort"] for p in container["ports"] if p["name"] == "https")

    async def _add_pod(self, name):
        workload, host = self.objects["Deployment", name], next(self._hosts)
        (container,) = pod(workload)["spec"]["containers"]
        probe = partial(is_serving, f"{host}:{container['readinessProbe']['grpc']['port']}")
        assert self.objects["Service", name]["spec"]["publishNotReadyAddresses"]
        self._published[name].append(host)
        self.pods[name].append(await self._run(self._program(workload, host), host, probe, name))
        self.endpoints[name].append(host)

    def _supervisor(self, service=None):
        # aiohttp reads the sandbox's SSL_CERT_FILE as it is imported.
        forked = self._forked and service in DEPLOYED

        class Kubelet(ForkingSupervisor if forked else Supervisor):
            process = None

            async def _spawn(self, program):
                self.process = await super()._spawn(program)
                return self.process

        return Kubelet(self.folder / "logs", lambda *_: None)

    async def _run(self, program, host, probe, service=None):
        exits = await self.exits.enter_async_context(AsyncExitStack())
        supervisor = await exits.enter_async_context(self._supervisor(service))
        await supervisor.start(program, probe)
        return Pod(program.name, host, supervisor.process, exits)

    def _mounts(self, workload):
        """Where each Secret that the first container mounts is on this machine."""
        spec = pod(workload)["spec"]
        secrets = {v["name"]: v["secret"]["secretName"] for v in spec["volumes"] if "secret" in v}
        mounts = (each for each in spec["containers"][0]["volumeMounts"] if each["name"] in secrets)
        return {each["mountPath"]: self.secret(secrets[each["name"]]) for each in mounts}

    def _program(self, workload, host):
        (container,) = pod(workload)["spec"]["containers"]
        env = {}
        for source in container.get("envFrom", ()):
            name = (source.get("secretRef") or source["configMapRef"])["name"]
            env |= self._secrets.get(name) or self.objects["ConfigMap", name]["data"]
        for each in container["env"]:
            secret = each.get("valueFrom", {}).get("secretKeyRef")
            value = self._secrets[secret["name"]][secret["key"]] if secret else each["value"]
            env[each["name"]] = value.replace("0.0.0.0", host)
        for path, folder in self._mounts(workload).items():
            env = {name: re.sub(f"^{path}(?=/|$)", str(folder), env[name]) for name in env}
        program, *arguments = *container["command"], *container["args"]
        if arguments[0] == "serve":
            env = self._local_settings(arguments[1], env)
        return Program(
            name=f"{workload['metadata']['name']}-{host}",
            command=[Path(sys.executable).with_name(program), *arguments],
            env=env,
        )

    def _local_settings(self, name, env):
        """Addresses beyond the cluster, and the sandbox in the place of a real provider."""
        peers = json.loads(env["SPARELANE_PEERS"])
        peers["sandbox"] = peers["bills"].replace("bills", "sandbox")
        assert env["SPARELANE_NATS_URL"].startswith("tls://")
        env |= _PROVIDER_SECRETS | {
            "SPARELANE_PEERS": json.dumps(peers).replace("dns:///", f"dns://{self.dns}/"),
            "SPARELANE_NATS_URL": ",".join(self.nats_urls),
            "SPARELANE_PUBLIC_URL": self.gateway,
            "SPARELANE_SMTP_URL": self._smtp,
            "OTEL_EXPORTER_OTLP_ENDPOINT": self._nowhere,
            "SPARELANE_SANDBOX": "true",
            "SPARELANE_PROVIDERS": json.dumps({"sandbox": sandbox_profile(self._provider)}),
            "SPARELANE_PROVIDER_URL": self._provider,
        }
        if name == "sandbox":
            env["SSL_CERT_FILE"] = str(self.secret("public-tls") / "ca.crt")
            del env["SPARELANE_HTTP_TLS_DIR"]
        return env

    async def _nats(self, node):
        workload, home = self.objects["StatefulSet", "nats"], self.folder / node
        client, monitor, route = self._ports[node]
        changes = {
            "port: 4222": f"listen: {HOST}:{client}",
            "http_port: 8222": f"http: {HOST}:{monitor}",
            "port: 6222": f"listen: {HOST}:{route}",
            **{f"{n}.nats-nodes:6222": f"localhost:{p[2]}" for n, p in self._ports.items()},
            **self._mounts(workload),
            '"/var/run/nats': f'"{home}',
            '"/data': f'"{home}',
        }
        files = dict(self.objects["ConfigMap", "nats"]["data"])
        for old, new in changes.items():
            # One that was missed could leave a port open to the network.
            assert any(old in text for text in files.values()), old
            files = {name: text.replace(old, str(new)) for name, text in files.items()}
        for name, text in files.items():
            write_private(home / name, text.encode())

        async def is_up():
            try:
                async with aiohttp.request("GET", f"http://{HOST}:{monitor}/healthz") as response:
                    return response.ok
            except aiohttp.ClientError:
                return False

        program = Program(
            name=node,
            command=[require_program("nats-server"), "--config", home / "nats.conf"],
            env={"POD_NAME": node},
            stop_signal=signal.SIGKILL,
        )
        self.nodes[node] = await self._run(program, HOST, is_up)
