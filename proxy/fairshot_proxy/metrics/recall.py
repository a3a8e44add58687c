"""Recall by group and the figures made from it. They are read from the ledger,
so every worker gives the same values, also after a restart.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from fairshot_core.names import Names, name_key
from fairshot_core.stats import Counts, gap_bounds, largest_gap, macro_f1
from fairshot_proxy.ledger.schema import Judged
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.metrics.traffic import OTHER
from fairshot_proxy.setups import Setup

_CELL = ("task", "attribute", "group", "label")
_GAUGES = {
    "group_recall": ("The share of a group's texts with a gold label that were given it.", _CELL),
    "group_support": ("Distinct texts behind a group's recall.", _CELL),
    "one_minus_gap": ("1 minus the largest gap in recall between two groups.", _CELL[:2]),
    "gap_lower_bound": ("Simultaneous 95% lower bound on the largest recall gap.", _CELL[:2]),
    "gap_upper_bound": ("Simultaneous 95% upper bound on the largest recall gap.", _CELL[:2]),
    "macro_f1": ("Macro-F1 of the predictions that have feedback.", _CELL[:1]),
    "unmatched_feedback": ("Feedback that has found no prediction.", _CELL[:1]),
}


_QUICK_ROWS = 5000
_MOST_LAG_SECONDS = 10


class RecallGauges:
    """Computed for one scrape at a time, and kept for a while once that has become slow."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._computing = threading.Lock()
        self._gauges: list[Metric] = []
        self._good_until = 0.0

    def collect(self, setups: Iterable[Setup], most_groups: int) -> list[Metric]:
        """What is undefined has no sample. Raises LedgerError."""
        with self._computing:
            started = time.monotonic()
            if started >= self._good_until:
                self._gauges, rows = _gauges(self._ledger, setups, most_groups)
                if rows > _QUICK_ROWS:
                    self._good_until = started + _MOST_LAG_SECONDS
            return self._gauges


def _gauges(ledger: Ledger, setups: Iterable[Setup], most_groups: int) -> tuple[list[Metric], int]:
    """The gauges, and how many rows they took."""
    total = 0
    gauges = {
        name: GaugeMetricFamily(f"fairshot_{name}", help, labels=labels)
        for name, (help, labels) in _GAUGES.items()
    }
    for setup in setups:
        task = setup.name
        since = time.time() - setup.task.window.total_seconds()
        rows = [_respelled(row, setup) for row in ledger.judged(task, since)]
        total += len(rows)
        gauges["unmatched_feedback"].add_metric([task], ledger.unmatched_feedback(task))
        if (f1 := macro_f1(_overall(rows))) is not None:
            gauges["macro_f1"].add_metric([task], f1)
        for attribute, tally in _by_attribute(rows, most_groups).items():
            for cell in Counts.from_rows(tally).cells():
                labels = [task, attribute, cell.group, cell.label]
                gauges["group_recall"].add_metric(labels, cell.recall)
                gauges["group_support"].add_metric(labels, cell.support)
            real = Counts.from_rows(row for row in tally if row[0] != OTHER)
            gap, bounds = largest_gap(real), gap_bounds(real)
            if gap is not None and bounds is not None:
                gauges["one_minus_gap"].add_metric([task, attribute], 1 - gap.size)
                gauges["gap_lower_bound"].add_metric([task, attribute], bounds[0])
                gauges["gap_upper_bound"].add_metric([task, attribute], bounds[1])
    return list(gauges.values()), total


def _respelled(row: Judged, setup: Setup) -> Judged:
    """Labels and `groups` may have been edited since the row was written."""
    labels = setup.vocabulary.labels
    predicted = row.predicted and (labels.find(row.predicted) or row.predicted)
    gold = labels.find(row.gold) or row.gold
    return Judged(row.text_hash, setup.groups.of(row.groups), gold, predicted)


def _overall(rows: Sequence[Judged]) -> Counts:
    latest = {
        (row.text_hash, frozenset((name, name_key(it)) for name, it in row.groups.items())): row
        for row in rows
    }
    return Counts.from_rows((None, row.gold, row.predicted) for row in latest.values())


def _by_attribute(
    rows: Sequence[Judged], most_groups: int
) -> dict[str, list[tuple[str, str, str | None]]]:
    """The latest row for each text and group: repeats are not independent evidence."""
    spellings: dict[str, Names] = defaultdict(Names)
    latest = {
        (attribute, spellings[attribute].add(group), row.text_hash): row
        for row in rows
        for attribute, group in row.groups.items()
    }
    sizes = Counter((attribute, group) for attribute, group, _ in latest)
    shown = {pair for pair, _ in sizes.most_common(most_groups)}
    shown_attributes = {attribute for attribute, _ in shown}
    tallies = defaultdict(list)
    for (attribute, group, _), row in latest.items():
        if attribute in shown_attributes:
            name = group if (attribute, group) in shown else OTHER
            tallies[attribute].append((name, row.gold, row.predicted))
    return tallies
