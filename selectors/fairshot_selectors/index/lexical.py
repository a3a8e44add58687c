"""TF-IDF on character 2- to 5-grams, which sees through the spellings that dialects vary."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fairshot_core.names import text_key

Hashes: TypeAlias = NDArray[np.uint64]
Counts: TypeAlias = NDArray[np.uint16]

_NGRAM_LENGTHS = range(2, 6)
_MAX_CHARACTERS = 2000
_MIX = np.uint64(0x9E3779B97F4A7C15)


class LexicalIndex:
    """The TF-IDF vectors of some texts. It is immutable, and too quick to build to be saved."""

    def __init__(self, texts: Sequence[str]) -> None:
        counted = [_count_ngrams(text) for text in texts]
        starts = np.cumsum([0, *(len(ngrams) for ngrams, _ in counted)])
        self._ngrams, document_frequency = _unique_counts(
            np.concatenate([ngrams for ngrams, _ in counted])
        )
        self._idf = (np.log((1 + len(texts)) / (1 + document_frequency)) + 1).astype(np.float32)
        width = np.int32 if starts[-1] < 2**31 else np.int64
        columns, weights = np.empty(starts[-1], width), np.empty(starts[-1], np.float32)
        for start, (ngrams, counts) in zip(starts, counted, strict=False):
            span, found = slice(start, start + len(ngrams)), self._ngrams.searchsorted(ngrams)
            columns[span], weights[span] = found, self._weights(found, counts)
        del counted
        self.matrix = csr_array(
            (weights, columns, starts.astype(width)), shape=(len(texts), len(self._ngrams))
        ).tocsc()
        """A unit-length row for each text, and a column for each n-gram that any of them has."""

    def vector(self, text: str) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """Return the columns of the text's known n-grams, and their weights."""
        ngrams, counts = _count_ngrams(text)
        columns = np.searchsorted(self._ngrams, ngrams).clip(max=len(self._ngrams) - 1)
        known = self._ngrams[columns] == ngrams
        return columns[known], self._weights(columns[known], counts[known])

    def cosines(self, text: str) -> NDArray[np.float32]:
        """Return the cosine of `text` with each of the index's texts."""
        columns, weights = self.vector(text)
        products: NDArray[np.float32] = self.matrix[:, columns] @ weights
        return products

    def _weights(self, columns: NDArray[np.intp], counts: Counts) -> NDArray[np.float32]:
        weights = (1 + np.log(counts, dtype=np.float32)) * self._idf[columns]
        unit: NDArray[np.float32] = weights / max(float(np.linalg.norm(weights)), 1e-12)
        return unit


def _count_ngrams(text: str) -> tuple[Hashes, Counts]:
    """Return the 64-bit hash of each distinct n-gram, and how often it occurs."""
    padded = f" {text_key(text[:_MAX_CHARACTERS])} ".encode("utf-32-le", "surrogatepass")
    codes = np.frombuffer(padded, dtype="<u4").astype(np.uint64) + np.uint64(1)
    hashes, found = codes * _MIX, []
    for length in _NGRAM_LENGTHS:
        hashes = ((hashes ^ (hashes >> np.uint64(29)))[:-1] + codes[length - 1 :]) * _MIX
        found.append(hashes)
    ngrams, counts = _unique_counts(np.concatenate(found))
    return ngrams, counts.astype(np.uint16)


def _unique_counts(hashes: Hashes) -> tuple[Hashes, NDArray[np.intp]]:
    """Do what `np.unique` with counts does, in less time and memory, by sorting in place."""
    hashes.sort()
    is_edge = np.ones(len(hashes) + 1, dtype=bool)
    np.not_equal(hashes[1:], hashes[:-1], out=is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    return hashes[edges[:-1]], edges[1:] - edges[:-1]
