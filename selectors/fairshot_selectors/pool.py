"""The pool as strategies see it."""

from collections.abc import Iterator, Sequence

from fairshot_core.config import Retrieval
from fairshot_core.records import Dataset
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.groups import PoolGroups
from fairshot_selectors.index.search import highest_first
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
        rows = self._groups.rows(group)
        if isinstance(target, str):
            cosines = self._retriever.cosines(target, rows, self._retrieval)
        else:
            cosines = self._retriever.dense.cosines(target, rows)
        return (int(rows[position]) for position in highest_first(cosines))

    def vectors(self, rows: Sequence[int]) -> Vectors:
        return self._retriever.dense.vectors(rows)
