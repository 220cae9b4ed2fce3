"""`sparelane simulate`: a private PostgreSQL, the simulator in a process of its own, the report."""

import asyncio
import os
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from secrets import token_hex
from typing import Final

import msgspec

from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, progress_bar, say
from sparelane_cli.simulate.fate import FAULTS
from sparelane_cli.simulate.outcome import Outcome
from sparelane_cli.stack.ports import reserve_port
from sparelane_cli.stack.postgres import Postgres
from sparelane_cli.stack.processes import Supervisor
from sparelane_cli.text import print_columns, print_json

_SETTINGS: Final = (
    # Nothing is kept, and PostgreSQL itself is never crashed.
    "fsync=off",
    "synchronous_commit=off",
    "full_page_writes=off",
    "wal_level=minimal",
    "max_wal_senders=0",
    # A TRUNCATE looks at every buffer.
    "shared_buffers=16MB",
    # It would move rows and change plans at times of its own choosing.
    "autovacuum=off",
    "track_counts=off",
    "plan_cache_mode=force_generic_plan",
    "timezone=UTC",
)
_LINE_BYTES_MAX: Final = 2**24


@asynccontextmanager
async def scratch_postgres() -> AsyncIterator[str]:
    """Gives a superuser's DSN."""
    async with AsyncExitStack() as exits:
        data = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="sparelane-")))
        postgres = Postgres(
            data / "postgres", exits, port=reserve_port(exits), password=token_hex()
        )
        async with Supervisor(data / "logs", lambda *_: None) as supervisor:
            await postgres.start(supervisor, _SETTINGS)
            yield postgres.dsn


async def run_worker(*arguments: str) -> AsyncGenerator[Outcome, None]:
    """Runs Python with those arguments, and none of the caller's settings or telemetry."""
    own = {k: v for k, v in os.environ.items() if not k.upper().startswith(("SPARELANE_", "OTEL_"))}
    worker = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        *arguments,
        env=own | {"PYTHONHASHSEED": "0"},
        stdout=asyncio.subprocess.PIPE,
        limit=_LINE_BYTES_MAX,
        start_new_session=True,
    )
    try:
        async for line in worker.stdout or asyncio.StreamReader():
            yield msgspec.json.decode(line, type=Outcome)
        if await worker.wait():
            raise Failure("The simulator has failed. Its error is above.")
    finally:
        if worker.returncode is None:
            worker.kill()
            await worker.wait()


async def simulate(first: int, seeds: int, *, as_json: bool) -> bool:
    """Whether the promises held."""
    bills, violations, failed = 0, 0, []
    faults, digest = Counter(dict.fromkeys(FAULTS, 0)), 0
    async with scratch_postgres() as dsn:
        worker = run_worker("-m", f"{__package__}.simulator", dsn, f"{first}-{first + seeds - 1}")
        with progress_bar("Seeds", seeds) as advance:
            async with aclosing(worker):
                async for outcome in worker:
                    bills += outcome.bills
                    faults.update(outcome.faults)
                    # So that the digests of ranges that were run apart give that of the whole.
                    digest ^= int(outcome.digest, 16)
                    if outcome.violations:
                        violations += len(outcome.violations)
                        failed.append(outcome.seed)
                        _tell(outcome)
                    advance(1)

    if as_json:
        totals = {"seeds": seeds, "bills": bills, "faults": faults, "violations": violations}
        print_json(totals | {"failed_seeds": failed, "digest": f"{digest:064x}"})
    else:
        print_columns([("FAULT", "FIRED"), *((name, f"{n:,}") for name, n in faults.items())])
        counts = count(seeds, "seed"), count(bills, "bill"), count(violations, "violation")
        print(f"\n{', '.join(counts)}. Digest {digest:064x}")
    return not failed


def _tell(outcome: Outcome) -> None:
    say(f"\nSeed {outcome.seed} has failed. `sparelane simulate --seed {outcome.seed}` replays it.")
    say("\n".join(outcome.story))
    for each in outcome.violations:
        promise = f"Promise {each.promise}: " if each.promise else ""
        say(f"{promise}{each.code} {each.about_id}\n  {each.detail}")
