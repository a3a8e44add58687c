"""Logs: one JSON object a line, with the request's id. Never a key or a request's text."""

import logging
import sys
import time
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

import orjson

log = logging.getLogger("fairshot")

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_QUIET_SECONDS = 60
_last_warned: dict[str, float] = {}


def warn_rarely(kind: str, message: str) -> None:
    """Warn of each kind of trouble once a minute at most. The metrics count every time."""
    now = time.monotonic()
    if kind not in _last_warned or now - _last_warned[kind] > _QUIET_SECONDS:
        _last_warned[kind] = now
        log.warning(message)


def described(error: BaseException) -> str:
    """An unexpected error's type and place. Its message is left out: it may quote a request."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            "request_id": request_id.get(),
            "error": described(error) if error else None,
            **getattr(record, "fields", {}),
        }
        return orjson.dumps({key: it for key, it in entry.items() if it is not None}).decode()


def log_json(level: str) -> None:
    """Send this process's logs to stderr as JSON. Libraries keep to warnings: they log prompts."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("fairshot", "fairshot_proxy"):
        logging.getLogger(name).setLevel(level.upper())
