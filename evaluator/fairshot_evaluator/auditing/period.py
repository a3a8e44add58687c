"""The stretch of time that an audit covers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Self

from pydantic import TypeAdapter

from fairshot_core.config.values import Duration
from fairshot_core.errors import ConfigError

_AGO = re.compile(r"[\d.]+ ?[smhd]")
_DURATION = TypeAdapter[timedelta](Duration)


@dataclass(frozen=True, slots=True)
class Period:
    """From `since` up to, but without, `until`. Both are in UTC."""

    since: datetime
    until: datetime

    @classmethod
    def chosen(
        cls, since: str | None, until: str | None, *, window: timedelta, now: datetime
    ) -> Self:
        """By default it ends now, and is as long as the `window`. A last day counts in full."""
        start, end = ends(since, until, now)
        end = end or now
        with _within_the_calendar():
            start = start or end - window
        _check_order(start, end)
        return cls(start, end)

    def __str__(self) -> str:
        return f"{minute(self.since)} to {minute(self.until)} UTC"


def ends(
    since: str | None, until: str | None, now: datetime
) -> tuple[datetime | None, datetime | None]:
    """What --since and --until mean, to every command that reads the ledger."""
    with _within_the_calendar():
        start = None if since is None else _moment("--since", since, now, timedelta())
        end = None if until is None else _moment("--until", until, now, timedelta(days=1))
    if start and end:
        _check_order(start, end)
    return start, end


def minute(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat(" ", "minutes")


@contextmanager
def _within_the_calendar() -> Iterator[None]:
    try:
        yield
    except OverflowError:
        raise ConfigError("The period must lie within the years 1 to 9999.") from None


def _check_order(start: datetime, end: datetime) -> None:
    if start >= end:
        raise ConfigError(
            f"The period would end ({minute(end)}) before it begins ({minute(start)}). "
            "Give an earlier --since or a later --until."
        )


def _moment(option: str, text: str, now: datetime, into_day: timedelta) -> datetime:
    """A bare date stands for the moment `into_day` after its start."""
    text = text.strip()
    try:
        if _AGO.fullmatch(text):
            return now - _DURATION.validate_python(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(
            f"{option} {text[:100]!r} is not a time. Write a day (2026-03-31), a moment "
            "(2026-03-31T09:00, in UTC unless it has an offset) or how long ago (90d, 12h)."
        ) from None
    if _is_a_day(text):
        moment += into_day
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _is_a_day(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True
