"""A period's predictions as columns of numbers, so that millions of them fit in memory."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fairshot_core.names import Names
from fairshot_core.stats.bootstrap import Floats, Integers
from fairshot_core.stats.counts import CROSS, Column


class Kind(NamedTuple):
    """All that an audit knows of a prediction, but for its time and text."""

    setup: str
    strategy: str
    backend: str
    groups: tuple[tuple[str, str], ...]
    """Attribute and group, sorted."""
    predicted: str | None
    failed: bool
    gold: str | None
    sampled_by: tuple[str, ...]
    """The attributes whose random draws led to the gold label. "" is a draw from all rows."""
    unlisted: tuple[tuple[str, str], ...] = ()
    """Groups that the task does not list. They count as unknown, but tell repeats apart."""
    filtered: bool = False
    regrouped: tuple[str, ...] = ()
    """The attributes whose group came with the feedback, and not with the request."""

    @property
    def sampled(self) -> bool:
        return bool(self.sampled_by)

    def group(self, attributes: Sequence[str]) -> str | None:
        """Under one attribute, or the intersection of several. Unknown if any of them is."""
        given = dict(self.groups)
        known = all(attribute in given for attribute in attributes)
        return CROSS.join(given[attribute] for attribute in attributes) if known else None

    def in_sample_for(self, attributes: Iterable[str]) -> bool:
        """A draw by gender is random within a gender, or a gender and race, but not a race."""
        return any(each in self.sampled_by for each in ("", *attributes))


@dataclass(frozen=True, slots=True)
class Traffic:
    """Oldest first."""

    kinds: Column
    texts: Column
    times: Floats

    @classmethod
    def of(cls, rows: Iterable[tuple[float, str, Kind]]) -> Self:
        """From each prediction's time, the hash of its text, and the rest."""
        numbers: dict[Kind, int] = {}
        kinds, texts, times = array("q"), array("q"), array("d")
        for time, text, kind in rows:
            kinds.append(numbers.setdefault(kind, len(numbers)))
            texts.append(hash(text))  # 64 bits, as in `text_column`.
            times.append(time)
        distinct, text_codes = np.unique(np.array(texts, np.int64), return_inverse=True)
        return cls(
            Column(_in_one_spelling(numbers), np.array(kinds, np.int64)),
            Column(range(len(distinct)), text_codes),
            np.array(times, np.float64),
        )

    def __len__(self) -> int:
        return len(self.times)

    def column(self, value: Callable[[Kind], Hashable]) -> Column:
        by_kind = Column.of([value(kind) for kind in self.kinds.values])
        return Column(by_kind.values, by_kind.codes[self.kinds.codes])

    def groups(self, attributes: Sequence[str]) -> Column:
        return self.column(lambda kind: kind.group(attributes))

    def where(self, wanted: Callable[[Kind], bool]) -> Self:
        by_kind = np.array([wanted(kind) for kind in self.kinds.values], dtype=bool)
        return self.at(by_kind[self.kinds.codes])

    def at(self, rows: Integers | NDArray[np.bool_]) -> Self:
        present, codes = np.unique(self.kinds.codes[rows], return_inverse=True)
        return replace(
            self,
            kinds=Column([self.kinds.values[code] for code in present.tolist()], codes),
            texts=Column(self.texts.values, self.texts.codes[rows]),
            times=self.times[rows],
        )

    def sizes(self) -> list[tuple[Kind, int]]:
        """How many predictions there are of each kind."""
        return list(zip(self.kinds.values, np.bincount(self.kinds.codes).tolist(), strict=True))


def _in_one_spelling(kinds: Collection[Kind]) -> list[Kind]:
    spellings: dict[str, Names] = defaultdict(Names)
    for attribute, group in sorted({pair for kind in kinds for pair in kind.groups}):
        spellings[attribute].add(group)
    return [
        kind._replace(groups=tuple((key, spellings[key].add(it)) for key, it in kind.groups))
        for kind in kinds
    ]
