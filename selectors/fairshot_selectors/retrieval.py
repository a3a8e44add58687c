"""The rows of the pool that are nearest to a text: in meaning, in spelling, or in both."""

from __future__ import annotations

from collections.abc import Iterator
from threading import Lock
from typing import TYPE_CHECKING

from fairshot_core.config import Retrieval
from fairshot_core.records import Dataset
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.groups import PoolGroups
from fairshot_selectors.index import PoolIndex
from fairshot_selectors.index.search import highest_first
from fairshot_selectors.strategy import Group

if TYPE_CHECKING:
    from fairshot_selectors.index.lexical import LexicalIndex


class Retriever:
    """Thread-safe. Each index is made when it is first needed."""

    def __init__(self, pool: Dataset, groups: PoolGroups, dense: PoolIndex) -> None:
        self.dense = dense
        self._pool = pool
        self._groups = groups
        self._lexical: LexicalIndex | None = None
        self._building = Lock()

    @property
    def lexical(self) -> LexicalIndex:
        with self._building:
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
        """All the rows of `group`, nearest first. A vector has no spelling, so it is dense."""
        rows = self._groups.rows(group)
        if retrieval == "dense" or not isinstance(target, str):
            positions = self.dense.nearest(target, rows, group)
        elif retrieval == "lexical":
            positions = highest_first(self.lexical.cosines(target)[rows])
        else:
            spelling = self.lexical.cosines(target)[rows]
            positions = self.dense.nearest(target, rows, group, plus=spelling)
        return map(rows.item, positions) if group else positions
