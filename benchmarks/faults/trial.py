"""One proxy, one backend and one caller, and the checks that surround every fault."""

import asyncio
import inspect
import sys
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import aiohttp

from benchmarks.faults import load
from benchmarks.faults.backend import Backend
from benchmarks.faults.caller import Caller
from benchmarks.faults.findings import Findings
from benchmarks.faults.proxy import Proxy, Settings
from benchmarks.faults.watchdog import CAP_BYTES, Watchdog

_RECOVERY_SECONDS = 60
_QUIET_SECONDS = 0.7
_SETTLING_SECONDS = 20  # The gauges may lag by 15 s.
_BATCH_SECONDS = 2  # A row waits for 0.25 s and for its write, which a busy machine draws out.


class Trial:
    def __init__(
        self, proxy: Proxy, backend: Backend, caller: Caller, found: list[Findings]
    ) -> None:
        self.proxy, self.backend, self.caller = proxy, backend, caller
        self._found = found
        self._over_at: float | None = None
        self._crashes: list[tuple[float, float]] = []

    @property
    def findings(self) -> Findings:
        return self.caller.findings

    @asynccontextmanager
    async def fault(self, name: str, excused: Collection[str] = ()) -> AsyncIterator[Findings]:
        """Run the block under load. Then the proxy must come back, and the books must balance."""
        if not self.proxy.processes():
            await self.restart()
        findings = self.caller.findings = Findings(name, excused)
        self._found.append(findings)
        self._over_at, self._crashes = None, []
        started = time.monotonic()
        with Watchdog(self.proxy.processes) as watchdog:
            try:
                async with load.repeating(partial(load.one_request, self.caller), load.RATE):
                    await asyncio.sleep(_QUIET_SECONDS)
                    yield findings
                    await self._recover()
                await self._audit()
            except Exception as error:
                findings.problems[last_line(error)] += 1
        findings.peak_bytes = watchdog.peak_bytes
        findings.expect(watchdog.peak_bytes <= CAP_BYTES, "killed for going over the memory cap")
        if findings.problems:
            await self._start_afresh()
        result = f"FAILED ({'; '.join(findings.problems)})" if findings.problems else "ok"
        print(f"{name}: {result}, in {time.monotonic() - started:.0f} s", file=sys.stderr)

    def fault_is_over(self) -> None:
        """Recovery is timed from now, and not from the end of the block."""
        self._over_at = time.monotonic()

    def note_crash(self, *, ledger_failed_at: float | None = None) -> None:
        """A process has just been killed, and may take its unwritten rows with it."""
        now = time.monotonic()
        self._crashes.append(((ledger_failed_at or now) - _BATCH_SECONDS, now + _BATCH_SECONDS))

    async def restart(self) -> None:
        await asyncio.to_thread(self.proxy.stop)
        await asyncio.to_thread(self.proxy.start)

    async def until(
        self, holds: Callable[[], object], otherwise: str, seconds: float = _RECOVERY_SECONDS
    ) -> None:
        """Raises TimeoutError. `holds` may be a coroutine function."""
        deadline = time.monotonic() + seconds
        while not (await result if inspect.isawaitable(result := holds()) else result):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{otherwise} after {seconds:g} s")
            await asyncio.sleep(0.05)

    async def until_seen(self, trouble: str) -> None:
        """A fault that nobody notices proves nothing."""
        await self.until(lambda: trouble in self.findings.seen, f"no sign of {trouble}")

    async def _recover(self) -> None:
        over_at = self._over_at or time.monotonic()

        async def works_and_keeps_working() -> bool:
            if not self.proxy.processes():
                raise ProcessLookupError("the proxy has died")
            asked_at = time.monotonic()
            if not await load.all_works(self.caller):
                return False
            await asyncio.sleep(_QUIET_SECONDS)
            if self.findings.troubled_at > asked_at:
                return False
            self.findings.recovery_seconds = asked_at - over_at
            return True

        await self.until(works_and_keeps_working, "not back")
        await self.until(lambda: not self.backend.misbehaving, "calls to the backend still open", 5)
        self.backend.behaviours.clear()

    async def _audit(self) -> None:
        books, deadline = self.caller.books, time.monotonic() + _SETTLING_SECONDS
        at_risk = {
            reply_id
            for start, end in self._crashes
            for reply_id, reply in books.answered.items()
            if start <= reply.time <= end
        }
        while True:
            await asyncio.sleep(1 if self._crashes else 0.3)  # Or a late row would count as lost.
            gauges = await self.caller.scrape()
            stored = await asyncio.to_thread(self.proxy.stored)
            discrepancies = books.discrepancies(stored, gauges, at_risk)
            if not discrepancies or time.monotonic() > deadline:
                break
        self.findings.problems.update(discrepancies)
        lost = books.missing_rows(stored)
        self.findings.rows_lost = len(lost)
        self.findings.unmatched = len(lost & books.acknowledged.keys())
        books.written_off |= lost

    async def _start_afresh(self) -> None:
        """So that the next fault is not blamed for what this one left."""
        await asyncio.to_thread(self.proxy.stop)
        self.backend.behaviours.clear()
        self.caller.books.written_off |= self.caller.books.answered.keys()


@asynccontextmanager
async def trial(
    found: list[Findings], settings: Settings, proxy_type: type[Proxy] = Proxy
) -> AsyncIterator[Trial]:
    """Each fault adds its findings to `found`."""
    async with AsyncExitStack() as stack:
        backend = Backend()
        await backend.start()
        stack.push_async_callback(backend.stop)
        proxy = proxy_type(backend.port, settings)
        await asyncio.to_thread(stack.enter_context, proxy)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        session = aiohttp.ClientSession(proxy.origin, connector=connector)
        yield Trial(proxy, backend, Caller(await stack.enter_async_context(session)), found)


def last_line(error: Exception) -> str:
    """A server that does not start is reported with its whole log."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return (str(error).strip() or repr(error)).splitlines()[-1]
