"""A long run of every kind of traffic, in which memory and file descriptors must stay flat.

Flat means that the median of the last quarter is at most 2% (memory) or 20 (descriptors) above that
of the second. The first quarter is for bounded caches to fill, so a run of a few minutes may fail.
"""

import asyncio
import random
import signal
from contextlib import AsyncExitStack
from functools import partial
from itertools import cycle

import psutil

from benchmarks.faults import load, misbehaving, rude, texts
from benchmarks.faults.findings import Findings
from benchmarks.faults.flatness import Growth
from benchmarks.faults.proxy import POOL_ROWS, Settings
from benchmarks.faults.replies import RELAYED, Request
from benchmarks.faults.trial import Trial, trial
from benchmarks.faults.watchdog import total

_MEMORY_SHARE = 0.02
_DESCRIPTORS = 20  # Idle connections come and go by ten or so. One lost at each reload makes 40.
_RELOAD_SECONDS = 15
_SETTINGS = Settings(
    workers=2,
    strategy="similarity",
    timeout=5,
    top_level=f"cache_size_bytes = {2 * 2**20}",  # Soon full, so that answers are evicted.
)
_FAILURES = [
    (misbehaving.hang, "backend_timeout"),
    (misbehaving.reset, "backend_invalid_reply"),
    (misbehaving.speak_no_http, "backend_invalid_reply"),
    (misbehaving.fail, RELAYED),
]

_chance = random.Random(0)


async def run(found: list[Findings], seconds: float) -> None:
    memory: list[float] = []
    descriptors: list[float] = []
    pool_sizes = cycle(range(POOL_ROWS + 1, POOL_ROWS + 1000))

    async def sample() -> None:
        processes = it.proxy.processes()
        memory.append(total(processes, _own_bytes) / 2**20)
        descriptors.append(total(processes, psutil.Process.num_fds))

    async def reload() -> None:
        it.proxy.write_pool(next(pool_sizes))
        it.proxy.process.send_signal(signal.SIGHUP)

    async with trial(found, _SETTINGS) as it, it.fault(f"Soak, {seconds / 60:g} min") as findings:
        before = set(it.proxy.processes())
        async with AsyncExitStack() as stack:
            for action, rate in (
                (sample, 1),
                (reload, 1 / _RELOAD_SECONDS),
                (partial(_hang_up, it), 6),
                (partial(_fail, it), 4),
                (partial(_be_refused, it), 2),
                (partial(it.caller.get, "/metrics"), 0.5),
                (partial(it.caller.get, "/dashboard"), 0.1),
            ):
                await stack.enter_async_context(load.repeating(action, rate))
            await asyncio.sleep(seconds)
            resident, open_files = Growth.of(memory), Growth.of(descriptors)
        findings.expect(before <= set(it.proxy.processes()), "a process died")
        findings.expect(resident.is_within(share=_MEMORY_SHARE), "memory is not flat")
        findings.expect(open_files.is_within(amount=_DESCRIPTORS), "descriptors are not flat")
        reloads = sum(
            one.value
            for one in await it.caller.scrape()
            if one.name == "fairshot_reloads_total" and one.labels["result"] == "ok"
        )
        findings.expect(reloads >= seconds // _RELOAD_SECONDS, "reloads failed")
        tenths = [f"{one:.0f}" for one in memory[:: len(memory) // 10 or 1]]
        findings.notes += (
            f"memory {resident.early:.1f} MiB, then {resident.late:.1f}; descriptors "
            f"{open_files.early:g}, then {open_files.late:g}; {reloads:g} reloads in the workers",
            f"MiB along the way: {' '.join(tenths)}",
        )


def _own_bytes(process: psutil.Process) -> int:
    """Without the pages of files, which the system may take back, and so hide a leak."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def _any_request() -> Request:
    return Request(passthrough=_chance.random() < 0.3, stream=_chance.random() < 0.5)


async def _hang_up(it: Trial) -> None:
    """In the middle of the body, while waiting, or in the middle of the reply."""
    request = _any_request()
    it.backend.behaviours[request.text] = _chance.choice(
        [misbehaving.hang, misbehaving.hang_midway]
    )
    async with rude.calling(it.proxy.port, request, share=_chance.choice([0.5, 1, 1])):
        await asyncio.sleep(0.3)


async def _fail(it: Trial) -> None:
    request = _any_request()
    it.backend.behaviours[request.text], trouble = _chance.choice(_FAILURES)
    await it.caller.ask(request, [trouble])


async def _be_refused(it: Trial) -> None:
    await it.caller.ask(Request(" "), ["invalid_request"])
    await it.caller.send_feedback([{"id": "fs-00", "label": texts.LABELS[0]}], ["id_not_found"])
