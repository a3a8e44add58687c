"""A linear classifier on a text's embedding and n-grams, trained on the reweighed pool."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairshot_selectors.selector import Selector

Floats = NDArray[np.float32]

EMBEDDING_SCALE = 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Probe:
    """Each array's last axis has a place for each of the pool's labels."""

    columns: NDArray[np.int64]
    """The lexical index's columns that it reads, in rising order."""
    gram_weights: Floats
    embedding_weights: Floats
    intercepts: Floats
    unseen_logits: Floats
    """For each row of the pool, from a fit that had neither its text nor a near copy."""

    def logits(self, selector: Selector, text: str, left_out: bytes | None) -> NDArray[np.float64]:
        """Centred on 0. With `left_out`, they owe nothing to the row that has that key."""
        row = selector.text_keys.first_row(left_out)
        logits = self._afresh(selector, text) if row is None else self.unseen_logits[row]
        centred: NDArray[np.float64] = logits.astype(np.float64) - logits.mean()
        return centred

    def _afresh(self, selector: Selector, text: str) -> Floats:
        embedding = EMBEDDING_SCALE * selector.retriever.dense.embedded(text)
        logits: Floats = self.intercepts + embedding @ self.embedding_weights
        if len(self.columns):
            columns, weights = selector.retriever.lexical.vector(text)
            places = np.searchsorted(self.columns, columns).clip(max=len(self.columns) - 1)
            read = self.columns[places] == columns
            logits = logits + weights[read] @ self.gram_weights[places[read]]
        return logits
