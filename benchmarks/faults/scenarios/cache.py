"""A corrupt cache on disk."""

import asyncio
import re
from pathlib import Path

from benchmarks.faults import damage, texts
from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import Settings
from benchmarks.faults.replies import CUT, Request
from benchmarks.faults.trial import Trial, trial

_ANSWERS = re.compile("|".join(map(texts.fingerprint, texts.POPULAR)).encode())


def _flip_answers(path: Path) -> bool:
    """One bit in each popular answer. The entry is still good JSON."""
    places = [it.start() for it in _ANSWERS.finditer(path.read_bytes())]
    return damage.flip(path, places, lambda byte: byte ^ 1)


_DAMAGES: dict[str, damage.Damage] = {
    "bits flipped": _flip_answers,
    "overwritten": damage.overwrite,
    "truncated": damage.truncate,
}


async def run(found: list[Findings]) -> None:
    async with trial(found, Settings(workers=2)) as it:
        folder = it.proxy.disk / "state" / "cache"
        for name, harm in _DAMAGES.items():
            async with it.fault(f"Cache {name} while serving", ["cache_failed"]):
                await _until_all_are_hits(it)
                damage.to_all_in(folder, harm)
                it.fault_is_over()
                await _until_all_are_hits(it)
        it.proxy.worker_count = 1
        for name, harm in _DAMAGES.items():
            async with it.fault(f"Cache {name} before a start", [CUT, "cache_failed"]):
                await _until_all_are_hits(it)
                await asyncio.to_thread(it.proxy.stop)
                damage.to_all_in(folder, harm)
                it.fault_is_over()
                await it.restart()
                await _until_all_are_hits(it)


async def _until_all_are_hits(it: Trial) -> None:
    async def all_are_hits() -> bool:
        verdicts = await asyncio.gather(*(it.caller.ask(Request(text)) for text in texts.POPULAR))
        return all(verdict.cache == "hit" for verdict in verdicts)

    await it.until(all_are_hits, "the popular answers are not all in the cache", 15)
