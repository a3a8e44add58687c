"""Predictions reach the ledger in batches, so that no reply waits for the disk."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from fairshot_proxy.ledger.schema import Prediction
from fairshot_proxy.ledger.store import Ledger, LedgerError
from fairshot_proxy.logs import warn_rarely

_BATCH_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_MOST_WAITING = 100_000


class BatchWriter:
    """While the ledger fails, rows wait in memory. Beyond a bound, `on_lost` is told of each."""

    def __init__(self, ledger: Ledger, on_lost: Callable[[Prediction], None]) -> None:
        self.failing = False
        self._ledger = ledger
        self._on_lost = on_lost
        self._waiting: list[Prediction] = []
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")  # Never behind a model.
        self._writing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def add(self, row: Prediction) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            self._on_lost(row)
        else:
            self._waiting.append(row)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_until_empty())

    async def flush(self) -> None:
        async with self._writing:
            batch = self._waiting[:]
            if not batch:
                return
            try:
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(self._thread, self._ledger.add_predictions, batch)
            except LedgerError as error:
                self.failing = True
                warn_rarely("ledger_failed", f"Predictions are waiting for the ledger. {error}")
            else:
                self.failing = False
                del self._waiting[: len(batch)]

    async def close(self) -> None:
        await self.flush()
        if self._task:
            self._task.cancel()

    async def _write_until_empty(self) -> None:
        try:
            while self._waiting:
                await asyncio.sleep(_RETRY_SECONDS if self.failing else _BATCH_SECONDS)
                await self.flush()
        except asyncio.CancelledError:
            # A mounted app is never told of shutdown: its loop just cancels what is left.
            await self.flush()
            raise
