"""The pool as strategies see it."""

from collections.abc import Iterator, Sequence

from fairshot_core.records import Dataset
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.groups import PoolGroups
from fairshot_selectors.index import PoolIndex
from fairshot_selectors.strategy import Group


class IndexedPool:
    """Implements `strategy.Pool`, which documents each member."""

    def __init__(self, pool: Dataset, groups: PoolGroups, index: PoolIndex) -> None:
        self.examples = pool.examples
        self.intersections = groups.intersections
        self._groups = groups
        self._index = index

    def rows(self, group: Group = ()) -> Sequence[int]:
        # Gives plain ints, with no copy.
        return self._groups.rows(group).data

    def nearest(self, target: str | Vectors, group: Group = ()) -> Iterator[int]:
        return self._index.nearest(target, self._groups.rows(group))

    def vectors(self, rows: Sequence[int]) -> Vectors:
        return self._index.vectors(rows)
