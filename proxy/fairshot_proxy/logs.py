"""Logs: one JSON object a line, with the request's id. Never a key or a request's text."""

import logging
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

import orjson

log = logging.getLogger("fairshot")

request_id: ContextVar[Callable[[], str | None]] = ContextVar("request_id", default=lambda: None)

_QUIET_SECONDS = 60
_last_warned: dict[str, float] = {}


def warn_rarely(kind: str, message: str) -> None:
    """Warn of each kind of trouble once a minute at most. The metrics count every time."""
    now = time.monotonic()
    if kind not in _last_warned or now - _last_warned[kind] > _QUIET_SECONDS:
        _last_warned[kind] = now
        log.warning(message)


def describe_error(error: BaseException) -> str:
    """An unexpected error's type and place. Its message is left out: it may quote a request."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"


def log_request(level: int, fields: dict[str, object]) -> None:
    """Log one request. Under `log_json` it is spared a LogRecord, which is slow to make."""
    if _json_lines in logging.root.handlers:
        _json_lines.write(time.time(), level, "request", fields)
    else:
        log.log(level, "request", extra={"fields": fields})


class _JsonLines(logging.Handler):
    """Writes each record to stderr as one line of JSON."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            error = record.exc_info[1] if record.exc_info else None
            fields = {"error": error and describe_error(error), **getattr(record, "fields", {})}
            message = record.getMessage().encode(errors="replace").decode()
            self.write(record.created, record.levelno, message, fields)
        except Exception:
            self.handleError(record)

    def write(self, when: float, level: int, message: str, fields: dict[str, object]) -> None:
        entry = {
            "time": datetime.fromtimestamp(when, UTC).isoformat(timespec="milliseconds"),
            "level": logging.getLevelName(level).lower(),
            "message": message,
            "request_id": request_id.get()(),
            **fields,
        }
        known = {key: value for key, value in entry.items() if value is not None}
        with suppress(OSError, ValueError):  # A full disk or a closed pipe must cost no request.
            sys.stderr.write(orjson.dumps(known, option=orjson.OPT_APPEND_NEWLINE).decode())


_json_lines = _JsonLines()


def log_json(level: str) -> None:
    """Send this process's logs to stderr as JSON. Libraries keep to warnings: they log prompts."""
    logging.basicConfig(level=logging.WARNING, handlers=[_json_lines], force=True)
    logging.captureWarnings(True)
    for name in ("fairshot", "fairshot_proxy"):
        logging.getLogger(name).setLevel(level.upper())
