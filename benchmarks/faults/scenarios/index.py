"""A corrupt index, and `kill -9` of its build."""

import asyncio
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.faults import damage, texts
from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import POOL_ROWS, Settings
from benchmarks.faults.replies import CUT, Request
from benchmarks.faults.scenarios.kills import both_workers
from benchmarks.faults.trial import Trial, trial

_PROBES = 30
_NEW_ROWS = 300
_ATTEMPTS = 3
_MAPPED_ROWS = 24_000  # Over 32 MiB of vectors, which are mapped and not copied.
_MAPPED = Settings(workers=2, strategy="similarity", embedder="static", pool_rows=_MAPPED_ROWS)


def _flip_vectors(path: Path) -> bool:
    """In eight places, four bytes in a row: one of them makes some number huge."""
    size = path.stat().st_size
    places = [size * tenth // 10 + byte for tenth in range(2, 10) for byte in range(4)]
    return damage.flip(path, places, lambda byte: byte | 0x40)


_DAMAGES: dict[str, damage.Damage] = {
    "bits flipped": _flip_vectors,
    "overwritten": damage.overwrite,
    "truncated": damage.truncate,
}


async def run(found: list[Findings]) -> None:
    async with trial(found, Settings(strategy="similarity")) as it:
        for name, harm in _DAMAGES.items():
            await _damaged(it, name, harm)
        await _killed_builds(it)
    async with trial(found, _MAPPED) as it:
        for name, harm in _DAMAGES.items():
            await _mapped_and_damaged(it, name, harm)


async def _damaged(it: Trial, name: str, harm: damage.Damage) -> None:
    async with it.fault(f"Index {name} while serving") as findings:
        damage.to_all_in(_folder(it), harm)
        findings.expect(await _shots_are_right(it, POOL_ROWS), "wrong shots")
    async with it.fault(f"Index {name} before a start", [CUT]) as findings:
        await asyncio.to_thread(it.proxy.stop)
        damage.to_all_in(_folder(it), harm)
        it.fault_is_over()
        await it.restart()
        findings.expect(await _shots_are_right(it, POOL_ROWS), "wrong shots")


async def _mapped_and_damaged(it: Trial, name: str, harm: damage.Damage) -> None:
    """A truncation that lands inside a search kills that worker, which is then replaced."""
    may_crash = harm is damage.truncate
    async with it.fault(f"Mapped index {name} while serving", [CUT] * may_crash) as findings:
        await both_workers(it)
        damage.to_all_in(_folder(it), harm)
        it.fault_is_over()
        if may_crash:
            it.note_crash()
        findings.expect(await _shots_are_right(it, _MAPPED_ROWS), "wrong shots")


async def _killed_builds(it: Trial) -> None:
    """The pool grows, `fairshot index` is killed, and the proxy is told to reload."""
    rows = POOL_ROWS
    for name, moment in (("embeds", _is_embedding), ("writes", _is_writing)):
        async with it.fault(f"kill -9 of an index build as it {name}") as findings:
            for _ in range(_ATTEMPTS):  # It may be too quick to be caught.
                rows += _NEW_ROWS
                it.proxy.write_pool(rows)
                if await asyncio.to_thread(_kill_a_build, it, moment):
                    break
            else:
                raise TimeoutError(f"the build was never caught as it {name}")
            it.fault_is_over()
            it.proxy.process.send_signal(signal.SIGHUP)
            await it.until(partial(_shots_are_right, it, rows, probes=1), "the old pool is served")
            findings.expect(await _shots_are_right(it, rows), "wrong shots")
            findings.expect(not _unfinished(_folder(it)), "an unfinished file was left")


def _kill_a_build(it: Trial, has_come: Callable[[psutil.Process, Path], bool]) -> bool:
    """Whether it was killed before it had ended."""
    command = [sys.executable, "-m", "fairshot", "index"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, cwd=it.proxy.folder, **quiet, **it.proxy.options) as build:
        with suppress(psutil.Error):
            while build.poll() is None and not has_come(build, _folder(it)):
                time.sleep(0.0005)
            build.kill()
        return bool(build.wait() == -signal.SIGKILL)


def _is_embedding(build: psutil.Process, folder: Path) -> bool:
    building = any(Path(file.path).parent == folder for file in build.open_files())
    time.sleep(0.4 if building else 0.02)  # It takes the folder's lock, and loads the model.
    return building


def _is_writing(build: psutil.Process, folder: Path) -> bool:
    return bool(_unfinished(folder))


def _unfinished(folder: Path) -> list[Path]:
    return list(folder.glob("*.tmp"))


def _folder(it: Trial) -> Path:
    return it.proxy.disk.resolve() / "state" / "indexes"


async def _shots_are_right(it: Trial, rows: int, probes: int = _PROBES) -> bool:
    """No text is nearer to one of the pool's than itself. The last row is tried first."""
    pool = await asyncio.to_thread(texts.pool, rows)
    for row in range(rows - 1, -1, -(rows // probes)):
        verdict = await it.caller.ask(Request(pool[row], headers={"cache-control": "no-store"}))
        if list(verdict.shots[:1]) != [str(row)]:
            return False
    return True
