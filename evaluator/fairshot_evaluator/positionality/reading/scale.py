"""Which number each rating, label and prediction stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from fairshot_core.columns import listed
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.names import name_key
from fairshot_core.stats.bootstrap import Floats
from fairshot_evaluator.positionality.reading.cells import is_blank, number_in
from fairshot_evaluator.positionality.reading.sheet import Column
from fairshot_evaluator.positionality.reading.wordings import order_of

_HOW_TO_MAP = (
    "Give each a number, with --label-value LABEL=NUMBER or the task's `label_values`, or count "
    "one as 1 and the others as 0 with --positive LABEL. `--label-value LABEL=` leaves one out."
)


@dataclass(frozen=True, slots=True)
class Numbering:
    """How one column was read. Without `numbers`, it holds numbers itself."""

    numbers: Mapping[str, float] = field(default_factory=dict)
    basis: Literal["numbers", "given", "wording", "alphabet"] = "numbers"

    def values(self, column: Column) -> Floats:
        """NaN for an empty cell."""
        known = {name_key(word): number for word, number in self.numbers.items()}
        read = [known.get(name_key(it)) if known else number_in(it) for it in column.values]
        return np.array([np.nan if it is None else it for it in read], float)[column.codes]

    def __str__(self) -> str:
        in_order = sorted(self.numbers.items(), key=lambda it: it[1])
        pairs = ", ".join(f"{word} = {number:g}" for word, number in in_order)
        return {
            "numbers": "numbers, as they are",
            "given": pairs,
            "wording": f"{pairs} (guessed from the wording)",
            "alphabet": f"{pairs} (in alphabetical order, which does not affect r)",
        }[self.basis]


@dataclass(frozen=True, slots=True)
class Scale:
    """What the user has said of labels."""

    numbers: Mapping[str, float | None] = field(default_factory=dict)
    """By `name_key`. None is for an answer to leave out, such as "skip"."""
    positive: Sequence[str] = ()

    def over(self, defaults: Mapping[str, float]) -> Self:
        """`defaults` stand for the labels of which this scale says nothing."""
        below = {} if self.positive else {name_key(it): value for it, value in defaults.items()}
        return replace(self, numbers={**below, **self.numbers})

    def leaves_out(self, cell: str) -> bool:
        key = name_key(cell)
        if key in self.numbers:
            return self.numbers[key] is None
        return is_blank(cell) and key not in map(name_key, self.positive)

    def number(self, word: str) -> float | None:
        return self.numbers.get(name_key(word), self._is_positive(word) if self.positive else None)

    def numbering(
        self, cells: Sequence[str], where: Callable[[str], str], ratings: Numbering | None = None
    ) -> Numbering:
        """For a column's distinct cells. A target's must fit that of the `ratings`.

        `where` says in which place a cell is, for errors.
        """
        cells = [cell for cell in cells if cell]
        words = [cell for cell in cells if number_in(cell) is None]
        if words and ratings and set(map(name_key, cells)) <= _keys(ratings):
            return ratings
        found = self._given(cells, words, where) if words else self._recoded(cells)
        if found is None and (order := order_of(words)) is not None:
            found = Numbering(order, "wording")
        if found is None and len(words) <= (2 if ratings is None else 1):
            found = Numbering({it: at for at, it in enumerate(sorted(words))}, "alphabet")
        if found is None:
            raise InputError(
                f"{where(words[0])}: {listed(words, 8)} have no known order. {_HOW_TO_MAP}"
            )
        if ratings and ratings.basis == "alphabet" and len(ratings.numbers) > 1 and len(cells) > 1:
            raise InputError(
                f"The ratings {listed(list(ratings.numbers))} have no known order, so they cannot "
                f"be held against {where(cells[0])}. {_HOW_TO_MAP}"
            )
        if ratings and "wording" in (ratings.basis, found.basis):
            _check_same_direction(ratings, found, where)
        return found

    def unused(self, numberings: Sequence[Numbering]) -> list[str]:
        """The labels whose number no column was read with."""
        used = {(name_key(word), n) for it in numberings for word, n in it.numbers.items()}
        return [
            label
            for label, number in self.numbers.items()
            if number not in (None, number_in(label)) and (label, number) not in used
        ]

    def _recoded(self, cells: Sequence[str]) -> Numbering:
        """Only if all are named: labels 0 and 1 must not recode part of a scale from -1 to 1."""
        if not self.numbers and not self.positive:
            return Numbering()
        given = {it: value for it in cells if (value := self.numbers.get(name_key(it))) is not None}
        if given and len(given) == len(cells):
            return Numbering(given, "given")
        if _keys(self.positive) & set(map(name_key, cells)):
            return Numbering({it: self._is_positive(it) for it in cells}, "given")
        return Numbering()

    def _given(
        self, cells: Sequence[str], words: Sequence[str], where: Callable[[str], str]
    ) -> Numbering | None:
        given = {it: number_in(it) for it in cells} | {it: self.number(it) for it in words}
        known = {cell: number for cell, number in given.items() if number is not None}
        if known and (strays := [word for word in words if word not in known]):
            raise InputError(
                f"{where(strays[0])}: no number for {listed(strays, 5)}. {_HOW_TO_MAP}"
            )
        if self.positive and not _keys(self.positive) & set(map(name_key, cells)) and cells[1:]:
            raise InputError(
                f"{where(words[0])}: none of {listed(words, 8)} is named by --positive. "
                "Correct it, or repeat it for the word that this column uses."
            )
        return Numbering(known, "given") if known else None

    def _is_positive(self, cell: str) -> float:
        return float(name_key(cell) in _keys(self.positive))


def label_values(pairs: Sequence[str]) -> dict[str, float | None]:
    """From the flags' LABEL=NUMBER, with each label as it was typed."""
    values: dict[str, float | None] = {}
    for pair in pairs:
        label, _, typed = pair.rpartition("=")
        number = number_in(typed)
        if not label.strip() or (number is None and typed.strip()):
            raise ConfigError(
                f"--label-value takes LABEL=NUMBER, such as toxic=1, and not {pair[:100]!r}."
            )
        values[label.strip()] = number
    return values


def _check_same_direction(
    ratings: Numbering, target: Numbering, where: Callable[[str], str]
) -> None:
    """A guess puts "safe" above "unsafe" and below "toxic", which would turn r's sign."""
    for word, end in _ends(target).items():
        if any(name_key(it) == name_key(word) and at != end for it, at in _ends(ratings).items()):
            raise InputError(
                f"{where(word)}: {word[:60]!r} would be at one end of this scale, and at the other "
                f"end of the ratings'. {_HOW_TO_MAP}"
            )


def _ends(numbering: Numbering) -> dict[str, Literal["low", "high"]]:
    numbers = numbering.numbers
    if len(set(numbers.values())) < 2:
        return {}
    return {
        min(numbers, key=numbers.__getitem__): "low",
        max(numbers, key=numbers.__getitem__): "high",
    }


def _keys(of: Numbering | Sequence[str]) -> set[str]:
    return set(map(name_key, of.numbers if isinstance(of, Numbering) else of))
