"""Where each service listens, and the environment that it runs in."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import datetime
from functools import partial

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from sparelane_cli.stack.keys import Keys
from sparelane_cli.stack.names import HTTP_SERVICES, SERVICES
from sparelane_cli.stack.nats import url_of
from sparelane_cli.stack.ports import HOST, reserve_port
from sparelane_cli.stack.processes import Program, Supervisor, run_all
from sparelane_cli.stack.profiles import Profiles, make_profiles

_PROVIDER_USERS = ("gateway", "attempts", "payouts", "reconciler", "sandbox")


class Services:
    def __init__(
        self,
        exits: AsyncExitStack,
        keys: Keys,
        *,
        nats_url: str,
        smtp_url: str,
        clock: datetime | None,
        replicas: int | Mapping[str, int],
        providers: Sequence[str] = ("sandbox",),
        settings: Mapping[str, str] | None = None,
        profiles: Profiles | None = None,
    ) -> None:
        def addresses(count: int) -> list[str]:
            return [f"{HOST}:{reserve_port(exits)}" for _ in range(count)]

        counts = dict.fromkeys(SERVICES, replicas) if isinstance(replicas, int) else replicas
        # The sandbox keeps its controls in memory. The gateway's replicas share one HTTP port.
        self.grpc: dict[str, list[str]] = {
            name: addresses(1 if name == "sandbox" else counts.get(name, 1)) for name in SERVICES
        }
        self._http = dict(zip(HTTP_SERVICES, addresses(len(HTTP_SERVICES)), strict=True))
        peers = {
            name: listed[0] if len(listed) == 1 else "ipv4:" + ",".join(listed)
            for name, listed in self.grpc.items()
        }
        self._env = {
            **{key: value for key, value in os.environ.items() if not _is_setting(key)},
            **{f"SPARELANE_{name}": value for name, value in (settings or {}).items()},
            "SPARELANE_PEERS": json.dumps(peers),
            "SPARELANE_PUBLIC_URL": self.url("gateway"),
            "SPARELANE_PROVIDER_URL": self.url("sandbox"),
            "SPARELANE_PROVIDERS": json.dumps(
                make_profiles(providers, self.url("sandbox"), profiles or {})
            ),
            "SPARELANE_MAIL_FROM": "notices@sparelane.invalid",
            "SPARELANE_SANDBOX": "true",
            # All stop at once, so a call in flight may be waiting for a service that has gone.
            "SPARELANE_DRAIN_SECONDS": "2",
            # gRPC would send even loopback calls through the caller's http_proxy.
            "no_grpc_proxy": HOST,
        }
        if clock:
            self._env["SPARELANE_CLOCK"] = clock.isoformat()
        self._secrets: dict[str, dict[str, str]] = {
            name: keys.environment(name) | {"SPARELANE_NATS_URL": url_of(name, nats_url)}
            for name in SERVICES
        }
        self._secrets["notifier"]["SPARELANE_SMTP_URL"] = smtp_url
        for name in _PROVIDER_USERS:
            self._secrets[name] |= {
                "SPARELANE_PROVIDER_KEY": keys.provider,
                "SPARELANE_WEBHOOK_SECRET": keys.webhook,
                # As the sandbox derives them for Stripe's wire.
                "SPARELANE_STRIPE_KEY": f"sk_test_{keys.provider}",
                "SPARELANE_STRIPE_CONNECT_SECRET": f"{keys.webhook}_connect",
            }

    def url(self, name: str) -> str:
        return f"http://{self._http[name]}"

    async def start(self, supervisor: Supervisor, name: str, database_url: str) -> None:
        """Returns once every replica of the service is up."""
        env = self._env | self._secrets[name] | {"SPARELANE_DATABASE_URL": database_url}
        if name in self._http:
            env["SPARELANE_HTTP_LISTEN"] = self._http[name]
        starts = []
        for number, address in enumerate(self.grpc[name], start=1):
            program = Program(
                name=name if number == 1 else f"{name}-{number}",
                # -P keeps files in the working directory from shadowing modules.
                command=[sys.executable, "-P", "-m", "sparelane_cli", "serve", name],
                env=env | {"SPARELANE_LISTEN": address},
            )
            starts.append(supervisor.start(program, partial(is_serving, address)))
        await run_all(*starts)


def _is_setting(variable: str) -> bool:
    # pydantic-settings reads variables in any case.
    return variable.upper().startswith("SPARELANE_")


async def is_serving(address: str) -> bool:
    # A connection of its own for each probe, or gRPC's reconnection backoff would delay the news.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(address, options) as channel:
        check = HealthStub(channel).Check  # type: ignore[attr-defined]  # Missing from the stubs.
        try:
            answer = await check(HealthCheckRequest(), timeout=5)
        except grpc.aio.AioRpcError:
            return False
    return bool(answer.status == HealthCheckResponse.SERVING)
