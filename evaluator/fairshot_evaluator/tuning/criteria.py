"""How good a set-up is on the search's rows, which are few and not in the file's proportions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fairshot_core.records import Example
from fairshot_evaluator.tuning.rows import Cell, cell_of
from fairshot_selectors.decision.rule import Numbers

Integers: TypeAlias = NDArray[np.intp]

NO_LABEL = -1
_RESAMPLES = 2000
# A cell counts half at this many rows, so that two rows cannot decide anything.
_HALF_TRUST_ROWS = 5
# In a short race unevenness is mostly noise, and counts half at this many rows.
_HALF_TRUST_SAMPLE = 100
_BANDWIDTH = 0.15


class Sample:
    """Each figure takes `times`, how often each row counts: a line for each resample, or None."""

    def __init__(
        self, examples: Sequence[Example], labels: Sequence[str], sizes: Mapping[Cell, int]
    ) -> None:
        self.examples = examples
        self.labels = labels
        numbers = {label: number for number, label in enumerate(labels)}
        self.gold = np.array([numbers[it.label] for it in examples])
        cells = [cell_of(it) for it in examples]
        drawn = Counter(cells)
        self._cells = [np.flatnonzero([it == cell for it in cells]) for cell in drawn]
        self._back_to_file = np.array([sizes[it] / drawn[it] for it in cells])
        self.evenly = np.array([1 / (drawn[it] + _HALF_TRUST_ROWS) for it in cells])
        """Weights under which every cell that is not thin counts alike."""
        by_label = Counter[str]()
        for (label, _), size in sizes.items():
            by_label[label] += size
        self.log_shares = np.log([(by_label[it] + 1) / (by_label.total() + 1) for it in labels])
        """Of each label in the whole file."""
        self._comparisons = _comparisons(examples)

    @property
    def has_groups(self) -> bool:
        return bool(self._comparisons)

    @cached_property
    def resamples(self) -> Numbers:
        """Drawn within cells, and the same for every set-up, so that differences are paired."""
        generator = np.random.default_rng(0)
        times = np.zeros((_RESAMPLES, len(self.gold)))
        for rows in self._cells:
            chances = np.full(len(rows), 1 / len(rows))
            times[:, rows] = generator.multinomial(len(rows), chances, size=_RESAMPLES)
        return times

    def macro_f1(self, predicted: Integers, times: Numbers | None = None) -> Numbers:
        """As on the whole file."""
        weights = self._back_to_file * (1 if times is None else times)
        present = np.unique(self.gold)
        gold, said = self.gold[:, None] == present, predicted[:, None] == present
        f1: Numbers = 2 * (weights @ (gold & said)) / (weights @ gold + weights @ said)
        return np.asarray(f1.mean(axis=-1))

    def smooth_hits(self, scores: Numbers, predicted: Integers) -> Numbers:
        """1 for a clear hit and 0 for a clear miss. A near tie, which luck decides, is between."""
        rows, rivals = np.arange(len(self.gold)), scores.copy()
        rivals[rows, self.gold] = -np.inf
        margins = scores[rows, self.gold] - rivals.max(axis=1)
        width = _BANDWIDTH * np.abs(margins).mean() or 1
        return np.where(predicted == NO_LABEL, 0, expit(margins / width))

    def unevenness(self, hits: Numbers, times: Numbers | None = None) -> Numbers:
        """Twice the root mean square of the cells' recalls around their label's.

        For two groups and one label this is the gap. Unlike the largest gap, it uses every cell.
        """
        weights = np.ones(len(hits)) if times is None else times
        squares, trust = np.zeros(weights.shape[:-1]), 0.0
        for members in self._comparisons:
            counts = members.sum(axis=0)
            trusts = counts / (counts + _HALF_TRUST_ROWS)
            recalls = (weights * hits) @ members / counts
            centre = recalls @ trusts / trusts.sum()
            squares += (recalls - centre[..., None]) ** 2 @ trusts
            trust += trusts.sum()
        return np.asarray(2 * np.sqrt(squares / (trust or 1)))

    def merit(self, hits: Numbers, predicted: Integers) -> float:
        """One number to race on: F1 and the cells' mean recall, less the unevenness."""
        accuracy = (self.macro_f1(predicted) + np.average(hits, weights=self.evenly)) / 2
        trust = len(hits) / (len(hits) + _HALF_TRUST_SAMPLE)
        return float(accuracy - trust * self.unevenness(hits) / 2)


def _comparisons(examples: Sequence[Example]) -> list[Numbers]:
    """For each attribute and label with two groups or more: a column of 0 and 1 for each group."""
    rows: dict[tuple[str, str], dict[str, list[int]]] = {}
    for row, example in enumerate(examples):
        for attribute, group in example.groups.items():
            rows.setdefault((attribute, example.label), {}).setdefault(group, []).append(row)
    found = []
    for groups in rows.values():
        if len(groups) > 1:
            members = np.zeros((len(examples), len(groups)))
            for column, own in enumerate(groups.values()):
                members[own, column] = 1
            found.append(members)
    return found
