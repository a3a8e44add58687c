"""One label for each item from its ratings, with each group given the same say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from fairshot_core.stats.resampling import Floats, Integers, ratio
from fairshot_evaluator.positionality.reading.ratings import Category

_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Ballot:
    labels: Sequence[str]
    votes: Floats
    """Distinct answers × labels. Each row adds up to 1."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Consensus:
    """One entry for each item."""

    labels: list[str | None]
    """None where the vote is tied, or nobody has a say."""
    disagreement: Floats
    """The share of the weight that is not for the leading label."""
    ratings: Integers
    mean: Floats


def nearest_label(values: Sequence[float], labels: Mapping[str, float]) -> Ballot:
    """An answer votes for the label whose number is nearest. One halfway splits its vote."""
    distance = np.abs(np.subtract.outer(values, list(labels.values())))
    nearest = distance <= distance.min(axis=1, keepdims=True) + _ROUNDING
    return Ballot(list(labels), nearest / nearest.sum(axis=1, keepdims=True))


def weights(item: Integers, categories: Sequence[Category]) -> Floats:
    """Each rating's say in its item's label.

    The categories have an equal say, and within each so have the groups that rated the item.
    Without categories, the ratings have.
    """
    total = np.zeros(len(item)) if categories else np.ones(len(item))
    for category in categories:
        within = np.zeros(len(item))
        for ratings in category.groups.values():
            _, row, counts = np.unique(item[ratings], return_inverse=True, return_counts=True)
            within[ratings] += 1 / counts[row]
        total += _shares(item, within)
    return _shares(item, total)


def consensus(
    item: Integers, answer: Integers, weight: Floats, ballot: Ballot, values: Floats
) -> Consensus:
    """`item`, `answer`, `weight` and `values` have one entry for each rating."""
    shape = int(item.max()) + 1, len(ballot.votes)
    shares = np.asarray(csr_array((weight, (item, answer)), shape=shape) @ ballot.votes)
    lead = shares.max(axis=1)
    decided = ((shares >= lead[:, None] - _ROUNDING).sum(axis=1) == 1) & (lead > 0)
    return Consensus(
        labels=[
            ballot.labels[label] if clear else None
            for label, clear in zip(shares.argmax(axis=1), decided, strict=True)
        ],
        disagreement=np.maximum(1 - lead, 0),
        ratings=np.bincount(item[weight > 0], minlength=shape[0]),
        mean=np.asarray(np.bincount(item, weight * values), float),
    )


def _shares(item: Integers, weight: Floats) -> Floats:
    return np.nan_to_num(ratio(weight, np.bincount(item, weight)[item]))
