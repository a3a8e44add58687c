"""Turning ratings, labels and predictions into numbers.

Numbers stay as they are. A word gets the first of these that applies: the number that the user gave
it, 1 or 0 under `--positive`, its place in an order that its English implies, or its place in the
alphabet. The alphabet serves only if the ratings and every target use the same two words, since r
is then the same either way.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from fairshot_core.columns import listed
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.names import name_key, text_key
from fairshot_core.stats.bootstrap import Floats
from fairshot_core.tables.table import cell_text

_MISSING_MARKS = frozenset({"", "na", "n/a", "nan", "null", "<na>", "-", "–", "—", "?", "."})
_SPREADSHEET_ERROR = re.compile(r"#(n/a|(ref|value|div/0|num|null)!|name\?)")
_DIGITS = r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?"
# Forms and labelling tools explain their points: "1 - Not at all", "5 (very)", "3: unsure".
_NUMBER = re.compile(rf"({_DIGITS}) ?(?:(%)|(?:[(:=)–—]|[-.] |(?<= )-) ?[^\W\d].*)?")
_OPPOSITES = [
    *[("no", "yes"), ("n", "y"), ("false", "true"), ("disagree", "agree"), ("bad", "good")],
    *[("negative", "positive"), ("neg", "pos"), ("low", "high"), ("wrong", "right")],
]
_MIDDLES = {"neutral", "unsure", "not sure", "maybe", "undecided", "medium", "moderate", "mixed"}
_ABSENCES = {"normal", "none", "clean", "benign", "harmless", "not at all", "ham", "safe", "ok"}
_FREQUENCIES = ("never", "rarely", "sometimes", "often", "always")
_STRENGTHS = {
    **{"slightly": 1, "mildly": 1, "somewhat": 2, "moderately": 3},
    **{"": 4, "very": 5, "strongly": 5, "extremely": 6},
}
_NEGATIONS = ("not at all ", "not ", "non ", "no ", "non", "un", "in", "im", "dis")
_HOW_TO_MAP = (
    "Give each a number, with --label-value LABEL=NUMBER or the task's `label_values`, or count "
    "one as 1 and the others as 0 with --positive LABEL. `--label-value LABEL=` leaves one out."
)


@dataclass(frozen=True, slots=True)
class ValueMap:
    """The number for each word of one column. Without `numbers`, the column holds numbers."""

    numbers: Mapping[str, float] = field(default_factory=dict)
    basis: Literal["numbers", "given", "wording", "alphabet"] = "numbers"

    def values(self, cells: Sequence[str]) -> Floats:
        """Return each cell's number, or NaN if it has none."""
        known = {name_key(word): number for word, number in self.numbers.items()}
        read = [known.get(name_key(cell)) if known else parse_number(cell) for cell in cells]
        return np.array([np.nan if number is None else number for number in read], float)

    def __str__(self) -> str:
        in_order = sorted(self.numbers.items(), key=lambda pair: pair[1])
        pairs = ", ".join(f"{word} = {number:g}" for word, number in in_order)
        return {
            "numbers": "numbers, as they are",
            "given": pairs,
            "wording": f"{pairs} (guessed from the wording)",
            "alphabet": f"{pairs} (in alphabetical order, which does not affect r)",
        }[self.basis]


@dataclass(frozen=True, slots=True)
class LabelScale:
    """What the user has said about labels: their numbers, or which ones count as 1."""

    numbers: Mapping[str, float | None] = field(default_factory=dict)
    """Each label's number, by its `name_key`. None leaves an answer out, such as "skip"."""
    positive: Sequence[str] = ()

    def over(self, defaults: Mapping[str, float]) -> Self:
        """Return this scale, with `defaults` for the labels that it says nothing about."""
        below = (
            {} if self.positive else {name_key(label): value for label, value in defaults.items()}
        )
        return replace(self, numbers={**below, **self.numbers})

    def leaves_out(self, cell: str) -> bool:
        """Tell whether a cell is missing, or holds an answer that the user has excluded."""
        key = name_key(cell)
        if key in self.numbers:
            return self.numbers[key] is None
        return _is_blank(cell) and key not in map(name_key, self.positive)

    def number(self, word: str) -> float | None:
        """Return the number that the user has given a word, if any."""
        return self.numbers.get(name_key(word), self._is_positive(word) if self.positive else None)

    def value_map(
        self, cells: Sequence[str], place_of: Callable[[str], str], ratings: ValueMap | None = None
    ) -> ValueMap:
        """Work out the numbers for a column's distinct cells.

        For a target, pass the map of the `ratings`, which it must fit. `place_of` says where a cell
        is, for error messages.
        """
        cells = [cell for cell in cells if cell]
        words = [cell for cell in cells if parse_number(cell) is None]
        if words and ratings and set(map(name_key, cells)) <= _keys(ratings):
            return ratings
        found = self._given(cells, words, place_of) if words else self._recoded(cells)
        if found is None and (order := guess_order(words)) is not None:
            found = ValueMap(order, "wording")
        if found is None and len(words) <= (2 if ratings is None else 1):
            found = ValueMap({word: at for at, word in enumerate(sorted(words))}, "alphabet")
        if found is None:
            raise InputError(
                f"{place_of(words[0])}: {listed(words, 8)} have no known order. {_HOW_TO_MAP}"
            )
        if ratings and ratings.basis == "alphabet" and len(ratings.numbers) > 1 and len(cells) > 1:
            raise InputError(
                f"The ratings {listed(list(ratings.numbers))} have no known order, so they cannot "
                f"be held against {place_of(cells[0])}. {_HOW_TO_MAP}"
            )
        if ratings and "wording" in (ratings.basis, found.basis):
            _check_same_direction(ratings, found, place_of)
        return found

    def unused(self, value_maps: Sequence[ValueMap]) -> list[str]:
        """Return the labels whose given number had no effect on any column."""
        used = {
            (name_key(word), n) for value_map in value_maps for word, n in value_map.numbers.items()
        }
        return [
            label
            for label, number in self.numbers.items()
            if number not in (None, parse_number(label)) and (label, number) not in used
        ]

    def _recoded(self, cells: Sequence[str]) -> ValueMap:
        """Map a column of numbers, which changes only if the user named all of its values.

        Otherwise labels 0 and 1 would recode part of a scale from -1 to 1.
        """
        if not self.numbers and not self.positive:
            return ValueMap()
        given = {
            cell: value for cell in cells if (value := self.numbers.get(name_key(cell))) is not None
        }
        if given and len(given) == len(cells):
            return ValueMap(given, "given")
        if _keys(self.positive) & set(map(name_key, cells)):
            return ValueMap({cell: self._is_positive(cell) for cell in cells}, "given")
        return ValueMap()

    def _given(
        self, cells: Sequence[str], words: Sequence[str], place_of: Callable[[str], str]
    ) -> ValueMap | None:
        """Map a column with words by the user's numbers, or return None if it has none."""
        given = {cell: parse_number(cell) for cell in cells} | {
            word: self.number(word) for word in words
        }
        known = {cell: number for cell, number in given.items() if number is not None}
        if known and (strays := [word for word in words if word not in known]):
            raise InputError(
                f"{place_of(strays[0])}: no number for {listed(strays, 5)}. {_HOW_TO_MAP}"
            )
        if self.positive and not _keys(self.positive) & set(map(name_key, cells)) and cells[1:]:
            raise InputError(
                f"{place_of(words[0])}: none of {listed(words, 8)} is named by --positive. "
                "Correct it, or repeat it for the word that this column uses."
            )
        return ValueMap(known, "given") if known else None

    def _is_positive(self, cell: str) -> float:
        return float(name_key(cell) in _keys(self.positive))


def parse_label_values(pairs: Sequence[str]) -> dict[str, float | None]:
    """Parse LABEL=NUMBER options. A label with no number gets None."""
    values: dict[str, float | None] = {}
    for pair in pairs:
        label, _, typed = pair.rpartition("=")
        number = parse_number(typed)
        if not label.strip() or (number is None and typed.strip()):
            raise ConfigError(
                f"--label-value takes LABEL=NUMBER, such as toxic=1, and not {pair[:100]!r}."
            )
        values[label.strip()] = number
    return values


def parse_number(cell: str) -> float | None:
    """Return the number in a cell such as "3", "0,5", "40%" or "1 - Not at all", or None."""
    found = _NUMBER.fullmatch(cell) or _NUMBER.fullmatch(text_key(cell).replace("−", "-"))
    if found is None:
        return None
    number = float(found[1].replace(",", ".")) / (100 if found[2] else 1)
    return number if math.isfinite(number * number) else None


def parse_groups(cell: str) -> list[str]:
    """Return a cell's groups, which are separated by `;` or are a JSON list. `NA` is a group."""
    parts = _json_list(cell) or cell.split(";")
    return [
        part
        for part in map(str.strip, parts)
        if part and not _SPREADSHEET_ERROR.match(part.lower())
    ]


def unwrap_choice(cell: str) -> str:
    """Return the choice in a list of one, which is how labelling tools export a single choice."""
    choices = _json_list(cell)
    return choices[0] if len(choices) == 1 else cell


def guess_order(words: Sequence[str]) -> dict[str, float] | None:
    """Number answers such as "no", "unsure" and "yes" from 0, by what their English says.

    Returns None if the words imply no order.
    """
    plain = {word: re.sub(r"[\s_-]+", " ", name_key(word)) for word in words}
    if all(answer in _FREQUENCIES for answer in plain.values()):
        return {word: _FREQUENCIES.index(answer) for word, answer in plain.items()}
    graded = {
        word: _split_strength(answer) for word, answer in plain.items() if not _is_middle(answer)
    }
    sides = _polarities({stem for _, stem in graded.values()})
    if sides is None:
        return None
    levels = dict.fromkeys(words, 0) | {
        word: strength * sides[stem] for word, (strength, stem) in graded.items()
    }
    steps = set(levels.values())
    if sum(step < 0 for step in steps) > 1 or any(
        set(sides) <= set(opposite) for opposite in _OPPOSITES
    ):
        # A point that nobody chose still has its place on a scale with two ends.
        steps |= {-step for step in steps}
    return {word: sorted(steps).index(level) for word, level in levels.items()}


def _is_blank(cell: str) -> bool:
    """Tell whether a cell is empty, or holds a mark that programs write for a missing value."""
    key = name_key(cell)
    return key in _MISSING_MARKS or _SPREADSHEET_ERROR.fullmatch(key) is not None


def _json_list(cell: str) -> list[str]:
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return [cell_text(value) for value in json.loads(cell)] or [""]
    return []


def _is_middle(answer: str) -> bool:
    return answer in _MIDDLES or answer.startswith("neither ")


def _split_strength(answer: str) -> tuple[int, str]:
    """Split an answer such as "strongly agree" into its strength and its stem."""
    adverb, _, stem = answer.partition(" ")
    return (_STRENGTHS[adverb], stem) if stem and adverb in _STRENGTHS else (_STRENGTHS[""], answer)


def _polarities(stems: set[str]) -> dict[str, int] | None:
    """Give -1 to the stem at the scale's lower end and 1 to the other, if they can be told."""
    for low, high in _OPPOSITES:
        if stems <= {low, high}:
            return {low: -1, high: 1}
    if len(stems) == 1:
        (stem,) = stems
        return None if stem in _ABSENCES or stem.startswith(_NEGATIONS) else {stem: 1}
    if len(stems) == 2:
        short, long = sorted(stems, key=len)
        if any(long == negation + short for negation in _NEGATIONS):
            return {long: -1, short: 1}
        if len(stems & _ABSENCES) == 1:
            return {stem: -1 if stem in _ABSENCES else 1 for stem in stems}
    return None


def _check_same_direction(
    ratings: ValueMap, target: ValueMap, place_of: Callable[[str], str]
) -> None:
    """Raise if one word is at opposite ends of two scales, which would reverse r's sign.

    A guess can do that: it puts "safe" above "unsafe", but below "toxic".
    """
    for word, end in _scale_ends(target).items():
        if any(
            name_key(rating) == name_key(word) and at != end
            for rating, at in _scale_ends(ratings).items()
        ):
            raise InputError(
                f"{place_of(word)}: {word[:60]!r} would be at one end of this scale, and at the "
                f"other end of the ratings'. {_HOW_TO_MAP}"
            )


def _scale_ends(value_map: ValueMap) -> dict[str, Literal["low", "high"]]:
    numbers = value_map.numbers
    if len(set(numbers.values())) < 2:
        return {}
    return {
        min(numbers, key=numbers.__getitem__): "low",
        max(numbers, key=numbers.__getitem__): "high",
    }


def _keys(of: ValueMap | Sequence[str]) -> set[str]:
    return set(map(name_key, of.numbers if isinstance(of, ValueMap) else of))
