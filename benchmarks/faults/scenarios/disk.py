"""A full disk, which holds the state, the log and the temporary files."""

import asyncio
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import Proxy, Settings
from benchmarks.faults.replies import CUT, Request
from benchmarks.faults.scenarios.kills import both_workers, kill_a_worker
from benchmarks.faults.trial import Trial, trial

_TROUBLES = ("ledger_unavailable", "ledger_failed", "cache_failed")


class _OnASmallDisk(Proxy):
    _mounted = False

    def prepare(self) -> None:
        super().prepare()
        command = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", str(self.disk)]
        mounting = subprocess.run(command, capture_output=True, text=True, check=False)
        if mounting.returncode:
            said = " ".join(mounting.stderr.split())
            pytest.skip(f"a tmpfs cannot be mounted, which takes root on Linux ({said})")
        self._mounted = True

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._mounted:
            subprocess.run(["umount", "--lazy", self.disk], check=True)
        super().__exit__()


async def run(found: list[Findings]) -> None:
    async with trial(found, Settings(workers=2), _OnASmallDisk) as it:
        await _while_serving(it)
        await _with_a_killed_worker(it)
        await _at_the_start(it)


async def _while_serving(it: Trial) -> None:
    async with it.fault("Full disk", _TROUBLES) as findings:
        workers = await both_workers(it)
        with _filled(it.proxy.disk):
            for trouble in _TROUBLES:
                await it.until_seen(trouble)
            for number in range(90):  # New series make the metrics' files grow.
                await it.caller.ask(Request(group=f"group {number} {'x' * 100}"))
            await it.caller.scrape()
        findings.expect(set(workers) <= set(it.proxy.processes()), "a worker died")
        logged = len(it.proxy.log)
        await it.until(lambda: len(it.proxy.log) > logged, "the log has not resumed")


async def _with_a_killed_worker(it: Trial) -> None:
    async with it.fault("Full disk, and kill -9 of a worker", [CUT, *_TROUBLES]):
        await both_workers(it)
        with _filled(it.proxy.disk):
            filled_at = time.monotonic()
            await kill_a_worker(it, ledger_failed_at=filled_at)
            await both_workers(it)
            await asyncio.sleep(1)
        it.fault_is_over()


async def _at_the_start(it: Trial) -> None:
    async with it.fault("Full disk at the start", [CUT, *_TROUBLES]):
        await asyncio.to_thread(it.proxy.stop)
        with _filled(it.proxy.disk):
            it.proxy.worker_count = 1
            await it.restart()
            await it.until_seen("ledger_unavailable")


@contextmanager
def _filled(disk: Path) -> Iterator[None]:
    filler = disk / "filler"
    try:
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(2**20)):
                pass
        yield
    finally:
        filler.unlink()
