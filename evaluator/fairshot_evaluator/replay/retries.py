"""What a failed call means: try again, wait out a rate limit, give up the row, or stop the run."""

import asyncio
import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self

import httpx

from fairshot_core.errors import RunStoppedError

_LONGEST_MESSAGE = 300
# Only a 429 is searched for these: another error may quote a text that has such words. Gemini's
# "exceeded your current quota" is not among them, since it also stands for a limit by the minute.
_ACCOUNT_RAN_OUT = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit_balance|_spend_limit_|_usage_limit_exceeded"
    r"|billing_(hard_limit|not_active)|exceeded_current_quota|credits are depleted"
    r"|quotaId\W+\w+PerDay",
    re.IGNORECASE,
)
_ACCOUNT_CODES = ("insufficient_quota", "billing_hard_limit_reached")
_ANTHROPIC_RAN_OUT = re.compile(
    "credit balance is too low to access|reached your specified (workspace )?API usage limits"
)
_LONGEST_HINT_SECONDS = 3600
_LONGEST_GUESS_SECONDS = 30
_SHORTEST_PAUSE_SECONDS = 0.5
# Limits are set by the minute. One that lets nothing through for this long is of another kind.
_GIVE_UP_SECONDS = 300
_GIVE_UP_PAUSES = 5
_NOTICEABLE_SECONDS = 5
_TIMEOUTS_IN_A_ROW = 8

log = logging.getLogger(__name__)


class BackendStoppedError(RunStoppedError):
    """The proxy is up, and its backend gives no answers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayFailure:
    """An error reply from the proxy, which is its own or one that it relays from the backend."""

    status: int
    code: str | None
    message: str
    relayed: bool
    retry_after: float | None
    out_of_quota: bool = False

    @classmethod
    def of(cls, response: httpx.Response) -> Self:
        code, message = _code_and_message(response)
        return cls(
            status=response.status_code,
            code=code and _one_line(code),
            message=_one_line(message),
            relayed=response.headers.get("x-fairshot-error-source") == "backend",
            retry_after=_retry_after(response.headers),
            out_of_quota=_is_out_of_quota(response, code),
        )

    def __str__(self) -> str:
        status = " ".join(filter(None, ["HTTP", str(self.status), self.code]))
        return f"{status}: {self.message}"

    @property
    def worth_retrying(self) -> bool:
        return (self.status in (408, 409) or self.status >= 500) and not self.out_of_quota

    @property
    def is_rate_limit(self) -> bool:
        if self.status == 429:
            # OpenAI says so of one request that is over the whole limit, which no wait will cure.
            return not self.out_of_quota and not self.message.startswith("Request too large")
        return self.status in (503, 529) and self.retry_after is not None

    @property
    def is_timeout(self) -> bool:
        return self.code == "backend_timeout"

    @property
    def blames_backend(self) -> bool:
        return self.relayed or (self.code or "").startswith("backend_")

    def stop_if_fatal(self) -> None:
        """Raise if every other row would fail too. A backend's 400 or 403 may be about one text."""
        if self.relayed:
            if self.status == 401:
                raise BackendStoppedError(f"The backend refused its key ({self}).")
            if self.status == 404:
                raise BackendStoppedError(
                    f"The backend has no such model or route ({self}). "
                    "Check its `model` and `base_url`."
                )
            if self.out_of_quota:
                raise BackendStoppedError(f"The backend's account has run out ({self}).")
        elif self.code == "backend_unreachable":
            raise BackendStoppedError(
                "The backend cannot be reached. Check that it is running, and its `base_url`."
            )
        elif self.status in (401, 403):
            raise RunStoppedError(
                f"The proxy refused the key ({self}). Replays need an admin key: "
                "set FAIRSHOT_ADMIN_KEYS, or name a variable that holds one with --api-key-env."
            )
        elif self.status == 404 or self.code == "invalid_override":
            raise RunStoppedError(f"The proxy refused the replay ({self}).")


class Pacer:
    """Holds back all workers while one of them waits out a rate limit, and counts time-outs."""

    def __init__(self) -> None:
        self._open = asyncio.Event()
        self._open.set()
        self._until = 0.0
        self._warned = False
        self.succeeded()

    @property
    def paused(self) -> bool:
        return not self._open.is_set()

    async def turn(self) -> None:
        """Wait until requests may be sent."""
        while self.paused:
            await self._open.wait()

    def succeeded(self) -> None:
        """Note that a request got through, which resets the counts of pauses and time-outs."""
        self._pauses = self._timeouts = 0
        self._waited = 0.0

    def timed_out(self, failure: ReplayFailure) -> None:
        """Count a time-out. Each takes the backend's whole `timeout`, so a few stop the run."""
        self._timeouts += 1
        if self._timeouts >= _TIMEOUTS_IN_A_ROW:
            raise BackendStoppedError(f"The backend has stopped answering ({failure}).")

    async def wait_out(self, failure: ReplayFailure) -> None:
        """Pause for a rate limit. Raises BackendStoppedError for one that is not passing."""
        hint = failure.retry_after or 0.0
        if hint > _LONGEST_HINT_SECONDS:
            raise BackendStoppedError(
                f"The backend asks for a wait of {hint / 3600:.1f} hours ({failure})."
            )
        if self.paused:
            self._until = max(self._until, time.monotonic() + hint)
            return
        if self._waited >= _GIVE_UP_SECONDS and self._pauses >= _GIVE_UP_PAUSES:
            raise BackendStoppedError(
                f"The backend's rate limit let nothing through for {self._waited / 60:.0f} "
                f"minutes ({failure})."
            )
        seconds = max(hint, min(_SHORTEST_PAUSE_SECONDS * 2**self._pauses, _LONGEST_GUESS_SECONDS))
        if seconds >= _NOTICEABLE_SECONDS or not self._warned:
            self._warned = True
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


def _is_out_of_quota(response: httpx.Response, code: str | None) -> bool:
    """Tell whether the account's money or its daily quota is gone, which no retry will cure.

    The signs are status 402, OpenAI's billing codes, Anthropic's messages and Gemini's daily
    quotas. They come from the providers' documentation and public reports, and were tried against a
    mock only.
    """
    if response.status_code == 402 or code in _ACCOUNT_CODES:
        return True
    signs = _ACCOUNT_RAN_OUT if response.status_code == 429 else _ANTHROPIC_RAN_OUT
    return signs.search(response.text) is not None


def _code_and_message(response: httpx.Response) -> tuple[str | None, str]:
    """Find an error's code and message, which compatible servers put in all sorts of places."""
    try:
        body = response.json()
    except ValueError:
        return None, response.reason_phrase
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return None, str(error)
    code = error.get("code")
    message = error.get("message") or error.get("detail") or response.reason_phrase
    return code if isinstance(code, str) else None, str(message)


def _one_line(text: str) -> str:
    shown = "".join(char if char.isprintable() else " " for char in text[:_LONGEST_MESSAGE])
    return " ".join(shown.split()).rstrip(".")


def _retry_after(headers: httpx.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
