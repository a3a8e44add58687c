"""The pool as strategies see it: its rows by group, and the search for those nearest to a text."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from threading import Lock
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fairshot_core.config import Retrieval
from fairshot_core.names import Names, name_key
from fairshot_core.records import DEFAULT_ATTRIBUTE, Dataset, Groups
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index import PoolIndex
from fairshot_selectors.index.search import highest_first
from fairshot_selectors.reweighing import independence_weights
from fairshot_selectors.strategy import Group

if TYPE_CHECKING:
    from fairshot_selectors.index.lexical import LexicalIndex

_CACHED_GROUPS = 1024


class PoolGroups:
    """Which rows of a pool are in which group, and which group a request means."""

    def __init__(self, pool: Dataset) -> None:
        self._attributes = {name_key(attribute): attribute for attribute in pool.attributes}
        self._values = {attribute: Names() for attribute in pool.attributes}
        # Arrays, since a list of Python's own integers takes five times the memory.
        intersections: dict[Group, array[int]] = defaultdict(partial(array, "q"))
        for row, example in enumerate(pool.examples):
            known = example.groups
            group = tuple(
                [
                    (attribute, known[attribute])
                    for attribute in pool.attributes
                    if attribute in known
                ]
            )
            intersections[group].append(row)
        self.intersections: Mapping[Group, Sequence[int]] = MappingProxyType(
            {group: memoryview(rows).toreadonly() for group, rows in intersections.items()}
        )
        self._members: dict[tuple[str, str], array[int]] = defaultdict(partial(array, "q"))
        for group, rows in intersections.items():
            for attribute, value in group:
                self._members[attribute, self._values[attribute].add(value)] += rows
        self._examples = pool.examples
        self.rows = lru_cache(_CACHED_GROUPS)(self._find_rows)

    @cached_property
    def weights(self) -> Sequence[float]:
        """For each row, a weight under which every group has every label equally often."""
        weights = independence_weights(self._examples, self.intersections)
        return np.array(weights).data.toreadonly()

    def match(self, groups: Groups) -> Group:
        """Return a request's groups as the pool spells them, or `()` if no row has them all.

        An attribute that the pool lacks is ignored.
        """
        given = {name: value for name, value in groups.items() if value.strip()}
        found: dict[str, str] = {}
        for name, value in given.items():
            if attribute := self._attribute(name, alone=len(given) == 1):
                spelling = self._values[attribute].find(value)
                if spelling is None or found.setdefault(attribute, spelling) != spelling:
                    return ()
        group = tuple(
            (attribute, found[attribute]) for attribute in self._values if attribute in found
        )
        return group if len(self.rows(group)) else ()

    def _attribute(self, name: str, *, alone: bool) -> str | None:
        key = name_key(name)
        if key in self._attributes:
            return self._attributes[key]
        if key == DEFAULT_ATTRIBUTE or (alone and list(self._attributes) == [DEFAULT_ATTRIBUTE]):
            return next(iter(self._attributes.values()), None)
        return None

    def _find_rows(self, group: Group) -> NDArray[np.int64]:
        matches = np.zeros(len(self._examples), dtype=np.int32)
        for pair in group:
            matches[self._members.get(pair, [])] += 1
        rows = np.flatnonzero(matches == len(group)).astype(np.int64)
        rows.flags.writeable = False
        return rows


class Retriever:
    """Finds the rows nearest to a text in meaning, in spelling, or in both.

    It is thread-safe, and makes each index when that is first needed.
    """

    def __init__(self, pool: Dataset, groups: PoolGroups, dense: PoolIndex) -> None:
        self.dense = dense
        self._pool = pool
        self._groups = groups
        self._lexical: LexicalIndex | None = None
        self._lock = Lock()

    @property
    def lexical(self) -> LexicalIndex:
        """The TF-IDF index of the pool's texts."""
        with self._lock:
            if self._lexical is None:
                from fairshot_selectors.index.lexical import LexicalIndex

                self._lexical = LexicalIndex([example.text for example in self._pool.examples])
            return self._lexical

    def prepare(self, retrieval: Retrieval) -> None:
        """Do all the slow work that the first search would."""
        if retrieval != "lexical":
            self.dense.prepare(for_texts=True)
        if retrieval != "dense":
            _ = self.lexical

    def nearest(self, target: str | Vectors, group: Group, retrieval: Retrieval) -> Iterator[int]:
        """Yield every row of `group`, nearest first. A vector is searched for by meaning."""
        rows = self._groups.rows(group)
        if retrieval == "dense" or not isinstance(target, str):
            positions = self.dense.nearest(target, rows, group)
        elif retrieval == "lexical":
            positions = highest_first(self.lexical.cosines(target)[rows])
        else:
            lexical_scores = self.lexical.cosines(target)[rows]
            positions = self.dense.nearest(target, rows, group, bonus=lexical_scores)
        return map(rows.item, positions) if group else positions


class IndexedPool:
    """The implementation of `strategy.Pool`, which documents each member."""

    def __init__(
        self, pool: Dataset, groups: PoolGroups, retriever: Retriever, retrieval: Retrieval
    ) -> None:
        self.examples = pool.examples
        self.intersections = groups.intersections
        self._groups = groups
        self._retriever = retriever
        self._retrieval = retrieval

    @property
    def weights(self) -> Sequence[float]:
        return self._groups.weights

    def rows(self, group: Group = ()) -> Sequence[int]:
        # Gives plain ints, with no copy.
        return self._groups.rows(group).data

    def nearest(self, target: str | Vectors, group: Group = ()) -> Iterator[int]:
        return self._retriever.nearest(target, group, self._retrieval)

    def vectors(self, rows: Sequence[int]) -> Vectors:
        return self._retriever.dense.vectors(rows)
