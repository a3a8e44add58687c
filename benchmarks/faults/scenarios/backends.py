"""A backend that hangs, resets, sends garbage, drips or goes down."""

import asyncio
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from itertools import product

from benchmarks.faults import misbehaving
from benchmarks.faults.backend import DEAF_PATH, Behaviour
from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import Settings
from benchmarks.faults.replies import CUT, GARBLED, RELAYED, Request
from benchmarks.faults.trial import Trial, trial

_TIMEOUT = 2
_PATIENCE_SECONDS = _TIMEOUT + 6
_TIMED_OUT, _INVALID, _UNREACHABLE = (
    "backend_timeout",
    "backend_invalid_reply",
    "backend_unreachable",
)


@dataclass(frozen=True)
class _Case:
    """The trouble that a caller must get. None is the right answer."""

    behaviour: Behaviour
    task: str | None
    passthrough: str | None
    streams: Collection[bool] = (False, True)


_LONG_DRIP = misbehaving.drip(2 * _TIMEOUT)
_FAULTS = {
    "hangs": [
        _Case(misbehaving.hang, _TIMED_OUT, _TIMED_OUT),
        _Case(misbehaving.hang_midway, _TIMED_OUT, CUT),
    ],
    "resets": [
        _Case(misbehaving.reset, _INVALID, _INVALID),
        _Case(misbehaving.reset_midway, _INVALID, CUT),
    ],
    "sends garbage": [
        _Case(misbehaving.speak_no_http, _INVALID, _INVALID),
        _Case(misbehaving.send_noise, _INVALID, GARBLED),
        _Case(misbehaving.stop_midway, _INVALID, GARBLED),
        _Case(misbehaving.fail, RELAYED, RELAYED),
    ],
    "drips": [
        _Case(misbehaving.drip(_TIMEOUT / 5), None, None),
        _Case(_LONG_DRIP, None, None, streams=[True]),
        _Case(_LONG_DRIP, _TIMED_OUT, CUT, streams=[False]),
    ],
}


async def run(found: list[Findings]) -> None:
    async with trial(found, Settings(timeout=_TIMEOUT)) as it:
        for name, cases in _FAULTS.items():
            async with it.fault(f"Backend {name}"):
                await asyncio.gather(*(_suffer_all(it, case) for case in cases))
        await _endless(it)
        await _deaf(it)
        await _down(it)


async def _suffer_all(it: Trial, case: _Case) -> None:
    async with asyncio.TaskGroup() as group:
        for passthrough, stream in product((False, True), case.streams):
            trouble = case.passthrough if passthrough else case.task
            request = Request(passthrough=passthrough, stream=stream)
            group.create_task(_suffer(it, request, case.behaviour, [trouble] if trouble else []))


async def _suffer(it: Trial, request: Request, behaviour: Behaviour, expect: list[str]) -> None:
    """Three callers at once, who may share a call. Afterwards the failure must be forgotten."""
    it.backend.behaviours[request.text] = behaviour
    asking = (it.caller.ask(request, expect, patience=_PATIENCE_SECONDS) for _ in range(3))
    await asyncio.gather(*asking)
    del it.backend.behaviours[request.text]
    await it.caller.ask(request)


async def _endless(it: Trial) -> None:
    async with it.fault("Backend's reply never ends"):
        for stream in (False, True):
            await _suffer(it, Request(stream=stream), misbehaving.never_end, [_INVALID, _TIMED_OUT])


async def _deaf(it: Trial) -> None:
    async def upload() -> AsyncIterator[bytes]:
        yield b" " * 24 * 2**20  # More than the sockets' buffers hold.

    async with it.fault("Backend does not read an upload"):
        request = Request(passthrough=True)
        await it.caller.ask(
            request, [_TIMED_OUT], body=upload(), path=DEAF_PATH, patience=_PATIENCE_SECONDS
        )


async def _down(it: Trial) -> None:
    async with it.fault("Backend goes down", [_UNREACHABLE, _INVALID, CUT]):
        await it.backend.stop()
        try:
            await it.until_seen(_UNREACHABLE)
            await asyncio.sleep(1)
        finally:
            await it.backend.start()
