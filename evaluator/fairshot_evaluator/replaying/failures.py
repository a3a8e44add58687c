"""What a failed call means: try again, give up on the row, or stop the run."""

import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self

import httpx

from fairshot_core.errors import RunStoppedError

_LONGEST_MESSAGE = 300


class BackendStoppedError(RunStoppedError):
    """The proxy is up, and its backend gives no answers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """An error reply from the proxy, which is its own or one that it relays from the backend."""

    status: int
    code: str | None
    message: str
    relayed: bool
    retry_after: float | None

    @classmethod
    def of(cls, response: httpx.Response) -> Self:
        code, message = _code_and_message(response)
        return cls(
            status=response.status_code,
            code=code and _one_line(code),
            message=_one_line(message),
            relayed=response.headers.get("x-fairshot-error-source") == "backend",
            retry_after=_retry_after(response.headers),
        )

    def __str__(self) -> str:
        status = " ".join(filter(None, ["HTTP", str(self.status), self.code]))
        return f"{status}: {self.message}"

    @property
    def worth_retrying(self) -> bool:
        return self.status in (408, 409) or self.status >= 500

    @property
    def is_rate_limit(self) -> bool:
        if self.status == 429:
            # OpenAI says so of one request that is over the whole limit, which no wait will cure.
            return not self._out_of_quota and not self.message.startswith("Request too large")
        return self.status in (503, 529) and self.retry_after is not None

    @property
    def is_timeout(self) -> bool:
        return self.code == "backend_timeout"

    @property
    def _out_of_quota(self) -> bool:
        return self.status == 402 or self.code == "insufficient_quota"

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
            if self._out_of_quota:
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


def _code_and_message(response: httpx.Response) -> tuple[str | None, str]:
    """Servers that call themselves compatible put an error in all sorts of places."""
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
