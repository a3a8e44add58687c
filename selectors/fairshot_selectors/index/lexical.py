"""TF-IDF on character 2- to 5-grams, which sees through the spellings that dialects vary."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fairshot_core.names import text_key

Hashes: TypeAlias = NDArray[np.uint64]

_LENGTHS = range(2, 6)
_CHARACTERS_READ = 2000
_MIX = np.uint64(0x9E3779B97F4A7C15)


class LexicalIndex:
    """Immutable. It takes a fraction of the time of embedding, so it is never saved."""

    def __init__(self, texts: Sequence[str]) -> None:
        counted = [_count_grams(text) for text in texts]
        self._grams, columns, holders = np.unique(
            np.concatenate([grams for grams, _ in counted]), return_inverse=True, return_counts=True
        )
        self._rarity = (np.log((1 + len(texts)) / (1 + holders)) + 1).astype(np.float32)
        starts = np.cumsum([0, *(len(grams) for grams, _ in counted)])
        weights = [
            self._weights(columns[start : start + len(counts)], counts)
            for start, (_, counts) in zip(starts, counted, strict=False)
        ]
        width = np.int32 if starts[-1] < 2**31 else np.int64
        self.matrix = csr_array(
            (np.concatenate(weights), columns.astype(width), starts.astype(width)),
            shape=(len(texts), len(self._grams)),
        ).tocsc()
        """A unit-length line for each text, and a column for each n-gram that any of them has."""

    def vector(self, text: str) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """The columns of the text's n-grams, and their weights. Unknown n-grams are left out."""
        grams, counts = _count_grams(text)
        columns = np.searchsorted(self._grams, grams).clip(max=len(self._grams) - 1)
        known = self._grams[columns] == grams
        return columns[known], self._weights(columns[known], counts[known])

    def cosines(self, text: str) -> NDArray[np.float32]:
        """With each of the index's texts."""
        columns, weights = self.vector(text)
        products: NDArray[np.float32] = self.matrix[:, columns] @ weights
        return products

    def _weights(self, columns: NDArray[np.intp], counts: NDArray[np.intp]) -> NDArray[np.float32]:
        weights = (1 + np.log(counts, dtype=np.float32)) * self._rarity[columns]
        unit: NDArray[np.float32] = weights / max(float(np.linalg.norm(weights)), 1e-12)
        return unit


def _count_grams(text: str) -> tuple[Hashes, NDArray[np.intp]]:
    """The 64-bit hash of each distinct n-gram, and how often it occurs."""
    padded = f" {text_key(text[:_CHARACTERS_READ])} ".encode("utf-32-le", "surrogatepass")
    codes = np.frombuffer(padded, dtype="<u4").astype(np.uint64) + np.uint64(1)
    hashes, found = codes * _MIX, []
    for length in _LENGTHS:
        hashes = ((hashes ^ (hashes >> np.uint64(29)))[:-1] + codes[length - 1 :]) * _MIX
        found.append(hashes)
    return np.unique(np.concatenate(found), return_counts=True)
