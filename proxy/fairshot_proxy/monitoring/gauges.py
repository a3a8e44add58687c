"""The gauges: a snapshot of the ledger's figures, and its samples. What is undefined has none."""

import asyncio
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from prometheus_client.core import GaugeMetricFamily, Metric

from fairshot_core.config import TaskConfig
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_core.stats.feedback import Basis
from fairshot_proxy.ledger import backlog, tallies
from fairshot_proxy.ledger.background import BatchWriter, LedgerExecutor
from fairshot_proxy.ledger.records import LedgerError, TaskSpec
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.ledger.tallies import Tallies
from fairshot_proxy.monitoring.figures import (
    AttributeFigures,
    GroupTraffic,
    LiveFigures,
    live_figures,
    recall_intervals,
)
from fairshot_selectors.decision.cascade import Cascade, Paused

_MAX_LAG_SECONDS = 14  # And up to a second more while a row waits in its worker's batch.
_TIMEOUT_SECONDS = 5  # Prometheus gives up after 10, and the counters would be lost too.
_QUIET_PREDICTIONS = 10_000
_SETTLING_SECONDS = 1


_CELL = ("task", "attribute", "group", "label")
_TASK, _ATTRIBUTE, _GROUP = _CELL[:1], _CELL[:2], _CELL[:3]
_GAUGES = {
    "group_recall": ("The share of a group's texts with a gold label that were given it.", _CELL),
    "group_recall_lower_bound": ("Lower end of a recall's 95% Clopper-Pearson interval.", _CELL),
    "group_recall_upper_bound": ("Upper end of the same, with failed calls left out.", _CELL),
    "group_support": ("Distinct texts behind a group's recall.", _CELL),
    "one_minus_gap": ("1 minus the largest gap in recall between two groups.", _ATTRIBUTE),
    "gap": ("The largest gap in the feedback that the bounds rest on.", _ATTRIBUTE),
    "gap_lower_bound": ("Simultaneous 95% lower bound on the largest recall gap.", _ATTRIBUTE),
    "gap_upper_bound": ("Simultaneous 95% upper bound on the largest recall gap.", _ATTRIBUTE),
    "macro_f1": ("Macro-F1 of the texts whose feedback counts, each with the same weight.", _TASK),
    "group_predictions": ("A group's predictions in the task's window.", _GROUP),
    "group_feedback": ("Those of a group's predictions that have feedback.", _GROUP),
    "feedback_coverage": ("The share of a group's predictions that have feedback.", _GROUP),
    "group_outcomes": ("A group's predictions with no label from a backend.", (*_GROUP, "outcome")),
    "review_needed": ("1 if a group's feedback is volunteered, and so proves nothing.", _GROUP),
    "unmatched_feedback": ("Feedback that has found no prediction.", _TASK),
    "ledger_lag_seconds": ("How far the figures are behind the ledger.", _TASK),
    "tolerance": ("The largest recall gap that the task accepts.", _TASK),
    "min_support": ("The fewest texts that a cell needs to be judged.", _TASK),
    "rule_stale": ("1 if the task's rule must be refitted, and is not applied until then.", _TASK),
    "cascade_paused": ("1 if the task's cascade is paused, and the backend gets all.", _TASK),
    "certified_disagreement": ("The most of a group's requests that the cascade changes.", _GROUP),
    "ledger_up": ("1 if the ledger can be used.", ()),
    "ledger_secret_mismatch": ("1 if the ledger was started with another FAIRSHOT_SECRET.", ()),
}

_GaugeSample = tuple[str, tuple[str, ...], float]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Every task's figures at one moment, and how far each is behind the ledger."""

    figures: dict[str, LiveFigures]
    """Without the tasks whose tallies are too far behind."""
    lags: dict[str, float]


@dataclass(frozen=True, slots=True)
class _TaskTallies:
    """One task's tallies as they were read."""

    spec: TaskSpec
    lag: float | None
    tallies: Tallies


class Monitor:
    """Takes snapshots of the ledger, for a scrape or a page.

    A quiet ledger is settled first, so that whoever tries feedback sees it count at once.

    A busy one is only read: writing would mean waiting for other writers.
    """

    def __init__(self, ledger: Ledger, writer: BatchWriter) -> None:
        self._writer = writer
        self._executor = LedgerExecutor(ledger, "monitor")
        self._busy = False
        self._overdue: set[asyncio.Task[list[_TaskTallies]]] = set()

    async def snapshot(self, tasks: Iterable[TaskSpec], max_groups: int) -> Snapshot:
        """The figures of `tasks` as they are now. Raises LedgerError."""
        if not self._overdue:
            task = asyncio.create_task(self._read(list(tasks)))
            task.add_done_callback(self._forget)
            await asyncio.wait([task], timeout=_TIMEOUT_SECONDS)
            if task.done():
                counted = task.result()
                return await self._executor.run(lambda _: _snapshot(counted, max_groups))
            self._overdue.add(task)  # Until it ends, there is no point in waiting for another.
        raise LedgerError(f"The ledger gave no answer in {_TIMEOUT_SECONDS} s.")

    async def _read(self, tasks: Sequence[TaskSpec]) -> list[_TaskTallies]:
        if not self._busy:
            await self._writer.flush()
        counted = await self._executor.run(partial(_read_tallies, tasks=tasks))
        self._busy = sum(task.tallies[tallies.PREDICTIONS] for task in counted) > _QUIET_PREDICTIONS
        if not self._busy and (behind := [task.spec for task in counted if task.lag is not None]):
            await self._executor.run(partial(_settle, tasks=behind))
            counted = await self._executor.run(partial(_read_tallies, tasks=tasks))
        return counted

    def _forget(self, task: asyncio.Task[list[_TaskTallies]]) -> None:
        self._overdue.discard(task)
        if not task.cancelled():
            task.exception()  # Or asyncio would log a failure that nobody waited for.


def gauges(
    tasks: Mapping[str, TaskConfig],
    snapshot: Snapshot | None,
    *,
    stale_rules: Container[str],
    cascades: Mapping[str, Cascade | Paused | None],
    spot_checked: Iterable[tuple[str, str, str]],
    up: bool,
    secret_differs: bool,
) -> Iterable[Metric]:
    """Every gauge that has a sample. Without a `snapshot`, only settings and health do.

    `spot_checked` has each task, attribute and group whose spot checks have been counted.
    """
    samples: list[_GaugeSample] = [
        ("ledger_up", (), up),
        ("ledger_secret_mismatch", (), secret_differs),
    ]
    for name, task in tasks.items():
        samples += (
            ("tolerance", (name,), task.tolerance),
            ("min_support", (name,), task.min_support),
            ("rule_stale", (name,), name in stale_rules),
            ("cascade_paused", (name,), isinstance(cascades[name], Paused)),
        )
    for labels in spot_checked:
        name, attribute, group = labels
        if isinstance(cascade := cascades.get(name), Cascade):
            bound = cascade.disagreement(attribute, group)
            samples.append(("certified_disagreement", labels, bound))
    if snapshot:
        samples += (("ledger_lag_seconds", (name,), lag) for name, lag in snapshot.lags.items())
        for figures in snapshot.figures.values():
            samples += _of_task(figures)

    families = {
        name: GaugeMetricFamily(f"fairshot_{name}", help, labels=labels)
        for name, (help, labels) in _GAUGES.items()
    }
    for name, values, value in samples:
        families[name].add_metric(values, float(value))
    return [family for family in families.values() if family.samples]


def _settle(ledger: Ledger, tasks: Sequence[TaskSpec]) -> None:
    for spec in tasks:
        backlog.settle(ledger, spec.name, spec.since(), seconds=_SETTLING_SECONDS / len(tasks))


def _read_tallies(ledger: Ledger, tasks: Sequence[TaskSpec]) -> list[_TaskTallies]:
    with ledger.reading() as transaction:
        return [
            _TaskTallies(
                spec,
                backlog.lag(transaction, spec.name, spec.since()),
                tallies.read(transaction, spec.name),
            )
            for spec in tasks
        ]


def _snapshot(counted: Sequence[_TaskTallies], max_groups: int) -> Snapshot:
    fresh = [task for task in counted if (task.lag or 0) <= _MAX_LAG_SECONDS]
    return Snapshot(
        figures={
            task.spec.name: live_figures(task.tallies, task.spec, max_groups) for task in fresh
        },
        lags={task.spec.name: task.lag or 0.0 for task in counted},
    )


def _of_task(figures: LiveFigures) -> Iterator[_GaugeSample]:
    task = figures.task
    yield "unmatched_feedback", (task,), figures.unmatched_feedback
    if figures.macro_f1 is not None:
        yield "macro_f1", (task,), figures.macro_f1
    if figures.traffic.predictions > 0 and not figures.attributes:
        yield from _of_traffic(task, DEFAULT_ATTRIBUTE, figures.traffic)
    for attribute, shown in figures.attributes.items():
        for traffic in shown.traffic:
            yield from _of_traffic(task, attribute, traffic)
        yield from _of_cells(task, attribute, shown)
        if gap := shown.gap:
            yield "one_minus_gap", (task, attribute), 1 - gap.size
            # Where failed calls are all that a group has, the true gap could be anything.
            lower, upper = shown.gap_bounds or (0, 1)
            yield "gap_lower_bound", (task, attribute), lower
            yield "gap_upper_bound", (task, attribute), upper
            if leading := shown.leading_gap(figures.min_support, lower):
                yield "gap", (task, attribute), leading.size


def _of_cells(task: str, attribute: str, figures: AttributeFigures) -> Iterator[_GaugeSample]:
    cells, answered = figures.counts.cells(), figures.answered.cells()
    # An outage must not pass for a fall in recall, so it cannot lower the upper end.
    uppers = {
        (cell.group, cell.label): upper
        for cell, (_, upper) in zip(answered, recall_intervals(answered), strict=True)
    }
    for cell, (lower, _) in zip(cells, recall_intervals(cells), strict=True):
        labels = task, attribute, cell.group, cell.label
        yield "group_recall", labels, cell.recall
        yield "group_recall_lower_bound", labels, lower
        yield "group_recall_upper_bound", labels, uppers.get((cell.group, cell.label), 1)
        yield "group_support", labels, cell.support


def _of_traffic(task: str, attribute: str, traffic: GroupTraffic) -> Iterator[_GaugeSample]:
    labels = task, attribute, traffic.group or ""
    yield "group_predictions", labels, traffic.predictions
    yield "group_feedback", labels, traffic.with_feedback
    yield "feedback_coverage", labels, traffic.coverage
    yield "group_outcomes", (*labels, "error"), traffic.failed
    yield "group_outcomes", (*labels, "filtered"), traffic.filtered
    yield "group_outcomes", (*labels, "unparsed"), traffic.unparsed
    if traffic.group:
        yield "review_needed", labels, traffic.basis is Basis.VOLUNTEERED
