"""Runs a check on one profile, and keeps what an unfinished one needs."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sparelane.ids import new_id
from sparelane.provider.adapter import HostingSetups, Reporting
from sparelane.provider.profiles import connect_profile, read_profiles
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Settings
from sparelane_cli.errors import Failure
from sparelane_cli.progress import say
from sparelane_cli.providers.listener import Listener
from sparelane_cli.providers.steps import Outcome, Progress, Result, Steps
from sparelane_cli.stack.files import write_private


class Wanted(NamedTuple):
    profile: str | None
    rail: str | None
    port: int | None
    wait_seconds: int
    state: Path
    resume: bool


class Step(msgspec.Struct):
    name: str
    result: Result
    detail: str


class Report(msgspec.Struct, kw_only=True):
    profile: str
    rail: str
    fence: str
    result: Result
    steps: list[Step]


async def run_check(wanted: Wanted) -> Report:
    earlier = _load(wanted.state) if wanted.resume else None
    given = read_profiles()
    only = next(iter(given)) if len(given) == 1 else ""
    name = wanted.profile or (earlier.profile if earlier else only)
    if name not in given:
        raise Failure(f"Name one of the profiles: {', '.join(given)}.")
    if earlier and (name, wanted.rail or earlier.rail) != (earlier.profile, earlier.rail):
        raise Failure(f"{wanted.state} is a check of {earlier.rail} at {earlier.profile}.")

    async with AsyncExitStack() as exits:
        account = connect_profile(name, given[name], _idle_service())
        exits.push_async_callback((adapter := account.adapter).close)
        if adapter.is_live:
            raise Failure(f"The profile {name} can move real money. Check a test account.")
        rails = [rail for rail in ("card", "payto", "becs") if account.does(rail)]
        if not (rails and isinstance(adapter, HostingSetups)):
            raise Failure(f"The profile {name} has no page at which to save a method.")
        if wanted.rail not in (None, *rails):
            raise Failure(f"The profile {name} has these rails: {', '.join(rails)}.")
        listener = None
        if wanted.port and isinstance(adapter, Reporting):
            await (listener := Listener(adapter, wanted.port)).start(exits)

        progress = earlier or Progress(id=new_id("chk"), profile=name, rail=wanted.rail or rails[0])
        keep = partial(_keep, wanted.state, progress)
        keep()
        try:
            steps = await _take(Steps(adapter, progress, wanted.wait_seconds), listener)
        finally:
            keep()
    results = {step.result for step in steps}
    result: Result = (
        "failed" if "failed" in results else "pending" if "pending" in results else "works"
    )
    if result == "works":
        wanted.state.unlink()
    return Report(profile=name, rail=progress.rail, fence=adapter.fence, result=result, steps=steps)


async def _take(steps: Steps, listener: Listener | None) -> list[Step]:
    in_turn: dict[str, Callable[[], Awaitable[Outcome]]] = {
        "set-up": steps.set_up,
        "charge": partial(steps.send, "charge"),
        "look-up": steps.look_up,
        "refund": partial(steps.send, "refund"),
    }
    taken: dict[str, Outcome] = {}
    stopped_at = ""
    for name, take in in_turn.items():
        taken[name] = (
            ("skipped", f"It has to follow the {stopped_at}.") if stopped_at else await take()
        )
        if not stopped_at and taken[name][0] != "works":
            stopped_at = name

    if listener is None:
        taken["webhook"] = "skipped", "Give a --port, and have the provider's webhooks sent there."
    elif taken["charge"][0] != "works":
        taken["webhook"] = "skipped", "It has to follow the charge."
    else:
        say(f"Waiting for a webhook at {listener.address}")
        is_pending = taken["look-up"][0] == "pending"
        taken["webhook"] = await steps.await_webhook(listener, may_be_early=is_pending)
    return [Step(name, *outcome) for name, outcome in taken.items()]


def _idle_service() -> Service:
    """An adapter takes its clock from a service. This one keeps real time, and is never run."""
    keys = dict.fromkeys(("service_key", "encryption_key"), secrets.token_hex(16))
    unused: dict[str, Any] = {"database_url": "postgresql://", "nats_url": "", "listen": "", **keys}
    return Service("check", Settings(peers={}, key_digests={}, sandbox=False, clock=None, **unused))


def _keep(path: Path, progress: Progress) -> None:
    write_private(path, msgspec.json.encode(progress))


def _load(path: Path) -> Progress:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Progress)
    except (OSError, msgspec.DecodeError):
        raise Failure(f"{path} holds no unfinished check.") from None


def describe(report: Report) -> str:
    lines = [f"{report.profile}, by {report.rail}"]
    lines += (f"  {step.name:9}{step.result:9}{step.detail}" for step in report.steps)
    lines.append(f"Its fence, which is not tried here: {report.fence}")
    if report.result == "pending":
        lines.append("To go on later, run the same command with --resume.")
    return "\n".join(lines)
