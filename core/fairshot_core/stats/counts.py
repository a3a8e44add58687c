"""A run's rows as columns of numbers, and the table of counts by group, label and prediction.

Every figure starts from those counts, which take a moment even for a million rows.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Self, TypeAlias

import numpy as np

from fairshot_core.label_sets import absence
from fairshot_core.names import text_key
from fairshot_core.records import DEFAULT_ATTRIBUTE
from fairshot_core.stats.bootstrap import Integers
from fairshot_core.stats.yes_no import YesNoQuestions, YesNoTable

Tally: TypeAlias = tuple[str | None, str, str | None, int]
"""A group, a gold label, a prediction, and how many rows have them. None is no group or label.

On a multi-label task the gold label and the prediction are cells of `fairshot_core.label_sets`.
"""
CROSS = " × "

_STRAY_RATIO = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcomes:
    """A run's rows, oldest first, as columns of equal length. Names are compared exactly."""

    gold: Sequence[str]
    predicted: Sequence[str | None]
    multi_label: bool = False
    """Whether `gold` and `predicted` hold cells of several labels, where "" is the empty set."""
    groups: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    """A column for each attribute."""
    derived: tuple[str, ...] = ()
    """The attributes that were worked out from the texts."""
    failed: Sequence[bool] | None = None
    """Whether the call failed."""
    filtered: Sequence[bool] | None = None
    """Whether a content filter blocked it. Any other row without a prediction is unparsed."""
    live: bool = False
    """Whether this is live traffic, which cannot be run again, so its verdict skips failed calls.
    """
    volunteered: Collection[str] = ()
    """In live traffic, the groups whose rows are not representative."""
    texts: Sequence[str] | None = None
    """The texts, by which repeats are found. A row without one is never a repeat."""
    in_pool: Sequence[bool] | None = None
    confidence: Sequence[float | None] | None = None
    unsure: Sequence[bool] | None = None
    """Whether the decision was marked for a person."""
    asked: Sequence[bool] | None = None
    """Whether the backend was needed, or else the pool model answered alone."""


@dataclass(frozen=True, slots=True)
class Column:
    """A column in which each distinct value is kept once: row `i` holds `values[codes[i]]`."""

    values: Sequence[Any]
    codes: Integers

    @classmethod
    def of(cls, cells: Sequence[Hashable]) -> Self:
        number = {value: code for code, value in enumerate(dict.fromkeys(cells))}
        return cls(list(number), np.fromiter(map(number.__getitem__, cells), np.int64, len(cells)))

    @classmethod
    def filled(cls, value: str | None, rows: int) -> Self:
        return cls([value], np.zeros(rows, np.int64))

    def at(self, rows: Integers | slice = slice(None)) -> list[Any]:
        """Return the values of some rows, or of all."""
        return [self.values[code] for code in self.codes[rows].tolist()]

    def members(self) -> dict[str, Integers]:
        """Return the numbers of each group's rows, in the order of the groups' names."""
        if not self.values:
            return {}
        ends = np.cumsum(np.bincount(self.codes, minlength=len(self.values)))
        parts = np.split(np.argsort(self.codes, kind="stable"), ends[:-1])
        rows = dict(zip(self.values, parts, strict=True))
        return {group: rows[group] for group in sorted(filter(None, rows), key=_sort_key)}


@dataclass(frozen=True, slots=True)
class Cell:
    """The rows of one group that have one gold label.

    A multi-label task also has cells such as `not spam`, whose misses are false flags.
    """

    label: str
    group: str
    hits: int
    support: int

    @property
    def recall(self) -> float:
        return self.hits / self.support


@dataclass(frozen=True)
class Counts:
    """How many rows there are of each group, gold label and prediction.

    Names are compared exactly, so give each label and group in a single spelling.
    """

    tallies: tuple[Tally, ...]
    """The counts: distinct, above 0 and sorted, so that seeded results ignore row order."""
    multi_label: bool = False

    @classmethod
    def from_tallies(cls, tallies: Iterable[Tally], *, multi_label: bool = False) -> Self:
        totals = Counter[tuple[str | None, str, str | None]]()
        for group, gold, predicted, n in tallies:
            totals[group, gold, predicted] += n
        kept = [(*key, n) for key, n in totals.items() if n > 0]
        kept.sort(key=lambda t: (_sort_key(t[1]), _sort_key(t[0]), _sort_key(t[2])))
        return cls(tuple(kept), multi_label)

    @classmethod
    def from_rows(
        cls, rows: Iterable[tuple[str | None, str, str | None]], *, multi_label: bool = False
    ) -> Self:
        """Count rows of (group, gold label, prediction)."""
        tallies = ((*row, n) for row, n in Counter(rows).items())
        return cls.from_tallies(tallies, multi_label=multi_label)

    @property
    def n(self) -> int:
        return sum(n for *_, n in self.tallies)

    @cached_property
    def yes_no(self) -> YesNoTable | None:
        """A multi-label task's rows, with a question for each label that is gold or predicted."""
        if not self.multi_label:
            return None
        groups, gold, predicted, sizes = list(zip(*self.tallies, strict=True)) or [()] * 4
        questions = YesNoQuestions.of([*gold, *predicted])
        due, given = questions.marks(gold), questions.marks(predicted)
        return YesNoTable(
            questions, due, given, np.array(sizes, np.int64), Column.of(groups).members()
        )

    @property
    def absences(self) -> dict[str, str]:
        """On a multi-label task, the label that each name such as `not spam` denies."""
        labels = self.yes_no.questions.labels if self.yes_no else ()
        return {absence(label): label for label in labels}

    @property
    def labels(self) -> list[str]:
        """The labels that occur in the gold column, in order, with any `absences` among them."""
        if table := self.yes_no:
            support = table.totals(table.due)
            return [answer for answer, at in table.questions.answers.items() if support[at]]
        return list(dict.fromkeys(gold for _, gold, _, _ in self.tallies))

    def cells(self) -> list[Cell]:
        """Return the cells with rows, by label and then group. A row with no group is in none."""
        if table := self.yes_no:
            hit = table.due & table.given
            totals = {
                group: (table.totals(hit, group), table.totals(table.due, group))
                for group in table.members
            }
            return [
                Cell(answer, group, hits[at], support[at])
                for answer, at in table.questions.answers.items()
                for group, (hits, support) in totals.items()
                if support[at]
            ]
        cells = []
        for (group, label), tallies in groupby(self.tallies, key=lambda tally: tally[:2]):
            if group is not None:
                rows = {predicted: n for _, _, predicted, n in tallies}
                cells.append(Cell(label, group, rows.get(label, 0), sum(rows.values())))
        return cells

    def without(self, groups: Collection[str]) -> Self:
        """Return the same rows, with those of `groups` in no group."""
        tallies = (
            (None if group in groups else group, gold, predicted, n)
            for group, gold, predicted, n in self.tallies
        )
        return self.from_tallies(tallies, multi_label=self.multi_label)

    def group_sizes(self) -> Counter[str]:
        """Count each group's rows. Adding up its cells would count a row once for each label."""
        sizes = Counter[str]()
        for group, _, _, n in self.tallies:
            if group is not None:
                sizes[group] += n
        return sizes


def is_stray(rows: int, largest: int, min_support: int) -> bool:
    """Tell whether a group is so small, beside the `largest`, that its name may be mistyped."""
    return rows < min_support and _STRAY_RATIO * rows <= largest


def strays_among(sizes: Mapping[str, int], min_support: int) -> list[str]:
    """Return those of one attribute's groups that are strays, the largest first."""
    largest = max(sizes.values(), default=0)
    strays = (group for group in sorted(sizes) if is_stray(sizes[group], largest, min_support))
    return sorted(strays, key=sizes.__getitem__, reverse=True)


def comparable(cells: Iterable[Cell]) -> list[list[Cell]]:
    """Return the cells of each label that has two groups or more. `cells` are in label order."""
    by_label = [list(same) for _, same in groupby(cells, key=lambda cell: cell.label)]
    return [same for same in by_label if len(same) > 1]


def tally(columns: Sequence[Column], rows: Integers | None = None) -> Iterator[Any]:
    """Yield each combination of values among `rows`, or all rows, and how often it occurs."""
    keys = _combine(columns)
    sizes = np.bincount(keys if rows is None else keys[rows])
    found = np.flatnonzero(sizes)
    examples = _last_with(keys)[found]
    return zip(*(column.at(examples) for column in columns), sizes[found].tolist(), strict=True)


def latest_rows(texts: Column | None, *others: Column) -> Integers | None:
    """Return the last row with each text and values of `others`, or None without texts."""
    if texts is None:
        return None
    last = _last_with(_combine([texts, *others]))
    return last[last >= 0]


def text_column(texts: Sequence[str] | None) -> Column | None:
    """Number the texts, ignoring case, spacing and Unicode form. Empty ones all differ."""
    if texts is None:
        return None
    # Hashes spare a second copy of every text. In a million, two collide once in 30 million files.
    hashes = (hash(text_key(text) or row) for row, text in enumerate(texts))
    distinct, codes = np.unique(np.fromiter(hashes, np.int64, len(texts)), return_inverse=True)
    return Column(range(len(distinct)), codes)


def group_columns(outcomes: Outcomes) -> dict[str, Column]:
    """Return a column for each of the `crossings` of the attributes."""
    columns = {name: Column.of(groups) for name, groups in outcomes.groups.items()}
    return {
        name: columns[name] if len(parts) == 1 else _intersection([columns[p] for p in parts])
        for name, parts in crossings(list(columns), outcomes.derived).items()
    } or {DEFAULT_ATTRIBUTE: Column.filled(None, len(outcomes.gold))}


def crossings(attributes: Sequence[str], derived: Collection[str]) -> dict[str, list[str]]:
    """Return each attribute alone and then, if there are several, their intersection, by name.

    Derived attributes stay out of that, or they would cut it into cells too thin to judge.
    """
    given = [name for name in attributes if name not in derived]
    crossed = [[name] for name in attributes] + [given] * (len(given) > 1)
    return {CROSS.join(names): names for names in crossed}


def _sort_key(name: str | None) -> tuple[str, ...]:
    return () if name is None else (name.casefold(), name)


def _intersection(columns: Sequence[Column]) -> Column:
    keys = _combine(columns)
    # A key that no row has gets the last row's name, which does no harm.
    combinations = zip(*(column.at(_last_with(keys)) for column in columns), strict=True)
    names = Column.of(
        [None if None in combination else CROSS.join(combination) for combination in combinations]
    )
    return Column(names.values, names.codes[keys])


def _combine(columns: Sequence[Column]) -> Integers:
    """Give each row a key, equal where all the columns are, and at most the number of rows."""
    keys = columns[0].codes
    for column in columns[1:]:
        if len(column.codes) != len(keys):
            raise ValueError("The columns differ in length.")
        keys = keys * len(column.values) + column.codes
        if keys.max(initial=0) > len(keys):
            keys = np.unique(keys, return_inverse=True)[1]
    return keys


def _last_with(keys: Integers) -> Integers:
    """Return for each key the last row that has it, or -1."""
    last = np.full(keys.max(initial=-1) + 1, -1)
    np.maximum.at(last, keys, np.arange(len(keys)))
    return last
