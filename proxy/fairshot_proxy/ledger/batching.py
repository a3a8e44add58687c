"""Predictions reach the ledger in batches, so that no reply waits for it."""

import asyncio
from collections.abc import Callable
from functools import partial

from fairshot_proxy.ledger.errors import LedgerError
from fairshot_proxy.ledger.lanes import Lane
from fairshot_proxy.ledger.records import Prediction
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.writing import add_predictions
from fairshot_proxy.logs import log, warn_rarely

_BATCH_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_MOMENT_SECONDS = 3
_LARGEST_BATCH = 2000
_MOST_WAITING = 100_000
_MOST_WAITING_CHARACTERS = 100_000_000  # Of stored texts, each of which may have a million.


class BatchWriter:
    """While the ledger fails, rows wait in memory. Beyond a bound, `on_lost` is told of each."""

    def __init__(self, ledger: Ledger, on_lost: Callable[[Prediction], None]) -> None:
        self.failing = False
        self._lane = Lane(ledger, "writer")
        self._on_lost = on_lost
        self._waiting: list[Prediction] = []
        self._characters = 0
        self._writing = asyncio.Lock()
        self._flushes: set[asyncio.Task[None]] = set()
        self._task: asyncio.Task[None] | None = None

    def add(self, row: Prediction) -> None:
        if len(self._waiting) >= _MOST_WAITING or self._characters >= _MOST_WAITING_CHARACTERS:
            self._on_lost(row)
        else:
            self._waiting.append(row)
            self._characters += len(row.text or "")
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_until_empty())

    async def flush(self, *, even_if_failing: bool = True) -> None:
        """Write the rows that are waiting now, unless the ledger fails."""
        async with self._writing:
            if self.failing and not even_if_failing:
                return  # Or each of those that queued here would wait for it to fail again.
            for left in range(len(self._waiting), 0, -_LARGEST_BATCH):
                batch = self._waiting[: min(left, _LARGEST_BATCH)]
                try:
                    await self._lane.run(partial(add_predictions, rows=batch))
                except LedgerError as error:
                    self.failing = True
                    warn_rarely("ledger_failed", f"Predictions are waiting in memory. {error}")
                    return
                self.failing = False
                del self._waiting[: len(batch)]
                self._characters -= sum(len(row.text or "") for row in batch)

    async def write_now(self, awaited: Callable[[Prediction], bool]) -> None:
        """Flush if one of the waiting rows is awaited, and wait a moment for that."""
        if not self.failing and any(map(awaited, self._waiting)):
            flush = asyncio.create_task(self.flush(even_if_failing=False))
            self._flushes.add(flush)
            flush.add_done_callback(self._flushes.discard)
            await asyncio.wait([flush], timeout=_MOMENT_SECONDS)

    async def close(self) -> None:
        if self._task and not self._task.done():
            self._task.cancel()
            await asyncio.wait([self._task])
        # A task that is cancelled before it starts has written nothing.
        await self.flush(even_if_failing=False)
        if self._waiting:
            log.error("%d predictions are lost: the ledger is not available.", len(self._waiting))

    async def _write_until_empty(self) -> None:
        try:
            while self._waiting:
                await asyncio.sleep(_RETRY_SECONDS if self.failing else _BATCH_SECONDS)
                await self.flush()
        except asyncio.CancelledError:
            # A mounted app is never told of shutdown: its loop just cancels what is left.
            await self.flush()
            raise
