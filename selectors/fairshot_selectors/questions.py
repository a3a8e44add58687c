"""What a task asks of a text: which one of its labels, or yes or no for each of them.

Either way a text has a score for each label, and its answer is one number, so that answers compare
with `==`. That is the place of the label, or else it has a bit for each label that applies.
Picking shots uses this too, and so it does without SciPy, which is slow to import.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.label_sets import SEPARATOR, LabelSpace, split_set

Numbers: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
LabelNumbers: TypeAlias = NDArray[Any]
"""For each row, the number of its answer, or NO_LABEL if it has none."""
NO_LABEL = -1

_BITS_IN_AN_INTEGER = 62
_NEAREST_TO_CERTAIN = 1e-15


class Questions(ABC):
    """Converts among a task's cells, their numbers, and tables of rows × labels."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.labels = labels
        self._places = {label: place for place, label in enumerate(labels)}

    @abstractmethod
    def numbers(self, cells: Iterable[str | None]) -> LabelNumbers:
        """Number each cell. None, or a cell with an unknown label, gets NO_LABEL."""

    @abstractmethod
    def cell(self, number: int) -> str:
        """Return the cell that has this number."""

    @abstractmethod
    def has(self, numbers: LabelNumbers, place: Any) -> Mask:
        """Tell which answers give the label at this place."""

    @abstractmethod
    def best(self, scores: Numbers) -> LabelNumbers:
        """Return the answer that each row's scores give."""

    @abstractmethod
    def shares(self, scores: Numbers) -> Numbers:
        """Return the scores as callers see them, from 0 to 1."""

    @abstractmethod
    def scores(self, shares: Numbers) -> Numbers:
        """Undo `shares`."""

    @abstractmethod
    def loses(self, given: LabelNumbers, other: LabelNumbers, gold: LabelNumbers) -> Mask:
        """Tell where `given` is wrong about something that the `other` answer is right about."""

    def table(self, numbers: LabelNumbers) -> Mask:
        """Return rows × labels: whether the row's answer gives the label."""
        return self.has(numbers[:, None], np.arange(len(self.labels)))


class WhichLabel(Questions):
    """One question, which the label with the highest score answers."""

    def numbers(self, cells: Iterable[str | None]) -> LabelNumbers:
        return np.array([self._places.get(cell or "", NO_LABEL) for cell in cells], dtype=np.intp)

    def cell(self, number: int) -> str:
        return self.labels[number]

    def has(self, numbers: LabelNumbers, place: Any) -> Mask:
        return np.asarray(numbers == place)

    def best(self, scores: Numbers) -> LabelNumbers:
        return np.asarray(scores.argmax(axis=-1))

    def shares(self, scores: Numbers) -> Numbers:
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def scores(self, shares: Numbers) -> Numbers:
        return np.asarray(np.log(shares.clip(min=1e-300)))

    def loses(self, given: LabelNumbers, other: LabelNumbers, gold: LabelNumbers) -> Mask:
        return np.asarray((given != gold) & (other == gold))


class EachLabel(Questions):
    """A question for each label. Its score is the log-odds of a yes, less its threshold's."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        super().__init__(labels)
        # Python's own integers have room for any number of bits.
        self._type = np.int64 if len(labels) <= _BITS_IN_AN_INTEGER else object
        self._bits = np.array([1 << place for place in range(len(labels))], dtype=self._type)

    def numbers(self, cells: Iterable[str | None]) -> LabelNumbers:
        def number(cell: str | None) -> int:
            if cell is None or not self._places.keys() >= (given := set(split_set(cell))):
                return NO_LABEL
            return sum(1 << self._places[label] for label in given)

        return np.array(list(map(number, cells)), dtype=self._type)

    def cell(self, number: int) -> str:
        return SEPARATOR.join(label for label, at in self._places.items() if int(number) >> at & 1)

    def has(self, numbers: LabelNumbers, place: Any) -> Mask:
        return np.asarray((numbers != NO_LABEL) & (numbers & self._bits[place] != 0), dtype=bool)

    def best(self, scores: Numbers) -> LabelNumbers:
        # By the shares, so that no rounding can set them against the answer.
        return np.asarray((self.shares(scores) >= 0.5) @ self._bits, dtype=self._type)

    def shares(self, scores: Numbers) -> Numbers:
        return np.asarray((1 + np.tanh(scores / 2)) / 2)

    def scores(self, shares: Numbers) -> Numbers:
        shares = shares.clip(_NEAREST_TO_CERTAIN, 1 - _NEAREST_TO_CERTAIN)
        return np.asarray(np.log(shares / (1 - shares)))

    def loses(self, given: LabelNumbers, other: LabelNumbers, gold: LabelNumbers) -> Mask:
        return np.asarray((given ^ gold) & ~(other ^ gold) != 0, dtype=bool)


@lru_cache(maxsize=64)
def questions_of(space: LabelSpace) -> Questions:
    return (EachLabel if space.multi_label else WhichLabel)(tuple(space.labels))
