"""`kill -9` of a worker, of the supervisor and of the only process."""

import asyncio

import psutil

from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import Settings
from benchmarks.faults.replies import CUT
from benchmarks.faults.trial import Trial, trial
from benchmarks.faults.watchdog import is_alive, kill

_WORKER_KILLS = 3


async def run(found: list[Findings]) -> None:
    async with trial(found, Settings(workers=2)) as it:
        await _worker(it)
        await _starting_worker(it)
        await _worker_after_a_bad_edit(it)
        await _supervisor(it)
        await _only_process(it)


async def kill_a_worker(it: Trial, *, ledger_failed_at: float | None = None) -> psutil.Process:
    """Returns the other."""
    busiest, other = await both_workers(it)
    kill([busiest])
    it.note_crash(ledger_failed_at=ledger_failed_at)
    it.fault_is_over()
    await it.until(lambda: not is_alive(busiest), "the worker lives on")
    return other


async def both_workers(it: Trial) -> list[psutil.Process]:
    """Wait until each has had a caller."""
    seen: dict[psutil.Process, None] = {}

    async def both_serve() -> bool:
        seen.update(dict.fromkeys(await _busy_workers(it)))
        return sum(map(is_alive, seen)) == 2

    await it.until(both_serve, "two workers are not serving")
    return list(filter(is_alive, seen))


async def _worker(it: Trial) -> None:
    async with it.fault(f"kill -9 of a worker, {_WORKER_KILLS} times", [CUT]):
        for _ in range(_WORKER_KILLS):
            await kill_a_worker(it)
            await both_workers(it)


async def _starting_worker(it: Trial) -> None:
    """It has yet to answer the supervisor, which must not wait for it."""
    async with it.fault("kill -9 of a worker, and of its replacement", [CUT]):
        await both_workers(it)
        before = set(it.proxy.processes())
        await kill_a_worker(it)
        await it.until(lambda: set(it.proxy.processes()) - before, "no replacement has started")
        await asyncio.sleep(0.7)
        starting = set(it.proxy.processes()) - before
        kill(starting)
        it.note_crash()
        it.fault_is_over()
        before |= starting
        await it.until(lambda: set(it.proxy.processes()) - before, "no replacement has started", 10)
        await both_workers(it)


async def _worker_after_a_bad_edit(it: Trial) -> None:
    path = it.proxy.folder / "fairshot.toml"
    good = path.read_bytes()
    async with it.fault("kill -9 of a worker after a bad edit", [CUT]) as findings:
        await both_workers(it)
        path.write_bytes(good + b"no_such_key = 1\n")
        try:
            before = set(it.proxy.processes())
            other = await kill_a_worker(it)
            await _until_a_replacement_has_tried(it, before)
            findings.expect(is_alive(other), "the healthy worker was stopped too")
        finally:
            path.write_bytes(good)
        it.fault_is_over()
        if is_alive(other):
            await both_workers(it)


async def _until_a_replacement_has_tried(it: Trial, before: set[psutil.Process]) -> None:
    new: set[psutil.Process] = set()

    async def has_failed_or_serves() -> bool:
        new.update(set(it.proxy.processes()) - before)
        return not all(map(is_alive, new)) or not new.isdisjoint(await _busy_workers(it))

    await it.until(has_failed_or_serves, "no replacement has started")
    await asyncio.sleep(2)  # For the supervisor to act on it.


async def _busy_workers(it: Trial) -> list[psutil.Process]:
    await asyncio.sleep(0.15)  # Looking at all of the machine's sockets takes time.
    return await asyncio.to_thread(it.proxy.busy_workers)


async def _supervisor(it: Trial) -> None:
    async with it.fault("kill -9 of the supervisor, then a start", [CUT]):
        await both_workers(it)
        it.proxy.process.kill()
        it.fault_is_over()
        await it.until(lambda: not it.proxy.processes(), "orphans keep the port", 30)
        it.proxy.worker_count = 1
        await it.restart()


async def _only_process(it: Trial) -> None:
    it.proxy.worker_count = 1
    async with it.fault("kill -9 of the only process, then a start", [CUT]):
        kill(it.proxy.processes())
        it.note_crash()
        it.fault_is_over()
        await it.restart()
