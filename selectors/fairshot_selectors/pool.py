"""The pool as strategies see it."""

from collections.abc import Iterator, Sequence

from fairshot_core.config import Retrieval
from fairshot_core.records import Dataset
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.groups import PoolGroups
from fairshot_selectors.retrieval import Retriever
from fairshot_selectors.strategy import Group


class IndexedPool:
    """Implements `strategy.Pool`, which documents each member."""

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
