"""Redis and PostgreSQL are restarted, killed and frozen under two workers."""

import asyncio
from contextlib import ExitStack

import psutil

from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import Settings
from benchmarks.faults.trial import Trial, trial
from benchmarks.faults.watchdog import is_alive, kill
from benchmarks.harness import services

_OUTAGE_SECONDS = 2


async def run(found: list[Findings]) -> None:
    with ExitStack() as stack:
        redis = stack.enter_context(services.Redis())
        postgres = stack.enter_context(services.Postgres())
        environment = {
            "FAIRSHOT_CACHE_URL": redis.url,
            "FAIRSHOT_LEDGER_URL": postgres.url_of("postgres"),
            "FAIRSHOT_SECRET": "a secret for the faults",
        }
        async with trial(found, Settings(workers=2, environment=environment)) as it:
            await _outages(it, "Redis", redis, ["cache_failed"])
            await _outages(it, "PostgreSQL", postgres, ["ledger_unavailable", "ledger_failed"])


async def _outages(it: Trial, name: str, server: services.Server, troubles: list[str]) -> None:
    for killed in (False, True):
        async with it.fault(f"{name} restarts" + " after kill -9" * killed, troubles):
            if killed:
                await _kill(it, server)
            await asyncio.to_thread(server.stop)
            try:
                await it.until_seen(troubles[0])
                await asyncio.sleep(_OUTAGE_SECONDS)
            finally:
                await asyncio.to_thread(server.start)
    async with it.fault(f"{name} freezes for {_OUTAGE_SECONDS} s", troubles):
        with server.hung():
            await asyncio.sleep(_OUTAGE_SECONDS)


async def _kill(it: Trial, server: services.Server) -> None:
    first = psutil.Process(server.process.pid)
    first.suspend()  # So that it starts no child meanwhile.
    processes = [*first.children(recursive=True), first]
    kill(processes)
    await it.until(lambda: not any(map(is_alive, processes)), "the server lives on")
