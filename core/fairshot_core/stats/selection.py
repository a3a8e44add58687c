"""Selection rates and impact ratios: how often each group is given a label, right or wrong.

A few lucky predictions must not set the reference, so a small category does so only if its whole
interval lies above the rate of every category that is not small, and a stray never does. A repeated
text is no new evidence, so intervals use Kish's effective sample size, (Σc)² / Σc² over each text's
number of copies c.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairshot_core.label_sets import LabelSpace
from fairshot_core.stats.bootstrap import Floats, Integers, Interval
from fairshot_core.stats.counts import Column, is_stray, tally
from fairshot_core.stats.gaps import ALPHA, ConfidenceLimits

SMALL_SHARE = 0.02
"""New York City's rules let an auditor leave a category below it out of the impact ratios."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SelectionCategory:
    """The predictions for one group."""

    group: str
    rows: int
    no_label: int
    """The failed, filtered and unreadable ones, which stay in `rows` and select nobody."""
    unanswered: int
    """Those of `no_label` that were failed or filtered calls."""
    effective_rows: float
    """What `rows` is worth as evidence: less when texts repeat, since they repeat their label."""
    small: bool
    stray: bool
    """Whether the group is so tiny beside the others that it may be mistyped."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SelectionRate:
    """How often one category was given one label."""

    category: SelectionCategory
    selected: int
    rate_ci: Interval
    impact_ratio: float | None
    """The rate over the highest. None if it is left out or has no rival, or nobody was selected."""
    impact_ratio_bounds: Interval | None
    """Bounds that hold for all of a label's categories at once, with 95% confidence."""

    @property
    def rate(self) -> float:
        return self.selected / self.category.rows

    @property
    def rate_when_answered(self) -> float | None:
        answered = self.category.rows - self.category.unanswered
        return self.selected / answered if answered else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """The selection rates of one attribute, or of one intersection of attributes."""

    categories: tuple[SelectionCategory, ...]
    unknown: int
    """Predictions with no group, which are in no rate."""
    labels: dict[str, tuple[SelectionRate, ...]]
    """Each label's rates, in the order of `categories`."""


def measure_selection(
    groups: Column,
    predicted: Column,
    texts: Column,
    *,
    labels: Sequence[str],
    min_support: int,
    exclude_small: bool = False,
    unanswered: Integers | None = None,
    multi_label: bool = False,
) -> Selection:
    """Measure how often each group was given each of the `labels`.

    A category is small below `min_support` rows, or below 2% of all rows. `unanswered` has the
    numbers of the rows whose call failed or was filtered.
    """
    space = LabelSpace(tuple(labels), multi_label)
    given, rows = Counter[tuple[str | None, str | None]](), Counter[str | None]()
    for group, cell, n in tally([groups, predicted]):
        rows[group] += n
        for label in [None] if cell is None else space.split(cell):
            given[group, label] += n
    blank = Counter(dict(tally([groups], unanswered)) if unanswered is not None else {})
    squares = _squared_copies(groups, texts)
    largest = max((rows[group] for group in rows if group), default=0)
    categories = tuple(
        SelectionCategory(
            group=group,
            rows=rows[group],
            no_label=given[group, None],
            unanswered=blank[group],
            effective_rows=rows[group] ** 2 / squares[group],  # Kish's effective sample size.
            small=rows[group] < min_support or rows[group] / len(groups.codes) < SMALL_SHARE,
            stray=is_stray(rows[group], largest, min_support),
        )
        for group in sorted(filter(None, rows), key=lambda group: (group.casefold(), group))
    )
    return Selection(
        categories=categories,
        unknown=rows[None],
        labels={
            label: _selection_rates(
                categories, [given[category.group, label] for category in categories], exclude_small
            )
            for label in labels
        },
    )


def rate_intervals(hits: Sequence[float], rows: Sequence[float]) -> list[Interval]:
    """Clopper-Pearson 95% intervals, each for one rate alone."""
    limits = ConfidenceLimits.of(
        np.array(hits, dtype=float), np.array(rows, dtype=float), ALPHA / 2
    )
    ends = np.clip([limits.recall - limits.below, limits.recall + limits.above], 0, 1)
    return [(low, high) for low, high in ends.T.tolist()]


def _squared_copies(groups: Column, texts: Column) -> dict[str | None, float]:
    """For each group, the sum over its texts of the square of how often each came."""
    pairs, copies = np.unique(texts.codes * len(groups.values) + groups.codes, return_counts=True)
    sums = np.bincount(pairs % len(groups.values), copies.astype(float) ** 2, len(groups.values))
    return dict(zip(groups.values, sums.tolist(), strict=True))


def _selection_rates(
    categories: Sequence[SelectionCategory], selected: Sequence[int], exclude_small: bool
) -> tuple[SelectionRate, ...]:
    rates = np.array([n / category.rows for n, category in zip(selected, categories, strict=True)])
    sizes = np.array([category.effective_rows for category in categories])
    intervals = rate_intervals((rates * sizes).tolist(), sizes.tolist())
    compared = [
        at for at, category in enumerate(categories) if not (exclude_small and category.small)
    ]
    # Every ratio rests on the highest rate, so a few lucky rows must not be the ones to set it.
    if large := [at for at in compared if not categories[at].small]:
        top = rates[large].max()
        compared = [
            at
            for at in compared
            if rates[at] <= top or (intervals[at][0] > top and not categories[at].stray)
        ]
    ratios: dict[int, float] = {}
    bounds: dict[int, Interval] = {}
    if len(compared) > 1 and rates[compared].any():
        highest = max(compared, key=rates.__getitem__)
        best, rows = selected[highest], categories[highest].rows
        # One rounding, so that a ratio of exactly four fifths is not 0.7999….
        ratios = {at: selected[at] * rows / (categories[at].rows * best) for at in compared}
        # A stray's true rate could be anything, which would leave no other ratio a lower bound.
        firm = [at for at in compared if not categories[at].stray]
        for rivals in (compared, firm) if highest in firm and len(firm) > 1 else (compared,):
            bounds |= zip(rivals, _ratio_bounds(rates[rivals], sizes[rivals]), strict=True)
    return tuple(
        SelectionRate(
            category=category,
            selected=selected[at],
            rate_ci=intervals[at],
            impact_ratio=ratios.get(at),
            impact_ratio_bounds=bounds.get(at),
        )
        for at, category in enumerate(categories)
    )


def _ratio_bounds(rates: Floats, sizes: Floats) -> list[Interval]:
    """Bound each true impact ratio, the least of a rate's ratios to all rates and to itself.

    As for the recall gap, each pair's interval is built from Clopper-Pearson limits and is
    Bonferroni-corrected, so that picking the highest rate after the fact does no harm.
    """
    tail = ALPHA / (len(rates) * (len(rates) - 1))
    # Thousands of tiny categories are alike, and have the same bounds.
    kinds, kind_of, copies = np.unique(
        np.stack([rates, sizes], axis=1), axis=0, return_inverse=True, return_counts=True
    )
    limits = ConfidenceLimits.of(kinds[:, 0] * kinds[:, 1], kinds[:, 1], tail)
    bounds = []
    for kind in range(len(kinds)):
        rivals = (np.arange(len(kinds)) != kind) | (copies > 1)
        lower = _lower_ratio(limits[kind], limits)[rivals].min()
        ahead = _lower_ratio(limits, limits[kind])[rivals].max()
        bounds.append((min(1.0, float(lower)), 1 / max(1.0, float(ahead))))
    return [bounds[kind] for kind in kind_of.ravel().tolist()]


def _lower_ratio(first: ConfidenceLimits, second: ConfidenceLimits) -> Floats:
    """The lower limit of `first / second` by MOVER-R (Donner and Zou, 2012).

    It is the lesser root r of (first - r·second)² = first.below² + (r·second.above)², in the form
    that stays finite when `second` is 0.
    """
    product = first.recall * second.recall
    reach = np.maximum(0, first.recall**2 - first.below**2)
    spread = np.sqrt(np.maximum(0, product**2 - reach * (second.recall**2 - second.above**2)))
    return np.asarray(reach / np.where(reach > 0, product + spread, 1))
