"""The cascade's promise, and the statistics that certify it.

A request is *lost* if the pool answers it wrongly, and the full set-up would have been right.
With several labels for a text, it is lost if that is so for any one of them.
Where no person's labels are at hand, it is lost if the pool's label is not the backend's. The
threshold walks down from the surest row, and stops before an upper bound on some group's loss
passes the limit. Loss only grows along the walk, and every bound must pass, so neither the
thresholds nor the groups need a correction (Angelopoulos and others, "Learn then test", 2021).
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaincinv

from fairshot_core.columns import listed
from fairshot_core.records import DEFAULT_ATTRIBUTE, Groups
from fairshot_selectors.questions import Mask, Numbers

GroupName: TypeAlias = tuple[str, str]
"""An attribute, and one of its groups."""

CONFIDENCE = 0.95
_SURPRISE = -math.log(1 - CONFIDENCE)


@dataclass(frozen=True, slots=True)
class PoolAnswer:
    """What the pool alone answers for a text."""

    label: str
    """On a multi-label task, the cell of its labels."""
    scores: Mapping[str, float]
    confidence: float
    """The probability that `label` is right."""


@dataclass(frozen=True, slots=True)
class Cascade:
    """The confidence from which the pool answers alone, and what was certified of that."""

    threshold: float
    max_group_loss: float
    pool: str
    """The fingerprint of the pool that it was certified with."""
    overall_disagreement: float = 1.0
    disagreements: tuple[tuple[str, str, float], ...] = ()
    """For each group that the promise covers, its attribute, its name and its `disagreement`."""
    by_agreement: bool = False
    """Whether it was certified on the backend's own answers, and so says nothing of being right."""

    def answers(self, answer: PoolAnswer) -> bool:
        """Tell whether the pool's answer is served without asking the backend."""
        return answer.confidence >= self.threshold

    def disagreement(self, attribute: str | None = None, group: str | None = None) -> float:
        """Bound the share of a group's requests that the pool answers unlike the full set-up.

        With no group, or an unknown one, the bound is for all requests.
        """
        own = (bound for *name, bound in self.disagreements if name == [attribute, group])
        return next(own, self.overall_disagreement)

    @property
    def promise(self) -> str:
        attributes = list(dict.fromkeys(attribute for attribute, _, _ in self.disagreements))
        where = " in every group" * bool(attributes)
        if attributes and attributes != [DEFAULT_ATTRIBUTE]:
            where += f" of {listed(attributes)}"
        lost = (
            "another label from the pool than the backend would have given"
            if self.by_agreement
            else "a wrong answer from the pool where the full set-up would have been right"
        )
        return (
            f"With {CONFIDENCE:.0%} confidence, at most {100 * self.max_group_loss:g}% of "
            f"requests{where} get {lost}, both as requests come and with every label weighted "
            "equally."
        )


@dataclass(frozen=True, slots=True, eq=False)
class GroupSample:
    """One group's rows, among some that were drawn at random."""

    name: GroupName | None
    """None for all the rows together."""
    rows: NDArray[np.intp]
    gold: NDArray[np.intp] | Mask
    """The place of each of its rows' labels, or with several for a text, rows × labels."""
    sizes: NDArray[np.intp]
    """How many rows it has of each of the task's labels."""
    distinct: "GroupSample | None" = None
    """The same without copies, if it has any. A text that comes often must count as often, and yet
    a file that repeats its rows holds no more evidence. So every bound must hold for both."""

    @property
    def even_weights(self) -> Numbers:
        """Each row's part in the group's loss when every label weighs the same.

        A row with several labels has a part in the loss of each, and one with none in no label's.
        """
        if self.gold.ndim > 1:
            return np.asarray(self.gold @ (1 / self.sizes.clip(min=1)) / len(self.sizes))
        return np.asarray(1 / (len(self.sizes) * self.sizes[self.gold]))

    def bounds(self, lost: NDArray[np.intp]) -> Numbers:
        """Bound the loss with none of some rows lost, with the first, with the first two and so on.

        `lost` are places in `rows`. Each line of the result has the bound as requests come, and
        that with every label weighted equally. A label with no row counts as wholly lost.
        """
        if not self.sizes.any():
            return np.ones((1, 2))
        even = weighted_share_bounds(self.even_weights[lost], self.even_weights.max())
        # A label's few rows can hide no more than all of it, which the gamma interval overlooks.
        if self.gold.ndim == 1:
            even[0] = min(even[0], _hidden_recall(self.sizes[self.sizes > 0]) / len(self.sizes))
        even, counts = even + np.mean(self.sizes == 0), np.arange(len(lost) + 1)
        bounds = np.column_stack([_share_bounds(counts, len(self.rows)), even.clip(max=1)])
        if self.distinct is None:
            return bounds
        kept = np.isin(self.rows[lost], self.distinct.rows)
        theirs = self.distinct.bounds(self.distinct.rows.searchsorted(self.rows[lost][kept]))
        return np.asarray(np.maximum(bounds, theirs[np.concatenate([[0], kept.cumsum()])]))

    def missing_rows(self, limit: float) -> NDArray[np.intp]:
        """Return how many more rows of each label would certify `limit`, if none were lost."""
        if self.bounds(self.rows[:0]).max() <= limit:
            return np.zeros_like(self.sizes)
        most_labels = int(self.gold.sum(axis=1).max(initial=1)) if self.gold.ndim > 1 else 1
        each = math.ceil(_SURPRISE / limit / len(self.sizes) * most_labels)
        return (each - (self.distinct or self).sizes).clip(min=0)


def label_counts(gold: NDArray[np.intp] | Mask, labels: int) -> NDArray[np.intp]:
    """Count the rows of each label, given `gold` as a `GroupSample` has it."""
    return np.asarray(gold.sum(axis=0) if gold.ndim > 1 else np.bincount(gold, minlength=labels))


def group_samples(
    gold: NDArray[np.intp] | Mask,
    groups: Sequence[Groups],
    labels: int,
    also: Iterable[GroupName] = (),
    families: NDArray[np.intp] | None = None,
) -> list[GroupSample]:
    """Return all the rows, and then those of each group. The groups in `also` may have none.

    Rows with the same number in `families` are copies. A negative one is no evidence of its own.
    """

    def sample(name: GroupName | None, rows: NDArray[np.intp]) -> GroupSample:
        return GroupSample(name, rows, gold[rows], label_counts(gold[rows], labels))

    members: dict[GroupName, list[int]] = defaultdict(list, {name: [] for name in also})
    for row, own in enumerate(groups):
        for name in own.items():
            members[name].append(row)
    samples = []
    for named, places in [(None, list(range(len(gold)))), *sorted(members.items())]:
        rows = kept = np.array(places, dtype=np.intp)
        if families is not None:
            found, first = np.unique(families[rows], return_index=True)
            kept = np.sort(rows[first[found >= 0]])
        distinct = sample(named, kept) if len(kept) < len(rows) else None
        samples.append(replace(sample(named, rows), distinct=distinct))
    return samples


def last_refused(
    samples: Sequence[GroupSample], confidence: Numbers, lost: Mask, limit: float
) -> float:
    """Return the confidence at which the walk stops. The pool may answer only above it.

    `lost` are the rows that would or might be lost if the pool answered them. The result is
    infinite if some group has too few rows, and negative if the walk never stops.
    """
    stop = -1.0
    for sample in samples:
        own, places = confidence[sample.rows], np.flatnonzero(lost[sample.rows])
        places = places[np.argsort(-own[places], kind="stable")]
        if len(failing := np.flatnonzero(sample.bounds(places).max(axis=1) > limit)):
            stop = max(stop, own[places[failing[0] - 1]] if failing[0] else math.inf)
    return float(stop)


def lowest_threshold(
    samples: Sequence[GroupSample], confidence: Numbers, lost: Mask, limit: float
) -> float | None:
    """Return the lowest threshold that is certified, or None if the pool may answer no row.

    It is never below every row, since nothing is known of texts that the pool is less sure of.
    """
    stop = last_refused(samples, confidence, lost, limit)
    if not (above := confidence[confidence > stop]).size:
        return None
    return float(above.min() if stop < 0 else max((above.min() + stop) / 2, np.nextafter(stop, 2)))


def weighted_share_bounds(weights: Numbers, heaviest: float) -> Numbers:
    """Bound a weighted share from above, after none, one, two and so on of some rows are counted.

    It allows for one more row, of the `heaviest` weight that any has. This is the gamma interval
    of Fay and Feuer, "Confidence intervals for directly standardized rates", 1997.
    """
    counted = np.concatenate([[heaviest], weights])
    mean, variance = counted.cumsum(), (counted**2).cumsum()
    return np.asarray(gammaincinv(mean**2 / variance, CONFIDENCE) * variance / mean)


def _hidden_recall(sizes: NDArray[np.intp]) -> float:
    """Return the most that labels with so many rows could lose in all, with no row showing it.

    This is exact. The sum of their losses is greatest, for a given chance that no row is lost, when
    the thinnest labels each keep a share in proportion to their rows and the rest lose nothing.
    """
    sizes = np.sort(sizes)
    kept_by_row = np.exp(-(_SURPRISE + (sizes * np.log(sizes)).cumsum()) / sizes.cumsum())
    last = np.flatnonzero(kept_by_row * sizes < 1)[-1]
    return float(np.sum(1 - kept_by_row[last] * sizes[: last + 1]))


def _share_bounds(counts: NDArray[np.intp], rows: int) -> Numbers:
    """Return Clopper and Pearson's upper bound for each count."""
    bounds = betaincinv(counts + 1, (rows - counts).clip(min=1), CONFIDENCE)
    return np.where(counts < rows, bounds, 1.0)
