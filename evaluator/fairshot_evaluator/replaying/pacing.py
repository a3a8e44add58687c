"""Waiting out a rate limit, and noticing a backend that has gone silent."""

import asyncio
import logging
import time

from fairshot_evaluator.replaying.failures import BackendStoppedError, Failure

_LONGEST_HINT_SECONDS = 3600
_LONGEST_GUESS_SECONDS = 30
_SHORTEST_PAUSE_SECONDS = 0.5
# Limits are set by the minute. One that lets nothing through for this long is of another kind.
_PATIENCE_SECONDS = 300
_PATIENCE_PAUSES = 5
_NOTICEABLE_SECONDS = 5
_TIMEOUTS_IN_A_ROW = 8

log = logging.getLogger(__name__)


class Pacer:
    """Shared by all workers: when one meets a rate limit, none sends until it has passed."""

    def __init__(self) -> None:
        self._open = asyncio.Event()
        self._open.set()
        self._until = 0.0
        self._told = False
        self.succeeded()

    @property
    def paused(self) -> bool:
        return not self._open.is_set()

    async def turn(self) -> None:
        while self.paused:
            await self._open.wait()

    def succeeded(self) -> None:
        self._pauses = self._timeouts = 0
        self._waited = 0.0

    def timed_out(self, failure: Failure) -> None:
        """Each has taken the backend's whole `timeout`, so there is no waiting for 32 rows."""
        self._timeouts += 1
        if self._timeouts >= _TIMEOUTS_IN_A_ROW:
            raise BackendStoppedError(f"The backend has stopped answering ({failure}).")

    async def wait_out(self, failure: Failure) -> None:
        """Raises BackendStoppedError for a limit that does not look like passing."""
        hint = failure.retry_after or 0.0
        if hint > _LONGEST_HINT_SECONDS:
            raise BackendStoppedError(
                f"The backend asks for a wait of {hint / 3600:.1f} hours ({failure})."
            )
        if self.paused:
            self._until = max(self._until, time.monotonic() + hint)
            return
        if self._waited >= _PATIENCE_SECONDS and self._pauses >= _PATIENCE_PAUSES:
            raise BackendStoppedError(
                f"The backend's rate limit let nothing through for {self._waited / 60:.0f} "
                f"minutes ({failure})."
            )
        seconds = max(hint, min(_SHORTEST_PAUSE_SECONDS * 2**self._pauses, _LONGEST_GUESS_SECONDS))
        if seconds >= _NOTICEABLE_SECONDS or not self._told:
            self._told = True
            log.warning(f"Rate limit ({failure}). Waiting {seconds:,.1f} s, then carrying on.")
        self._pauses += 1
        self._waited += seconds
        await self._pause(seconds)

    async def _pause(self, seconds: float) -> None:
        self._open.clear()
        reached = time.monotonic()
        self._until = reached + seconds
        try:
            # Calls that were under way may come back asking for longer.
            while self._until > reached:
                seconds, reached = self._until - reached, self._until
                await asyncio.sleep(seconds)
        finally:
            self._open.set()
