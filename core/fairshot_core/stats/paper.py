"""The interval and the test that Aguirre et al. report. The verdict rests on neither."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairshot_core.stats.counts import Cell, Counts, comparable
from fairshot_core.stats.gaps import largest_gap, one_minus_gap_of_draws
from fairshot_core.stats.resampling import (
    RESAMPLES,
    Floats,
    Interval,
    percentile_interval,
    ratio,
    resamples,
)

_KRUSKAL_RESAMPLES = 100


def one_minus_gap_interval(counts: Counts, seed: int) -> Interval | None:
    labels = comparable(counts.cells())
    if not labels:
        return None
    cells = [cell for same_label in labels for cell in same_label]
    starts = np.cumsum([0, *map(len, labels[:-1])])
    resampled = _resampled_recalls(cells, counts.n, seed, RESAMPLES)
    return percentile_interval(one_minus_gap_of_draws(recalls, starts) for recalls in resampled)


def kruskal_p(counts: Counts, seed: int) -> float | None:
    """Kruskal-Wallis across the groups' resampled recalls, on the label with the largest gap."""
    gap = largest_gap(counts)
    if gap is None:
        return None
    cells = [cell for cell in counts.cells() if cell.label == gap.label]
    recalls = np.concatenate(list(_resampled_recalls(cells, counts.n, seed, _KRUSKAL_RESAMPLES)))
    return kruskal_wallis([group[~np.isnan(group)] for group in recalls.T])


def kruskal_wallis(samples: Sequence[Floats]) -> float | None:
    """The p-value, or None when all values are equal. Importing scipy.stats takes a second."""
    from scipy.special import chdtrc

    values, position, ties = np.unique(
        np.concatenate(samples), return_inverse=True, return_counts=True
    )
    if len(values) < 2:
        return None
    ranks = (np.cumsum(ties) - (ties - 1) / 2)[position]
    by_sample = np.split(ranks, np.cumsum([len(sample) for sample in samples[:-1]]))
    middle = (len(ranks) + 1) / 2
    between = sum(len(own) * (own.mean() - middle) ** 2 for own in by_sample)
    # In this form H needs no separate correction for ties.
    return float(chdtrc(len(samples) - 1, between / ranks.var(ddof=1)))


def _resampled_recalls(cells: Sequence[Cell], rows: int, seed: int, count: int) -> Iterator[Floats]:
    """The recalls of `cells` in resamples of all `rows`. NaN where a cell comes out empty."""
    hits = [cell.hits for cell in cells]
    misses = [cell.support - cell.hits for cell in cells]
    elsewhere = rows - sum(cell.support for cell in cells)
    for drawn in resamples(np.array([elsewhere, *hits, *misses]), seed, count):
        hit, missed = np.hsplit(drawn[:, 1:], 2)
        yield ratio(hit, hit + missed)
