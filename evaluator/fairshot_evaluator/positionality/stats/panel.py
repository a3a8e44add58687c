"""One group's ratings, counted by item."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from fairshot_core.stats.bootstrap import Floats, Integers


@dataclass(frozen=True, slots=True)
class Undefined:
    """In place of a figure that the ratings cannot give."""

    reason: str


@dataclass(frozen=True, slots=True)
class Cells:
    """Equal ratings of one item, taken together."""

    row: Integers
    """The item's position in its panel's `items`."""
    value: Floats
    count: Integers
    by_annotator: csr_array
    """Annotators × cells: 1 where the annotator gave that rating."""


class Panel:
    """The arrays have one entry for each rating. Nobody may have rated an item twice."""

    def __init__(self, item: Integers, annotator: Integers, value: Floats) -> None:
        self.item, self.annotator, self.value = item, annotator, value
        self.items, self.row = np.unique(item, return_inverse=True)
        self.annotators, self._person = np.unique(annotator, return_inverse=True)
        self.counts = np.bincount(self.row)
        self.means = np.bincount(self.row, value) / self.counts

    @cached_property
    def scatter(self) -> Floats:
        """For each item, the sum of its ratings' squared distances from their mean."""
        return np.asarray(np.bincount(self.row, (self.value - self.means[self.row]) ** 2), float)

    @cached_property
    def cells(self) -> Cells:
        values, level = np.unique(self.value, return_inverse=True)
        keys, cell, count = np.unique(
            self.row * len(values) + level, return_inverse=True, return_counts=True
        )
        gave = csr_array(
            (np.ones(len(cell)), (self._person, cell)), shape=(len(self.annotators), len(keys))
        )
        return Cells(keys // len(values), values[keys % len(values)], count, gave)

    def loads(self, rows: Integers) -> Floats:
        """How much of the means of the items at `rows` is each annotator's. Zeros are left out."""
        share = np.zeros(len(self.items))
        share[rows] = 1 / self.counts[rows]
        loads = np.asarray(np.bincount(self._person, share[self.row]), float)
        return loads[loads > 0]

    def without(self, annotators: Integers) -> Self:
        if not len(annotators):
            return self
        kept = ~np.isin(self.annotator, annotators)
        return type(self)(self.item[kept], self.annotator[kept], self.value[kept])
