"""TF-IDF on character 2- to 5-grams, which sees through the spellings that dialects vary.

Nearly all the work of comparing a text with every row goes into its common n-grams, which say the
least. So in a large pool the rare ones alone make a shortlist, and the common ones are added only
for the rows on it.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from unicodedata import unidata_version

import numpy as np
from numpy.typing import NDArray

from fairshot_core.names import text_key
from fairshot_selectors.digests import digests
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index import storage
from fairshot_selectors.index.search import (
    KnownScores,
    Positions,
    Scorer,
    Shortlist,
    highest_scoring,
)
from fairshot_selectors.index.storage import Arrays, FileWatch, UnusableIndexError

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

Hashes: TypeAlias = NDArray[np.uint64]
Counts: TypeAlias = NDArray[np.uint16]
Columns: TypeAlias = NDArray[np.intp]

MAX_SCANNED_WHOLE = 20_000
"""A pool with more rows is searched through shortlists. This is part of the file's format."""

# Raise the number whenever the same texts would give other arrays.
_IDENTITY = f"n-grams 1, Unicode {unidata_version}"
MAX_ROWS_UNSAVED = 2000

_NGRAM_LENGTHS = range(2, 6)
CHARACTERS_READ = 2000
_MIX = np.uint64(0x9E3779B97F4A7C15)

_COMMON_SHARE = 1 / 256
# How many of the matrix's entries are read for each place on a shortlist.
_ENTRIES_PER_PLACE = 500
# Beyond this share of the rows, it is quicker to score them all.
_MAX_PICKED_SHARE = 1 / 8

log = logging.getLogger(__name__)


class TfIdf:
    """The n-grams that some texts have, in rising order of their hashes, and how rare each is."""

    def __init__(self, ngrams: Hashes, idf: Vectors) -> None:
        self.ngrams = ngrams
        self.idf = idf
        # Hashes are evenly spread, so a hash's first bits all but tell its column. A binary search
        # would wait for memory at every step.
        bits = max(len(ngrams).bit_length(), 1)
        self._shift = np.uint64(64 - bits)
        sizes = np.bincount((ngrams >> self._shift).view(np.int64), minlength=2**bits)
        self._first_columns = (sizes.cumsum() - sizes).astype(np.int32)

    def vector(self, text: str) -> tuple[Columns, Vectors]:
        """Return the columns of the text's known n-grams, and their weights."""
        ngrams, counts = _count_ngrams(text)
        columns = self.columns(ngrams)
        known = self.ngrams.take(columns, mode="clip") == ngrams
        columns = columns[known]
        return columns, self.weights(columns, counts[known])

    def columns(self, ngrams: Hashes) -> Columns:
        """Return what `self.ngrams.searchsorted` would."""
        first_bits = (ngrams >> self._shift).view(np.int64)
        columns: Columns = self._first_columns.take(first_bits).astype(np.intp)
        for _ in range(2):
            columns += self.ngrams.take(columns, mode="clip") < ngrams
        [further] = (self.ngrams.take(columns, mode="clip") < ngrams).nonzero()
        columns[further] = self.ngrams.searchsorted(ngrams[further])
        return columns

    def weights(self, columns: Columns, counts: Counts) -> Vectors:
        """Return the unit vector of a text that has these n-grams so often."""
        weights = (1 + np.log(counts, dtype=np.float32)) * self.idf.take(columns)
        unit: Vectors = weights / max(float(np.sqrt(weights.dot(weights))), 1e-12)
        return unit


class LexicalIndex:
    """The TF-IDF vectors of some texts. It is thread-safe.

    Given a `folder`, all but a small index is saved there and mapped, so that processes share it.
    `source` names the file that the texts are from.
    """

    def __init__(self, texts: Sequence[str], folder: Path | None = None, source: str = "") -> None:
        self._rows = len(texts)
        self._watch: FileWatch | None = None
        if folder is None or len(texts) <= MAX_ROWS_UNSAVED:
            self._arrays = _build(texts)
        else:
            path = storage.index_path(
                folder, embedder=_IDENTITY, source=source, keys=digests(texts)
            )
            self._arrays, self._watch = _load_or_build(path, texts)
        # Copies, so that to weigh a text never waits for the disk.
        self.tf_idf = TfIdf(self._arrays["ngrams"].copy(), self._arrays["idf"].copy())
        self.vector = self.tf_idf.vector

    @property
    def is_stale(self) -> bool:
        """Whether the mapped file was written to. Reading it may then end the process."""
        return self._watch is not None and self._watch.changed()

    @cached_property
    def matrix(self) -> csc_array:
        """A unit-length row for each text, and a column for each n-gram that any of them has."""
        from scipy.sparse import csc_array

        weights, rows, starts = (self._arrays[name] for name in ("weights", "rows", "starts"))
        return csc_array((weights, rows, starts), shape=(self._rows, len(starts) - 1))

    @cached_property
    def common(self) -> tuple[Columns, csr_array]:
        """A large index's common n-grams, and their columns of `matrix` again, row by row."""
        from scipy.sparse import csr_array

        columns = _common_columns(np.diff(self._arrays["starts"]), self._rows)
        weights, places, starts = (
            self._arrays[f"common_{name}"] for name in ("weights", "places", "starts")
        )
        return columns, csr_array((weights, places, starts), shape=(self._rows, len(columns)))

    def cosines(self, text: str) -> Vectors:
        """Return the cosine of `text` with each of the index's texts."""
        columns, weights = self.vector(text)
        products: Vectors = self.matrix[:, columns] @ weights
        return products

    def scorer(self, text: str, rows: Positions) -> Scorer:
        """Return what finds the cosines of `text` with these rows, which are in rising order."""
        if self._rows <= MAX_SCANNED_WHOLE:
            return KnownScores(self.cosines(text)[rows])
        return _RarestFirst(self, text, rows)


class _RarestFirst:
    """The `Scorer` of one text in a large index. It reads more n-grams as shortlists grow."""

    def __init__(self, index: LexicalIndex, text: str, rows: Positions) -> None:
        self._matrix, self._rows = index.matrix, rows
        self._common_columns, self._common = index.common
        columns, weights = index.vector(text)
        holders = self._matrix.indptr[columns + 1] - self._matrix.indptr[columns]
        order = np.argsort(holders, kind="stable")
        self._columns, self._weights = columns[order], weights[order]
        self._entries = holders[order].cumsum()
        self._read = len(columns) - len(_common_columns(holders, self._matrix.shape[0]))
        self._sums: Vectors | None = None

    def shortlist(self, size: int) -> Shortlist:
        sums = self._read_up_to(int(self._entries.searchsorted(size * _ENTRIES_PER_PLACE)))
        return highest_scoring(sums if len(self._rows) == len(sums) else sums[self._rows], size)

    def scores(self, positions: Positions | slice) -> Vectors:
        rows = self._rows[positions]
        if len(rows) > _MAX_PICKED_SHARE * self._matrix.shape[0]:
            return self._read_up_to(len(self._columns))[rows]
        sums = self._read_up_to(0)[rows]
        unread = np.zeros(len(self._common_columns), dtype=np.float32)
        places = self._common_columns.searchsorted(self._columns[self._read :])
        unread[places] = self._weights[self._read :]
        cosines: Vectors = sums + self._common[rows] @ unread
        return cosines

    def _read_up_to(self, end: int) -> Vectors:
        """Return each row's product with the first n-grams: all the rare ones, at the least."""
        if self._sums is None:
            self._read = max(self._read, end)
            self._sums = self._products(slice(self._read))
        elif end > self._read:
            self._sums += self._products(slice(self._read, end))
            self._read = end
        return self._sums

    def _products(self, part: slice) -> Vectors:
        products: Vectors = self._matrix[:, self._columns[part]] @ self._weights[part]
        return products


def _load_or_build(path: Path, texts: Sequence[str]) -> tuple[Arrays, FileWatch | None]:
    def load() -> tuple[Arrays, FileWatch]:
        saved = storage.map_arrays(path)
        storage.mark_used(path)
        return saved

    with suppress(UnusableIndexError):
        return load()
    with storage.build_lock(path.parent) as writable:
        try:
            return load()  # Whoever held the lock may have built it.
        except UnusableIndexError as problem:
            if os.path.lexists(path):
                log.warning("The index %s %s. Building it again.", path, str(problem))
        arrays = _build(texts)
        if writable and arrays["rows"].dtype == np.int32:
            earlier = storage.indexes_with_same_embedder(path)
            storage.remove_stale_indexes(path, mostly_reused=earlier)
            try:
                storage.write_arrays(path, arrays, embedder=_IDENTITY)
                return load()
            except (OSError, UnusableIndexError) as error:
                storage.warn_unsaved(path.parent, error)
        return arrays, None


def _build(texts: Sequence[str]) -> Arrays:
    from scipy.sparse import csr_array

    counted = [_count_ngrams(text) for text in texts]
    starts = np.cumsum([0, *(len(ngrams) for ngrams, _ in counted)])
    known, holders = _unique_counts(np.concatenate([ngrams for ngrams, _ in counted]))
    tf_idf = TfIdf(known, (np.log((1 + len(texts)) / (1 + holders)) + 1).astype(np.float32))
    width = np.int32 if starts[-1] < 2**31 else np.int64
    columns, weights = np.empty(starts[-1], width), np.empty(starts[-1], np.float32)
    for start, (ngrams, counts) in zip(starts, counted, strict=False):
        span, found = slice(start, start + len(ngrams)), tf_idf.columns(ngrams)
        columns[span], weights[span] = found, tf_idf.weights(found, counts)
    del counted
    by_row = csr_array((weights, columns, starts.astype(width)), shape=(len(texts), len(known)))
    matrix = by_row.tocsc()
    arrays: dict[str, NDArray[Any]] = {"ngrams": known, "idf": tf_idf.idf}
    arrays |= {"weights": matrix.data, "rows": matrix.indices, "starts": matrix.indptr}
    if len(texts) > MAX_SCANNED_WHOLE:
        common = by_row[:, _common_columns(holders, len(texts))]
        arrays |= {
            "common_weights": common.data,
            "common_places": common.indices.astype(width, copy=False),
            "common_starts": common.indptr.astype(width, copy=False),
        }
    return arrays


def _common_columns(holders: NDArray[np.integer], rows: int) -> Columns:
    return np.flatnonzero(holders > _COMMON_SHARE * rows)


def _count_ngrams(text: str) -> tuple[Hashes, Counts]:
    """Return the 64-bit hash of each distinct n-gram, and how often it occurs."""
    padded = f" {text_key(text[:CHARACTERS_READ])} ".encode("utf-32-le", "surrogatepass")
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
