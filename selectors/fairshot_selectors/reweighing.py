"""Weights under which a label says nothing about a group.

After Kamiran and Calders, "Data preprocessing techniques for classification without
discrimination" (2012), but with every label made equally common as well.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.label_sets import LabelSpace
from fairshot_core.records import Example
from fairshot_selectors.strategy import Group

Cell: TypeAlias = tuple[str, frozenset[tuple[str, str]]]
"""A label, and a whole set of groups."""

# As many rows with the whole pool's label shares are added to each group, so that one row in a
# thin cell does not get the weight of hundreds.
_SMOOTHING_ROWS = 10


def cell_of(example: Example) -> Cell:
    """Return the example's label together with its whole set of groups."""
    return example.label, frozenset(example.groups.items())


def strata(sizes: Mapping[Cell, int], space: LabelSpace) -> Callable[[Cell], Cell]:
    """Return what to sample a cell by. Sets are too many, so each goes by its rarest label."""
    rows = Counter[str]()
    for (cell, _), size in sizes.items():
        rows.update(dict.fromkeys(space.split(cell), size))
    return lambda cell: (min(space.split(cell[0]), key=rows.__getitem__, default=""), cell[1])


def independence_weights(
    examples: Sequence[Example], intersections: Mapping[Group, Sequence[int]]
) -> list[float]:
    """Weigh each row by 1 / (its label's share of its group), scaled to average 1."""
    overall = Counter(example.label for example in examples)
    weights = [0.0] * len(examples)
    for rows in intersections.values():
        counts = Counter(examples[row].label for row in rows)
        for row in rows:
            label = examples[row].label
            added = _SMOOTHING_ROWS * overall[label] / len(examples)
            weights[row] = (len(rows) + _SMOOTHING_ROWS) / (counts[label] + added)
    mean = sum(weights) / len(weights)
    return [weight / mean for weight in weights]


def label_weights(examples: Sequence[Example]) -> list[float]:
    """Weigh each row by 1 / (its label's share), whatever its group, scaled to average 1."""
    return independence_weights(examples, {(): range(len(examples))})


def group_lifts(
    classes: NDArray[np.intp], labels: int, intersections: Mapping[Group, Sequence[int]]
) -> NDArray[np.float32]:
    """Return rows × labels: the log of how much commoner the label is in the row's group."""
    overall = np.bincount(classes, minlength=labels).clip(min=1) / len(classes)
    lifts = np.zeros((len(classes), labels), dtype=np.float32)
    for rows in map(np.asarray, intersections.values()):
        counts = np.bincount(classes[rows], minlength=labels) + _SMOOTHING_ROWS * overall
        lifts[rows] = np.log(counts / counts.sum() / overall)
    return lifts


def group_shares(
    answers: NDArray[np.bool_], intersections: Mapping[Group, Sequence[int]]
) -> NDArray[np.float64]:
    """Return rows × labels: the share of the row's group whose `answers` have the label."""
    overall, shares = label_shares(answers), np.zeros(answers.shape)
    for rows in map(np.asarray, intersections.values()):
        # Enough rows are added to hold a few of a rare label.
        added = _SMOOTHING_ROWS / 2 / np.minimum(overall, 1 - overall)
        shares[rows] = (answers[rows].sum(axis=0) + added * overall) / (len(rows) + added)
    return shares


def label_shares(answers: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the share of the rows that has each label, which is never 0 or 1."""
    return np.asarray((answers.sum(axis=0) + 0.5) / (len(answers) + 1))


def answer_weights(
    answers: NDArray[np.bool_], intersections: Mapping[Group, Sequence[int]]
) -> NDArray[np.float64]:
    """Return rows × labels: weights under which each label is as common in every group."""
    overall, shares = label_shares(answers), group_shares(answers, intersections)
    return np.where(answers, overall / shares, (1 - overall) / (1 - shares))
