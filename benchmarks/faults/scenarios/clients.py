"""Callers that hang up or stop reading. Nobody else may notice."""

import asyncio
from contextlib import AsyncExitStack
from itertools import product

from benchmarks.faults import misbehaving, rude
from benchmarks.faults.backend import Behaviour
from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import Settings
from benchmarks.faults.replies import Request
from benchmarks.faults.trial import Trial, trial

_CROWD = 25
_SHORT_TIMEOUT = 2


async def run(found: list[Findings]) -> None:
    # With a long time-out, only a hang-up can end a call to the backend.
    async with trial(found, Settings()) as it:
        await _mid_body(it)
        await _waiting(it)
        await _mid_stream(it)
    async with trial(found, Settings(timeout=_SHORT_TIMEOUT)) as it:
        await _not_reading(it)


def _crowd(it: Trial, behaviour: Behaviour, streams: list[bool], size: int) -> list[Request]:
    kinds = product((False, True), streams, range(size))
    requests = [Request(passthrough=through, stream=stream) for through, stream, _ in kinds]
    it.backend.behaviours.update({request.text: behaviour for request in requests})
    return requests


async def _until_all_arrive(it: Trial, count: int) -> None:
    await it.until(lambda: it.backend.misbehaving >= count, "not all calls reached the backend")


async def _mid_body(it: Trial) -> None:
    async with it.fault("Callers hang up mid-body") as findings, AsyncExitStack() as lines:
        for request in _crowd(it, misbehaving.hang, [False, True], _CROWD):
            await lines.enter_async_context(rude.calling(it.proxy.port, request, share=0.9))
        await asyncio.sleep(1)
        findings.expect(not it.backend.misbehaving, "half a request reached the backend")


async def _waiting(it: Trial) -> None:
    """Some share their call with a caller who stays, and who must still get the answer."""
    async with it.fault("Callers hang up while waiting"), asyncio.TaskGroup() as group:
        gate = asyncio.Event()
        requests = _crowd(it, misbehaving.wait_for(gate), [False, True], _CROWD)
        shared = [request for request in requests if not request.passthrough][::5]
        async with AsyncExitStack() as lines:
            for request in requests:
                await lines.enter_async_context(rude.calling(it.proxy.port, request))
            await _until_all_arrive(it, len(requests))
            for request in shared:
                group.create_task(it.caller.ask(request))
            await asyncio.sleep(0.5)
        try:
            await it.until(lambda: it.backend.misbehaving <= len(shared), "calls still open", 5)
        finally:
            gate.set()


async def _mid_stream(it: Trial) -> None:
    """The half of an answer that had come must not be kept."""
    async with it.fault("Callers hang up mid-stream"):
        requests = _crowd(it, misbehaving.hang_midway, [True], _CROWD)
        async with AsyncExitStack() as lines, asyncio.timeout(30):
            for request in requests:
                reader = await lines.enter_async_context(rude.calling(it.proxy.port, request))
                await reader.readuntil(b"data: ")
        await it.until(lambda: not it.backend.misbehaving, "calls still open", 5)
        it.backend.behaviours.clear()
        await asyncio.gather(*map(it.caller.ask, requests))


async def _not_reading(it: Trial) -> None:
    """Each call holds one of the backend's places, so it must end though its caller stays."""
    async with it.fault("Callers stop reading"), AsyncExitStack() as lines:
        for request in _crowd(it, misbehaving.say_much, [True], 2):
            await lines.enter_async_context(rude.calling(it.proxy.port, request))
        await _until_all_arrive(it, 1)
        await asyncio.sleep(1)
        await it.until(lambda: not it.backend.misbehaving, "they still hold the backend", 10)
