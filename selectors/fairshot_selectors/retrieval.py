"""How near a text is to each row of the pool: in meaning, in spelling, or in both."""

from __future__ import annotations

from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fairshot_core.config import Retrieval
from fairshot_core.records import Dataset
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index import PoolIndex

if TYPE_CHECKING:
    from fairshot_selectors.index.lexical import LexicalIndex


class Retriever:
    """Thread-safe. Each index is made when it is first needed."""

    def __init__(self, pool: Dataset, dense: PoolIndex) -> None:
        self.dense = dense
        self._pool = pool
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

    def cosines(self, text: str, rows: NDArray[np.int64], retrieval: Retrieval) -> Vectors:
        if retrieval == "dense":
            return self.dense.cosines(text, rows)
        spelling = self.lexical.cosines(text)[rows]
        if retrieval == "lexical":
            return spelling
        return (self.dense.cosines(text, rows) + spelling) / np.float32(2)
