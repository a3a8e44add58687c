"""The gauges. What is undefined has no sample."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric

from fairshot_core.config import TaskConfig
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_proxy.metrics.figures import Coverage, LiveFigures, recall_intervals
from fairshot_proxy.metrics.monitor import Reading

_CELL = ("task", "attribute", "group", "label")
_TASK, _ATTRIBUTE, _GROUP = _CELL[:1], _CELL[:2], _CELL[:3]
_GAUGES = {
    "group_recall": ("The share of a group's texts with a gold label that were given it.", _CELL),
    "group_recall_lower_bound": ("Lower end of a recall's 95% Clopper-Pearson interval.", _CELL),
    "group_recall_upper_bound": ("Upper end of a recall's 95% Clopper-Pearson interval.", _CELL),
    "group_support": ("Distinct texts behind a group's recall.", _CELL),
    "one_minus_gap": ("1 minus the largest gap in recall between two groups.", _ATTRIBUTE),
    "gap_lower_bound": ("Simultaneous 95% lower bound on the largest recall gap.", _ATTRIBUTE),
    "gap_upper_bound": ("Simultaneous 95% upper bound on the largest recall gap.", _ATTRIBUTE),
    "macro_f1": ("Macro-F1 of the texts whose feedback counts, each with the same weight.", _TASK),
    "group_predictions": ("A group's predictions in the task's window.", _GROUP),
    "group_feedback": ("Those of a group's predictions that have feedback that counts.", _GROUP),
    "feedback_coverage": ("The share of a group's predictions with feedback that counts.", _GROUP),
    "unmatched_feedback": ("Feedback that has found no prediction.", _TASK),
    "ledger_lag_seconds": ("How far the figures are behind the ledger.", _TASK),
    "tolerance": ("The largest recall gap that the task accepts.", _TASK),
    "min_support": ("The fewest texts that a cell needs to be judged.", _TASK),
    "ledger_up": ("1 if the ledger can be used.", ()),
    "ledger_secret_mismatch": ("1 if the ledger was started with another FAIRSHOT_SECRET.", ()),
}

_Sample = tuple[str, tuple[str, ...], float]


def gauges(
    tasks: Mapping[str, TaskConfig], reading: Reading | None, *, up: bool, secret_differs: bool
) -> Iterable[Metric]:
    samples: list[_Sample] = [("ledger_up", (), up), ("ledger_secret_mismatch", (), secret_differs)]
    for name, task in tasks.items():
        samples += (
            ("tolerance", (name,), task.tolerance),
            ("min_support", (name,), task.min_support),
        )
    if reading:
        samples += (("ledger_lag_seconds", (name,), lag) for name, lag in reading.lags.items())
        for figures in reading.figures.values():
            samples += _of_task(figures)

    families = {
        name: GaugeMetricFamily(f"fairshot_{name}", help, labels=labels)
        for name, (help, labels) in _GAUGES.items()
    }
    for name, labels, value in samples:
        families[name].add_metric(labels, float(value))
    return [family for family in families.values() if family.samples]


def _of_task(figures: LiveFigures) -> Iterator[_Sample]:
    task = figures.task
    yield "unmatched_feedback", (task,), figures.unmatched_feedback
    if figures.macro_f1 is not None:
        yield "macro_f1", (task,), figures.macro_f1
    if figures.predictions > 0 and not figures.attributes:
        everyone = Coverage(None, figures.predictions, figures.with_feedback)
        yield from _of_coverage(task, DEFAULT_ATTRIBUTE, everyone)
    for attribute, shown in figures.attributes.items():
        for coverage in shown.coverage:
            yield from _of_coverage(task, attribute, coverage)
        cells = shown.counts.cells()
        for cell, (lower, upper) in zip(cells, recall_intervals(cells), strict=True):
            labels = task, attribute, cell.group, cell.label
            yield "group_recall", labels, cell.recall
            yield "group_recall_lower_bound", labels, lower
            yield "group_recall_upper_bound", labels, upper
            yield "group_support", labels, cell.support
        if shown.gap is not None and shown.gap_bounds is not None:
            yield "one_minus_gap", (task, attribute), 1 - shown.gap.size
            yield "gap_lower_bound", (task, attribute), shown.gap_bounds[0]
            yield "gap_upper_bound", (task, attribute), shown.gap_bounds[1]


def _of_coverage(task: str, attribute: str, coverage: Coverage) -> Iterator[_Sample]:
    labels = task, attribute, coverage.group or ""
    yield "group_predictions", labels, coverage.predictions
    yield "group_feedback", labels, coverage.with_feedback
    yield "feedback_coverage", labels, coverage.share
