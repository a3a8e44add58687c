"""A multi-label task's rows as answers to one yes-or-no question for each label.

Each label has two *answers*, `spam` and `not spam`, and each answer has a recall. A text is in a
cell of every label, so its labels are correlated. Whatever is drawn here draws whole texts.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.label_sets import absence, check_set_labels, split_set
from fairshot_core.stats.bootstrap import Floats, Integers, ratio

Marks: TypeAlias = NDArray[np.bool_]
"""Kinds of row × answers. Each label has two columns: its yes, and then its no."""


@dataclass(frozen=True)
class YesNoQuestions:
    """The labels that occur in some cells, each a question with two answers."""

    labels: tuple[str, ...]

    @classmethod
    def of(cls, cells: Iterable[str | None]) -> Self:
        labels = {label for cell in set(cells) for label in split_set(cell or "")}
        check_set_labels(labels)
        return cls(tuple(sorted(labels, key=lambda label: (label.casefold(), label))))

    @cached_property
    def answers(self) -> dict[str, int]:
        """The column of each answer."""
        names = (name for label in self.labels for name in (label, absence(label)))
        return {name: at for at, name in enumerate(names)}

    def marks(self, cells: Sequence[str | None]) -> Marks:
        """Mark the answers that each cell gives. None gives neither, and so misses both."""
        number = {cell: at for at, cell in enumerate(dict.fromkeys(cells))}
        marks = np.zeros((len(number), len(self.answers)), bool)
        for cell, at in number.items():
            if cell is not None:
                marks[at, [self.answers[label] for label in split_set(cell)]] = True
                marks[at, 1::2] = ~marks[at, ::2]
        return marks[[number[cell] for cell in cells]]


@dataclass(frozen=True)
class YesNoTable:
    """The kinds of row in a run: the answers that were due, and those that were given."""

    questions: YesNoQuestions
    due: Marks
    given: Marks
    sizes: Integers
    members: dict[str, Integers]
    """The kinds of each group."""

    def totals(self, marks: Marks, group: str | None = None) -> list[int]:
        """Count the rows that have each mark, in one group or in all rows."""
        kinds = slice(None) if group is None else self.members[group]
        return list((self.sizes[kinds] @ marks[kinds]).tolist())

    def recalls(self, cells: Sequence[tuple[str, str]], drawn: Integers) -> Floats:
        """Return draws × `cells`, each an answer and a group. It is NaN where one is empty."""
        recalls = np.empty((len(drawn), len(cells)))
        for places, kinds, due, given in self._by_group(cells):
            own = drawn[:, kinds].astype(float)
            recalls[:, places] = ratio(own @ (due & given), own @ due)
        return recalls

    def noise(
        self, cells: Sequence[tuple[str, str]], recalls: Floats, draws: int, seed: int
    ) -> Floats:
        """Draw how far chance moves the hits of `cells` from their true `recalls`, all together.

        The draws are Gaussian, with the covariance that the rows show (a multiplier bootstrap).
        """
        random = np.random.default_rng([seed, 1])
        noise = np.empty((draws, len(cells)))
        for places, kinds, due, given in self._by_group(cells):
            residuals = due * (given - recalls[places]) * np.sqrt(self.sizes[kinds])[:, None]
            _, spread, axes = np.linalg.svd(residuals, full_matrices=False)
            # The symmetric root is the same on every machine, which the axes' signs are not.
            root = axes.T * spread @ axes
            noise[:, places] = random.standard_normal((draws, len(places))) @ root
        return noise

    def _by_group(
        self, cells: Sequence[tuple[str, str]]
    ) -> Iterator[tuple[list[int], Integers, Marks, Marks]]:
        """Yield each group's places in `cells`, its kinds, and their marks due and given there."""
        found: dict[str, tuple[list[int], list[int]]] = {}
        for at, (answer, group) in enumerate(cells):
            places, columns = found.setdefault(group, ([], []))
            places.append(at)
            columns.append(self.questions.answers[answer])
        for group, (places, columns) in found.items():
            kinds = self.members[group]
            yield places, kinds, self.due[kinds][:, columns], self.given[kinds][:, columns]


def f1_of_yeses(due: Marks, given: Marks, drawn: Integers) -> Floats:
    """Return each draw's mean F1 over the labels that it has, or NaN if it has none."""
    rows, due, given = drawn.astype(float), due[:, ::2], given[:, ::2]
    support = rows @ due
    f1 = ratio(2 * rows @ (due & given), support + rows @ given)
    return ratio(np.sum(f1, axis=1, where=support > 0), np.count_nonzero(support, axis=1))
