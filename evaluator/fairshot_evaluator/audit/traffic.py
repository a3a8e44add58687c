"""The live predictions that an audit covers: their period, and how many of them have feedback.

They are held as columns of numbers, so that millions fit in memory.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from fairshot_core.config.values import Duration
from fairshot_core.errors import ConfigError
from fairshot_core.label_sets import LabelSpace
from fairshot_core.names import Names
from fairshot_core.stats.bootstrap import Floats, Integers
from fairshot_core.stats.confidence import Share, effective_share
from fairshot_core.stats.counts import CROSS, Column, strays_among, tally

_AGO = re.compile(r"[\d.]+ ?[smhd]")
_DURATION = TypeAdapter[timedelta](Duration)


@dataclass(frozen=True, slots=True)
class AuditPeriod:
    """The time from `since` up to, but without, `until`. Both are in UTC."""

    since: datetime
    until: datetime

    @classmethod
    def chosen(
        cls, since: str | None, until: str | None, *, window: timedelta, now: datetime
    ) -> Self:
        """Read the options. By default the period ends now, and is as long as the `window`."""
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
    """Read --since and --until, for every command on the ledger. A last day counts in full."""
    with _within_the_calendar():
        start = None if since is None else _moment("--since", since, now, timedelta())
        end = None if until is None else _moment("--until", until, now, timedelta(days=1))
    if start and end:
        _check_order(start, end)
    return start, end


def minute(moment: datetime) -> str:
    """Write a moment to the minute, without its time zone."""
    return moment.replace(tzinfo=None).isoformat(" ", "minutes")


class PredictionKind(NamedTuple):
    """All that an audit knows of a prediction, but for its time and text."""

    setup: str
    strategy: str
    backend: str
    groups: tuple[tuple[str, str], ...]
    """Sorted pairs of an attribute and a group."""
    predicted: str | None
    failed: bool
    gold: str | None
    sampled_by: tuple[str, ...]
    """The attributes whose random draws led to the gold label. "" is a draw from all rows."""
    unlisted: tuple[tuple[str, str], ...] = ()
    """Groups that the task does not list. They count as unknown, but tell repeats apart."""
    filtered: bool = False
    regrouped: tuple[str, ...] = ()
    """The attributes whose group came with the feedback, and not with the request."""
    unsure: bool = False
    asked: bool = True
    """False if the pool model answered without the backend."""
    filled_in: bool = False
    """Whether the label is the pool model's, because the backend gave none."""
    skipped_by: tuple[str, ...] = ()
    """The attributes whose draws picked it, if a reviewer then put it aside."""

    @property
    def sampled(self) -> bool:
        return bool(self.sampled_by)

    def given(self, space: LabelSpace) -> tuple[str, ...]:
        """Return the labels that it was given, where a set with none has a name of its own."""
        return () if self.predicted is None else space.split(self.predicted) or (space.none,)

    def group(self, attributes: Sequence[str]) -> str | None:
        """Return the group under one attribute or several crossed, or None if any is unknown."""
        given = dict(self.groups)
        known = all(attribute in given for attribute in attributes)
        return CROSS.join(given[attribute] for attribute in attributes) if known else None

    def in_sample_for(self, attributes: Iterable[str]) -> bool:
        """Tell whether the prediction was drawn at random within its group under `attributes`.

        A draw by gender is random within a gender, or a gender and race, but not within a race.
        """
        return any(attribute in self.sampled_by for attribute in ("", *attributes))

    def skipped_for(self, attributes: Iterable[str]) -> bool:
        """Tell whether it would be in that sample, had a reviewer not put it aside."""
        return any(attribute in self.skipped_by for attribute in ("", *attributes))


@dataclass(frozen=True, slots=True)
class AuditTraffic:
    """Predictions, oldest first, each as its kind, its text's hash, its time and its confidence."""

    kinds: Column
    texts: Column
    times: Floats
    confidences: Floats
    """NaN where there is none."""

    @classmethod
    def of(cls, rows: Iterable[tuple[float, str, float | None, PredictionKind]]) -> Self:
        """Collect each prediction's time, the hash of its text, its confidence and its kind."""
        numbers: dict[PredictionKind, int] = {}
        kinds, texts, times, confidences = array("q"), array("q"), array("d"), array("d")
        for time, text, confidence, kind in rows:
            kinds.append(numbers.setdefault(kind, len(numbers)))
            texts.append(hash(text))  # 64 bits, as in `text_column`.
            times.append(time)
            confidences.append(np.nan if confidence is None else confidence)
        distinct, text_codes = np.unique(np.array(texts, np.int64), return_inverse=True)
        return cls(
            Column(_unify_spellings(numbers), np.array(kinds, np.int64)),
            Column(range(len(distinct)), text_codes),
            np.array(times, np.float64),
            np.array(confidences, np.float64),
        )

    def __len__(self) -> int:
        return len(self.times)

    def column(self, value: Callable[[PredictionKind], Hashable]) -> Column:
        """Return a column of `value` for each prediction, which is worked out once for a kind."""
        by_kind = Column.of([value(kind) for kind in self.kinds.values])
        return Column(by_kind.values, by_kind.codes[self.kinds.codes])

    def groups(self, attributes: Sequence[str]) -> Column:
        return self.column(lambda kind: kind.group(attributes))

    def without_strays(self, attribute: str, min_support: int) -> Self:
        """Return the predictions with an attribute's stray groups taken for none."""
        sizes = {group: rows for group, rows in tally([self.groups([attribute])]) if group}
        strays = {(attribute, group) for group in strays_among(sizes, min_support)}
        kinds = [
            kind._replace(groups=tuple(pair for pair in kind.groups if pair not in strays))
            for kind in self.kinds.values
        ]
        return replace(self, kinds=Column(kinds, self.kinds.codes))

    def where(self, wanted: Callable[[PredictionKind], bool]) -> Self:
        """Return the predictions whose kind is `wanted`."""
        by_kind = np.array([wanted(kind) for kind in self.kinds.values], dtype=bool)
        return self.at(by_kind[self.kinds.codes])

    def at(self, rows: Integers | NDArray[np.bool_]) -> Self:
        """Return the predictions at some row numbers, or under a mask."""
        present, codes = np.unique(self.kinds.codes[rows], return_inverse=True)
        return replace(
            self,
            kinds=Column([self.kinds.values[code] for code in present.tolist()], codes),
            texts=Column(self.texts.values, self.texts.codes[rows]),
            times=self.times[rows],
            confidences=self.confidences[rows],
        )

    def sizes(self) -> list[tuple[PredictionKind, int]]:
        """Count the predictions of each kind."""
        return list(zip(self.kinds.values, np.bincount(self.kinds.codes).tolist(), strict=True))


_Sizes = Sequence[tuple[PredictionKind, int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedbackCounts:
    """How many predictions have a gold label, and how many were wrong. Repeats count."""

    predictions: int
    with_feedback: int
    sampled: int
    """Those whose feedback came from a random sample."""
    wrong: int
    sampled_wrong: int

    @classmethod
    def of(cls, sizes: _Sizes) -> Self:
        judged = [(kind, n) for kind, n in sizes if kind.gold is not None]
        wrong = [(kind, n) for kind, n in judged if kind.gold != kind.predicted]
        return cls(
            predictions=sum(n for _, n in sizes),
            with_feedback=sum(n for _, n in judged),
            sampled=sum(n for kind, n in judged if kind.sampled),
            wrong=sum(n for _, n in wrong),
            sampled_wrong=sum(n for kind, n in wrong if kind.sampled),
        )

    @property
    def share(self) -> float | None:
        return self.with_feedback / self.predictions if self.predictions else None


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedbackCoverage:
    """Which predictions have a gold label. Recall is only as representative as they are."""

    total: FeedbackCounts
    by_group: dict[str, dict[str | None, FeedbackCounts]]
    """The counts by attribute and group. None, which comes last, is no group."""
    by_prediction: dict[str | None, FeedbackCounts]
    """The counts by each label given, to show feedback that favours one. None is no decision."""

    @classmethod
    def of(cls, sizes: _Sizes, attributes: Iterable[str], space: LabelSpace) -> Self:
        def by_group(attribute: str) -> dict[str | None, FeedbackCounts]:
            return _by(sizes, lambda kind: [dict(kind.groups).get(attribute)])

        return cls(
            total=FeedbackCounts.of(sizes),
            by_group={attribute: by_group(attribute) for attribute in attributes},
            by_prediction=_by(sizes, lambda kind: kind.given(space) or [None]),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Origins:
    """How many of some predictions have the pool model's label, and how many were marked unsure."""

    from_pool: Share
    """Those that it answered alone."""
    filled_in: Share
    unsure: Share

    @classmethod
    def of(cls, traffic: AuditTraffic) -> Self:
        sizes = traffic.sizes()
        worth = effective_share(traffic.texts.codes) if sizes else 1

        def share(counts: Callable[[PredictionKind], bool]) -> Share:
            return Share(sum(n for kind, n in sizes if counts(kind)), len(traffic), worth)

        return cls(
            from_pool=share(lambda kind: not kind.asked),
            filled_in=share(lambda kind: kind.filled_in),
            unsure=share(lambda kind: kind.unsure),
        )

    def as_dict(self) -> dict[str, Share]:
        return {"from_pool": self.from_pool, "filled_in": self.filled_in, "unsure": self.unsure}

    @property
    def any(self) -> bool:
        return any(share.count for share in self.as_dict().values())


def _unify_spellings(kinds: Collection[PredictionKind]) -> list[PredictionKind]:
    spellings: dict[str, Names] = defaultdict(Names)
    for attribute, group in sorted({pair for kind in kinds for pair in kind.groups}):
        spellings[attribute].add(group)
    return [
        kind._replace(groups=tuple((key, spellings[key].add(group)) for key, group in kind.groups))
        for kind in kinds
    ]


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
    """Read a time. A bare date stands for the moment `into_day` after its start."""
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


def _by(
    sizes: _Sizes, keys: Callable[[PredictionKind], Sequence[str | None]]
) -> dict[str | None, FeedbackCounts]:
    split = defaultdict(list)
    for kind, n in sizes:
        for key in keys(kind):
            split[key].append((kind, n))
    names = sorted(split, key=lambda name: (name is None, (name or "").casefold()))
    return {name: FeedbackCounts.of(split[name]) for name in names}
