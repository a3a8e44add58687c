"""Candidates that are made from columns and lengths, and the columns that must not be used.

A column that was made from the prediction always "finds" the errors. Such a one is known by its
name, by its values, or by how exactly it follows the errors.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import combinations
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.label_sets import split_set
from fairshot_core.names import Names, name_key
from fairshot_core.stats.counts import Column
from fairshot_core.tables.table import clean_cell
from fairshot_evaluator.replay.client import SOURCES
from fairshot_evaluator.slices.evidence import (
    LEAST_ROWS,
    Evidence,
    Floats,
    Proposal,
    from_masks,
    one_hot,
)
from fairshot_evaluator.slices.records import FOLLOWS_ERRORS, IDS, OUTCOME, Kind, Trait

_Reader: TypeAlias = Callable[[str], float]

_OUTCOME_NAMES = {"status", "result", "outcome", "decision", "verdict", "match", "hit", "ok"}
_OUTCOME_NAMES |= {"strategy", "shots", "cache", "asked", "rule", "cost", "p", "right", "in pool"}
_OUTCOME_WORDS = {
    *("prediction", "predictions", "predicted", "pred", "preds", "guess", "label", "labels"),
    *("gold", "truth", "answer", "output", "completion", "confidence", "conf", "score", "scores"),
    *("prob", "probs", "proba", "probability", "logit", "logits", "logprob", "logprobs"),
    *("entropy", "margin", "loss", "uncertainty", "unsure", "correct", "incorrect", "wrong"),
    *("error", "errors", "mistake", "misclassified", "accuracy", "flagged", "latency"),
    *("tp", "fp", "tn", "fn"),
}
_ID_WORDS = {"id", "uuid", "index", "row", "unnamed"}
_NAME_PART = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_MISSING = {"", "nan", "null", "n/a"}
_YES_OR_NO = {"yes", "no", "true", "false", "y", "n"}
_DATE_FORMS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y", "%Y-%m")
_LONGEST_VALUE = 80
_MOST_STRAY_CELLS = 0.05
_LARGEST = 1e100  # Differences of larger numbers may overflow.
_BINS = 10
_MOST_KAPPA = 0.4
_MOST_EXPLAINED = 0.9
_SHARES_AT_EACH_END = (0.1, 0.25)


class Attribute:
    """A column of categories, numbers or dates."""

    def __init__(self, name: str, cells: Sequence[str | None], kind: Kind = "column") -> None:
        self.name = name
        self._kind = kind
        typed, spellings = Column.of(cells), Names()
        cleaned = (clean_cell(cell or "") for cell in typed.values)
        tidy = Column.of([spellings.add(c) if name_key(c) not in _MISSING else "" for c in cleaned])
        self._values: Sequence[str] = tidy.values
        self._codes = tidy.codes[typed.codes]
        self._filled = np.array(list(map(bool, self._values)))[self._codes]
        self._sizes = np.bincount(self._codes[self._filled], minlength=len(self._values))
        numbers = _read_all(self._values, self._sizes, [_number])
        self._is_date = numbers is None
        if numbers is None:
            numbers = _read_all(self._values, self._sizes, [_iso_date, *map(_date, _DATE_FORMS)])
        self._numbers = numbers

    def objection(
        self, gold: Sequence[str], predicted: Sequence[str | None], evidence: Evidence
    ) -> str | None:
        """Say why it must not be searched, if so. Only the finding half's errors are read."""
        if self._holds_labels(gold, predicted, evidence) or self._holds_probabilities():
            return OUTCOME
        if self._holds_ids():
            return IDS
        return (
            FOLLOWS_ERRORS if self._follows_errors(evidence, Column.of(predicted).codes) else None
        )

    def proposals(self) -> Iterator[Proposal]:
        """Propose the rows with each common value, and with each range of numbers or dates."""
        # An empty cell is a fact about a row, but a language that cannot be told is no group.
        sizes = np.bincount(self._codes) if self._kind == "column" else self._sizes
        common = np.flatnonzero(sizes >= LEAST_ROWS)
        places = np.full(len(self._values), -1)
        places[common] = np.arange(len(common))
        members = one_hot(places[self._codes], len(common))
        yield Proposal(self._kind, members, lambda at: Trait(self.name, self._values[common[at]]))
        bins = self._bins()
        # Each run of bins, but for that of all.
        runs = combinations(range(bins.max() + 2), 2)
        ranges = [(low, end) for low, end in runs if end - low <= bins.max()]
        if ranges:
            masks = [(low <= bins) & (bins < end) for low, end in ranges]
            yield Proposal(self._kind, from_masks(masks), lambda at: self._range(bins, *ranges[at]))

    def _bins(self) -> NDArray[np.intp]:
        """Number each row's tenth of the values, or give it -1 if it has no number or date."""
        if self._numbers is None:
            return np.full(len(self._codes), -1)
        numbers = self._numbers[self._codes]
        known = ~np.isnan(numbers)
        edges = np.unique(numbers[known])
        if len(edges) > _BINS:
            edges = np.quantile(numbers[known], np.arange(1, _BINS + 1) / _BINS, method="lower")
        return np.where(known, np.unique(edges).searchsorted(numbers), -1)

    def _range(self, bins: NDArray[np.intp], low: int, end: int) -> Trait:
        assert self._numbers is not None
        codes = self._codes[(low <= bins) & (bins < end)]
        numbers = self._numbers[codes]
        first, last = self._values[codes[numbers.argmin()]], self._values[codes[numbers.argmax()]]
        return Trait(self.name, first if first == last else f"{first} to {last}", first != last)

    def _holds_labels(
        self, gold: Sequence[str], predicted: Sequence[str | None], evidence: Evidence
    ) -> bool:
        """Recognise a copy of the label, another classifier's prediction, or a raw answer."""
        if self._filled.any() and set(self._values) <= {"", *SOURCES}:
            return True
        labels = {name_key(label) for cell in set(gold) for label in (cell, *split_set(cell))}
        words = {label for label in labels if not (label.isdigit() or label in _YES_OR_NO)}
        keys = [name_key(value[: 10 * _LONGEST_VALUE]) for value in self._values]
        rows = np.flatnonzero(self._filled & evidence.finding).tolist()
        cells = [keys[code] for code in self._codes[rows]]
        said = [name_key(predicted[row] or "") for row in rows]
        naming = sum(
            cell in words or (len(own) > 2 and own in words and own in cell)
            for cell, own in zip(cells, said, strict=True)
        )
        # Labels such as 0 and 1 are also the values of many an honest column.
        return 2 * naming > len(rows) or _kappa(cells, said) > _MOST_KAPPA

    def _holds_probabilities(self) -> bool:
        if self._numbers is None or self._is_date:
            return False
        numbers = self._numbers[~np.isnan(self._numbers)]
        in_range = np.abs(numbers).max() <= 1 or numbers.max() <= 0  # Or their logarithms.
        return bool(in_range and (numbers % 1).any())

    def _holds_ids(self) -> bool:
        rows = self._sizes.sum()
        mostly_single = 2 * np.count_nonzero(self._sizes) > rows
        if self._numbers is None:
            long = np.array([len(value) > _LONGEST_VALUE for value in self._values])
            return bool(mostly_single or 2 * self._sizes[long].sum() > rows)
        if self._is_date:
            return False
        counts_up = self._sizes.max() == 1 and not np.nansum(self._numbers % 1)
        dense = np.nanmax(self._numbers) - np.nanmin(self._numbers) < 2 * rows
        named = not _ID_WORDS.isdisjoint(_name_parts(self.name))
        return bool((named and mostly_single) or (counts_up and dense))

    def _follows_errors(self, evidence: Evidence, said: NDArray[np.integer]) -> bool:
        """Tell whether the value, with the label, all but says which rows are wrong.

        So does a region that always fails. But a column that was made from the outcome also has one
        value on all of a label's right rows, or gives the prediction away.
        """
        known = evidence.finding & evidence.distinct
        tells_prediction = _determines(self._codes[known], said[known])
        for question in evidence.questions:
            rows = np.flatnonzero(question.scope & known)
            strata, wrong = evidence.strata[rows], question.wrong[rows]
            if min(wrong.sum(), (~wrong).sum()) < LEAST_ROWS:
                continue
            cells = strata * len(self._values) + self._codes[rows]
            most_left = (1 - _MOST_EXPLAINED) * _variance_within(strata, wrong)
            if _variance_within(cells, wrong) < most_left and (
                tells_prediction or _determines(strata[~wrong], self._codes[rows[~wrong]])
            ):
                return True
            if self._numbers is not None and _divides(self._numbers[self._codes[rows]], wrong):
                return True
        return False


def extremes_of_length(texts: Sequence[str]) -> Proposal:
    """Propose the longest and the shortest texts, which may all be of one derived length."""
    lengths, shares = np.array(list(map(len, texts))), np.array(_SHARES_AT_EACH_END)
    masks = {
        f"under {edge:,}": lengths < edge for edge in np.quantile(lengths, shares, method="higher")
    } | {
        f"over {edge:,}": lengths > edge
        for edge in np.quantile(lengths, 1 - shares, method="lower")
    }
    traits = [Trait("length", f"{edge} characters", is_range=True) for edge in masks]
    return Proposal("derived", from_masks(list(masks.values())), traits.__getitem__)


def is_named_as_outcome(name: str) -> bool:
    """Tell whether a column's name says that it comes from the label or the classifier."""
    parts = _name_parts(name)
    whole = [part for part in parts if part not in ("is", "was")]
    return " ".join(whole) in _OUTCOME_NAMES or not _OUTCOME_WORDS.isdisjoint(parts)


def _name_parts(name: str) -> list[str]:
    return [part.casefold() for part in _NAME_PART.findall(name)]


def _kappa(first: Sequence[str], second: Sequence[str]) -> float:
    """Return Cohen's measure of how far two columns agree beyond chance."""
    rows, counts = max(len(first), 1), Counter(second)
    chance = sum(counts[cell] for cell in first) / rows**2
    agreed = sum(a == b for a, b in zip(first, second, strict=True)) / rows
    return (agreed - chance) / max(1 - chance, 1e-9)


def _determines(first: NDArray[np.integer], second: NDArray[np.integer]) -> bool:
    """Tell whether nearly all rows with the same `first` code have the same `second` one."""
    pairs, counts = np.unique(np.stack([first, second]), axis=1, return_counts=True)
    commonest = np.zeros(first.max() + 1)
    np.maximum.at(commonest, pairs[0], counts)
    return bool(commonest.sum() >= _MOST_EXPLAINED * len(first))


def _variance_within(cells: NDArray[np.integer], wrong: NDArray[np.bool_]) -> float:
    """Return the errors' variance within cells, or infinity if they are too thin to show it."""
    _, codes, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    if 2 * len(sizes) > len(cells):
        return math.inf
    errors = np.bincount(codes, wrong)
    return float((errors * (1 - errors / sizes)).sum() / (len(cells) - len(sizes)))


def _divides(numbers: Floats, wrong: NDArray[np.bool_]) -> bool:
    """Tell whether one threshold parts right from wrong, as with a score that decided them."""
    known = ~np.isnan(numbers)
    if not (known & wrong).any() or not (known & ~wrong).any():
        return False
    ends = [np.quantile(numbers[known & side], [0.01, 0.99]) for side in (wrong, ~wrong)]
    return bool(ends[0][1] < ends[1][0] or ends[1][1] < ends[0][0])


def _read_all(
    values: Sequence[str], sizes: NDArray[np.intp], readers: Sequence[_Reader]
) -> Floats | None:
    """Read the values with the reader that fails least, if that reads nearly all of the cells."""
    best, allowed = None, _MOST_STRAY_CELLS * sizes.sum()
    for read in readers:
        numbers, strays = np.full(len(values), np.nan), 0
        for at, value in enumerate(values):
            with suppress(ValueError, OverflowError):
                numbers[at] = read(value)
            strays += 0 if abs(numbers[at]) < _LARGEST else sizes[at]
            if strays >= allowed:
                break
        else:
            best, allowed = np.where(abs(numbers) < _LARGEST, numbers, np.nan), strays
    return best


def _number(value: str) -> float:
    """Read a number as a spreadsheet may save it: 1,200.50 or 0,5 or $3 or 12%."""
    plain = value.strip("$€£% ")
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", plain):
        plain = plain.replace(",", "")
    return float(plain.replace(",", ".")) / (100 if value.endswith("%") else 1)


def _iso_date(value: str) -> float:
    moment = datetime.fromisoformat(value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _date(form: str) -> _Reader:
    return lambda value: datetime.strptime(value.partition(" ")[0], form).toordinal()
