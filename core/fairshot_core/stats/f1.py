"""Macro-F1 over the labels that occur in the gold column, and what chance would score."""

from collections import Counter

import numpy as np

from fairshot_core.stats.counts import Counts
from fairshot_core.stats.resampling import Integers, Interval, percentile_interval, resamples


class _Confusions:
    """The non-empty cells of the confusion matrix. Whatever is no gold label shares one column."""

    def __init__(self, counts: Counts) -> None:
        labels = dict.fromkeys(gold for _, gold, _, _ in counts.tallies)
        number: dict[str | None, int] = {label: i for i, label in enumerate(labels)}
        sizes = Counter[tuple[int, int]]()
        for _, gold, predicted, n in counts.tallies:
            sizes[number[gold], number.get(predicted, len(labels))] += n
        kinds = sorted(sizes)
        self.gold, self.predicted = np.array(kinds).T
        self.sizes = np.array([sizes[kind] for kind in kinds])
        self._width = len(labels) + 1

    def macro_f1(self, sizes: Integers) -> float:
        support = np.bincount(self.gold, sizes, self._width)
        chosen = np.bincount(self.predicted, sizes, self._width)
        hits = np.bincount(self.gold, sizes * (self.gold == self.predicted), self._width)
        occurs = support > 0
        return float(np.mean(2 * hits[occurs] / (support + chosen)[occurs]))


def macro_f1(counts: Counts) -> float | None:
    """None without rows. A row with no prediction is a miss."""
    if not counts.tallies:
        return None
    confusions = _Confusions(counts)
    return confusions.macro_f1(confusions.sizes)


def macro_f1_interval(counts: Counts, seed: int) -> Interval | None:
    if not counts.tallies:
        return None
    confusions = _Confusions(counts)
    return percentile_interval(map(confusions.macro_f1, resamples(confusions.sizes, seed)))


def chance_macro_f1(counts: Counts) -> float | None:
    """The better of a uniform random classifier's macro-F1 and a majority classifier's."""
    if not counts.tallies:
        return None
    confusions = _Confusions(counts)
    shares = np.bincount(confusions.gold, confusions.sizes) / counts.n
    # Ignoring the text makes a label's precision its share, and its recall how often it is said.
    uniform = np.mean(2 * shares / (len(shares) * shares + 1))
    majority = 2 * shares.max() / (shares.max() + 1) / len(shares)
    return float(max(uniform, majority))
