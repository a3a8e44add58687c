"""What the page shows beyond the gauges. It takes a pass over the ledger, so it is kept a while."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from fairshot_core.config import BackendConfig, Config, TaskConfig
from fairshot_core.label_sets import split_set
from fairshot_core.stats import Counts, Tally
from fairshot_core.stats.confidence import Share
from fairshot_proxy.ledger import queries, queues, tallies
from fairshot_proxy.ledger.background import LedgerExecutor
from fairshot_proxy.ledger.records import UNGROUPED, Routing, Savings, TaskSpec
from fairshot_proxy.ledger.setups import SeenSetup, setup_names, versions_of
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import Tallies
from fairshot_proxy.monitoring.figures import (
    GroupTraffic,
    Shown,
    as_counts,
    shown_groups,
    texts_that_count,
    traffic_by_group,
)

EVERYONE = (UNGROUPED, "")

_PERIODS = 15
_SHORTEST_SPAN_SECONDS = 3600
_QUICK_PREDICTIONS = 5000
_REST_PER_SECOND = 20
_PAGE_TIMEOUT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class TrendPeriod:
    """The labelled texts of one stretch of time, counted for each attribute."""

    start: float
    end: float
    attributes: dict[str, Counts]


def trend(
    ledger: Ledger, spec: TaskSpec, *, since: float, periods: int, max_groups: int
) -> list[TrendPeriod]:
    """The labelled texts from `since` until now, in equal periods.

    In each period a repeated text counts once. Only counts outlast a page of rows, so a long ledger
    takes no more of the worker's memory.
    """
    length = (time.time() - since) / periods
    counted = [Tallies() for _ in range(periods)]
    for page in queries.judged(ledger, spec.name):
        by_period = defaultdict(list)
        for row in page:
            if row.time >= since:
                by_period[min(int((row.time - since) / length), periods - 1)].append(row)
        for at, rows in by_period.items():
            counted[at].update(tallies.of_texts(rows))
    shown, traffic = _groups_in_window(ledger, spec, max_groups)
    del shown[UNGROUPED, ""]

    def period(at: int) -> TrendPeriod:
        texts = texts_that_count(counted[at], spec, shown, traffic)
        counts = {
            attribute: as_counts(rows, multi_label=spec.settings.multi_label)
            for attribute, rows in texts.items()
        }
        return TrendPeriod(since + at * length, since + (at + 1) * length, counts)

    return list(map(period, range(periods)))


@dataclass(slots=True)
class LabelMistakes:
    """The labels that some texts' decisions left out, and those that they gave wrongly."""

    misses: int = 0
    false_flags: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class ServedSetup:
    """A set-up that served in the window."""

    hash: str
    name: str
    predictions: int
    last: float
    right: dict[str, dict[str | None, Share]]
    """By attribute and group, the texts that got their gold label. Failed calls are left out."""
    mistakes: dict[str, dict[str | None, LabelMistakes]]
    """By attribute and group, on a multi-label task."""


def served_setups(ledger: Ledger, spec: TaskSpec, config: Config) -> list[ServedSetup]:
    """The window's set-ups, with the one that served last at the end."""
    spans = queries.setup_spans(ledger, spec.name, since=spec.since())
    seen = [SeenSetup(span.setup, span.backend, span.first) for span in spans]
    names = setup_names(ledger, spec.name, seen, versions_of(config.state, spec.name))
    counted = defaultdict[str | None, Tallies](Tallies)
    for page in queries.judged(ledger, spec.name) if len(spans) > 1 else ():
        setups = queries.setup_of_each(ledger, (row.id for row in page))
        by_setup = defaultdict(list)
        for row in page:
            by_setup[setups.get(row.id)].append(row)
        for setup, rows in by_setup.items():
            counted[setup].update(tallies.of_texts(rows))
    shown, traffic = _groups_in_window(ledger, spec, config.limits.groups)

    def served(span: Any) -> ServedSetup:
        texts = texts_that_count(counted[span.setup], spec, shown, traffic).items()
        return ServedSetup(
            hash=span.setup,
            name=names[span.setup],
            predictions=span.predictions,
            last=span.last,
            right={attribute: _shares_right(rows) for attribute, rows in texts},
            mistakes={
                attribute: _mistakes(rows) for attribute, rows in texts if spec.settings.multi_label
            },
        )

    return list(map(served, spans))


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskSavings:
    """What the cache and the pool model saved a task in its window, after the spot checks."""

    requests: int
    hits: int
    pool_answers: int
    calls: int
    tokens: int
    dollars: float | None
    """None unless every backend that was spared a call has prices."""

    @classmethod
    def of(cls, savings: Sequence[Savings], backends: Mapping[str, BackendConfig]) -> Self:
        spared = [saving for saving in savings if saving.hits or saving.pool_answers]
        prices = [_dollars(saving, backends.get(saving.backend)) for saving in spared]
        return cls(
            requests=sum(saving.requests for saving in savings),
            hits=sum(saving.hits for saving in savings),
            pool_answers=sum(saving.pool_answers for saving in savings),
            calls=sum(saving.hits + saving.calls_saved_by_pool for saving in savings),
            tokens=sum(saving.saved.prompt + saving.saved.completion for saving in savings),
            dollars=sum(filter(None, prices)) if prices and None not in prices else None,
        )


@dataclass(frozen=True, slots=True)
class LedgerScan:
    """The result of one scan of the ledger."""

    periods: list[TrendPeriod]
    saved: TaskSavings
    routing: dict[tuple[str, str], Routing]
    """For each attribute and group that callers sent, and for all requests under `EVERYONE`."""
    setups: list[ServedSetup]
    taught: int
    read_at: float
    good_until: float


@dataclass(frozen=True, slots=True)
class _RunningScan:
    """A scan that is running or has ended, and the result of the one before it."""

    settings: TaskConfig
    work: asyncio.Task[LedgerScan]
    earlier: LedgerScan | None

    @property
    def latest(self) -> LedgerScan | None:
        finished = self.work.done() and not self.work.cancelled() and not self.work.exception()
        return self.work.result() if finished else self.earlier

    def serves(self, settings: TaskConfig) -> bool:
        """Whether it is recent, and of these settings: a reload may have changed the window."""
        good_until = self.latest.good_until if self.latest else 0
        return settings is self.settings and (not self.work.done() or time.time() < good_until)


class ScanCache:
    """Each task's latest scan. However many people watch, one scan runs at a time."""

    def __init__(self, ledger: Ledger) -> None:
        self._executor = LedgerExecutor(ledger, "dashboard")  # So no feedback waits behind a scan.
        self._scans: dict[str, _RunningScan] = {}

    async def get(self, spec: TaskSpec, config: Config) -> LedgerScan | None:
        """The task's scan. If the scan is slow it goes on, and this gives the one before.

        Raises LedgerError.
        """
        current = self._scans.get(spec.name)
        if current is None or not current.serves(spec.settings):
            read = partial(_read, spec, config)
            work = asyncio.create_task(self._executor.run(read))
            # It may fail when nobody is waiting, which asyncio would log.
            work.add_done_callback(lambda done: done.cancelled() or done.exception())
            earlier = current.latest if current and current.settings is spec.settings else None
            current = self._scans[spec.name] = _RunningScan(spec.settings, work, earlier)
        await asyncio.wait([current.work], timeout=_PAGE_TIMEOUT_SECONDS)
        return current.work.result() if current.work.done() else current.earlier


def _read(spec: TaskSpec, config: Config, ledger: Ledger) -> LedgerScan:
    started, since = time.time(), spec.since()
    saved = TaskSavings.of(queries.savings(ledger, spec.name, since=since), config.backends)
    periods = []
    if first := queries.first_time(ledger, spec.name, since=since):
        # From the first prediction on, or a young deployment would get a single point.
        since = max(since, min(first, started - _SHORTEST_SPAN_SECONDS))
        groups = config.limits.groups
        periods = trend(ledger, spec, since=since, periods=_PERIODS, max_groups=groups)
    routing = defaultdict[tuple[str, str], Routing](Routing)
    for sent, counts in queries.routing(ledger, spec.name, since=since):
        for key in (EVERYONE, *spec.groups.of(sent).items()):
            routing[key] += counts
    setups = served_setups(ledger, spec, config)
    taught = queues.progress(ledger, spec, queues.ReviewQueue.TEACH).labelled
    now = time.time()
    quick = saved.requests <= _QUICK_PREDICTIONS and now - started < _PAGE_TIMEOUT_SECONDS
    rest = 0 if quick else _REST_PER_SECOND * (now - started)
    return LedgerScan(periods, saved, dict(routing), setups, taught, started, now + rest)


def _groups_in_window(
    ledger: Ledger, spec: TaskSpec, max_groups: int
) -> tuple[Shown, dict[str, list[GroupTraffic]]]:
    with ledger.reading() as transaction:
        window = tallies.read(transaction, spec.name)
    shown = shown_groups(window, spec, max_groups)
    return shown, traffic_by_group(window, spec, shown)


def _shares_right(texts: Sequence[Tally]) -> dict[str | None, Share]:
    right, judged = Counter[str | None](), Counter[str | None]()
    for group, gold, said, n in texts:
        if said != tallies.FAILED:
            judged[group] += n
            right[group] += n * (said == gold)
    return {group: Share(right[group], n) for group, n in judged.items()}


def _mistakes(texts: Sequence[Tally]) -> dict[str | None, LabelMistakes]:
    found = defaultdict[str | None, LabelMistakes](LabelMistakes)
    for group, gold, said, n in texts:
        if said != tallies.FAILED:
            due = set(split_set(gold))
            given = set(split_set("" if said in (None, tallies.FILTERED) else said or ""))
            found[group].misses += n * len(due - given)
            found[group].false_flags += n * len(given - due)
    return dict(found)


def _dollars(saving: Savings, backend: BackendConfig | None) -> float | None:
    return backend.dollars(saving.saved.prompt, saving.saved.completion) if backend else None
