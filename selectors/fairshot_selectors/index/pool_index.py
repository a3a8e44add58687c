"""The vectors of one pool, loaded or built when they are first needed."""

import logging
import os
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from threading import Lock
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fairshot_core.errors import ConfigError, ModelError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_selectors.cache import FifoCache
from fairshot_selectors.digests import Digests, digest, digests, sorting_order
from fairshot_selectors.embedders import Embedder, NoEmbedder, Vectors
from fairshot_selectors.index import storage
from fairshot_selectors.index.search import (
    Positions,
    Scorer,
    Shortlist,
    SketchScanner,
    approximate_ranking,
    highest_first,
    inner_products,
    make_sketch,
    merge_shortlists,
)
from fairshot_selectors.index.storage import (
    IndexContents,
    UnusableIndexError,
    index_path,
    mark_used,
    read_index,
    read_keys,
    write_index,
)

Result = TypeVar("Result")

_TEXTS_PER_STEP = 64
_VECTORS_PER_STEP = 4096

_MARK_EVERY_SECONDS = 24 * 3600
_CACHED_VECTORS = 2048
_MAX_QUICK_ROWS = 50_000

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexUpdate:
    """How many of the pool's rows had their text embedded, and how many had a saved vector."""

    embedded: int
    reused: int


@dataclass(frozen=True, slots=True)
class _LoadedIndex:
    """An index's contents, and which vector belongs to each of the pool's rows."""

    path: Path
    contents: IndexContents
    vector_of_row: Positions
    update: IndexUpdate
    scanners: dict[Hashable, SketchScanner] = field(default_factory=dict)

    def vectors(self, rows: Sequence[int]) -> Vectors:
        return self.contents.vectors[self.vector_of_row[list(rows)]]

    def cosines(self, target: Vectors, rows: Positions) -> Vectors:
        return inner_products(target, self.contents.vectors, self.vector_of_row[rows])

    def scanner(self, rows: Positions, name: Hashable) -> SketchScanner:
        if name not in self.scanners:
            assert self.contents.sketch
            self.scanners[name] = SketchScanner(self.contents.sketch, self.vector_of_row[rows])
        return self.scanners[name]


class PoolIndex:
    """The embeddings of a pool's texts, and the search among them. It is thread-safe."""

    def __init__(
        self, pool: Dataset, *, embedder: Embedder, folder: Path, progress: Progress = no_progress
    ) -> None:
        self._pool = pool
        self._embedder = embedder
        self._folder = folder
        self._progress = progress
        self._loaded: _LoadedIndex | None = None
        self._lock = Lock()
        self._marked_at = time.time()
        self._recent: FifoCache[bytes, Vectors] = FifoCache(_CACHED_VECTORS)
        self._recent_shares: FifoCache[bytes, float] = FifoCache(_CACHED_VECTORS)
        self.quick = False
        """Whether a search for a vector waits for no disk, and scans few rows."""
        self._instant = False
        self.has_embedder = not isinstance(embedder, NoEmbedder)

    def update(self) -> IndexUpdate:
        """Load the saved index, or else build and save it, embedding only the new texts."""
        return self._ensure_loaded().update

    def prepare(self, *, for_texts: bool = False) -> None:
        """Do all the slow work that the first search would: for a vector, or also for a text."""
        contents = self._ensure_loaded().contents
        if contents.sketch:
            self._read(lambda index: index.scanner(np.arange(len(self._pool.examples)), ()))
        if for_texts:
            self.load_embedder()
            # A mapped file may have to be read from the disk, or built again.
            self.quick = len(self._pool.examples) <= _MAX_QUICK_ROWS and not contents.watch

    def load_embedder(self) -> None:
        """Load what `embed` needs, which is not the pool's vectors."""
        self._embedder.load()
        self._instant = self._embedder.instant

    def share_recent_vectors(self, other: "PoolIndex") -> None:
        """Embed no text again that another index, with the same embedder, has just embedded."""
        self._recent, self._recent_shares = other._recent, other._recent_shares

    def mark_in_use(self) -> None:
        """Keep the file of a long-running process from looking abandoned. Cheap to call often."""
        if (loaded := self._loaded) and time.time() - self._marked_at > _MARK_EVERY_SECONDS:
            self._marked_at = time.time()
            mark_used(loaded.path)

    def vectors(self, rows: Sequence[int]) -> Vectors:
        """Return the unit vector of each of these rows."""
        if not self.has_embedder:
            raise ConfigError(
                'This needs embeddings, and the task\'s `embedder` is "none". '
                'Set it to "static", or remove it to use the default.'
            )
        return self._read(lambda index: index.vectors(rows))

    def nearest(
        self,
        target: str | Vectors,
        rows: Positions,
        name: Hashable,
        *,
        bonus: Scorer | None = None,
    ) -> Iterator[int]:
        """Yield the positions in `rows` by falling cosine with a text or a vector.

        Args:
            target: What to search for.
            rows: The rows to search among.
            name: A cache key that always goes with the same `rows`, and is `()` for all of them.
            bonus: A score for each of `rows` to add to its cosine.
        """
        contents = self._ensure_loaded().contents
        vector = self.embed(target) if isinstance(target, str) else target
        vector = np.ascontiguousarray(vector, dtype=np.float32).ravel()
        check_vectors(vector, contents.vectors.shape[1], self._embedder, self._folder)

        def score(positions: Positions | slice) -> Vectors:
            cosines = self._read(lambda index: index.cosines(vector, rows[positions]))
            return cosines if bonus is None else cosines + bonus.scores(positions)

        def shortlist(size: int) -> Shortlist:
            found = self._read(lambda index: index.scanner(rows, name)).shortlist(vector, size)
            return found if bonus is None else merge_shortlists(found, bonus, size)

        if contents.sketch:
            return approximate_ranking(
                len(rows), contents.sketch.first_size(len(rows)), shortlist, score
            )
        return highest_first(score(slice(None)))

    def embed(self, text: str) -> Vectors:
        """Embed any text. A request's shots and its decision rule share the cached vector."""
        return self.embed_all([text])[0]

    def embed_all(self, texts: Sequence[str]) -> list[Vectors]:
        """Embed the texts together, but for those whose vectors are cached."""
        keys = list(map(digest, texts))
        found = {key: vector for key in keys if (vector := self._recent.get(key)) is not None}
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in found}:
            vectors = self._embedder.embed(list(new.values()))
            check_vectors(vectors, vectors.shape[-1], self._embedder, self._folder)
            for key, vector in zip(new, vectors, strict=True):
                found[key] = self._recent.put(key, vector)
        return [found[key] for key in keys]

    def embeds_quickly(self, text: str) -> bool:
        """Tell whether `embed` would take less time than a trip to a thread."""
        return self._instant or self._recent.get(digest(text)) is not None

    def unread_share(self, text: str) -> float:
        """Return the share of any text that the embedder has no tokens for."""
        key = digest(text)
        if (share := self._recent_shares.get(key)) is None:
            share = self._recent_shares.put(key, self._embedder.unread_share(text))
        return share

    def _read(self, reading: Callable[[_LoadedIndex], Result]) -> Result:
        """Read the arrays, and again if someone wrote over their file meanwhile."""
        while True:
            index = self._ensure_loaded()
            result = reading(index)
            if not index.contents.is_stale:
                return result

    def _ensure_loaded(self) -> _LoadedIndex:
        with self._lock:
            if self._loaded is None or self._loaded.contents.is_stale:
                self._loaded = None  # Windows will not replace a file that is mapped.
                self._loaded = self._load()
            return self._loaded

    def _load(self) -> _LoadedIndex:
        examples = self._pool.examples
        # The exact text, since a model may tell apart spellings that count as one shot.
        row_keys = digests(example.text for example in examples)
        order = sorting_order(row_keys)
        ordered = row_keys[order]
        is_first = np.append(True, ordered[1:] != ordered[:-1])
        keys, first_rows = ordered[is_first], order[is_first]
        vector_of_row = np.empty(len(order), dtype=np.int64)
        vector_of_row[order] = is_first.cumsum() - 1
        identity, source = self._embedder.identity, self._pool.source
        path = index_path(self._folder, embedder=identity, source=source, keys=keys)
        contents, new = _load_or_build(
            path, keys, lambda at: examples[first_rows[at]].text, self._embedder, self._progress
        )
        embedded = int(new[vector_of_row].sum())
        update = IndexUpdate(embedded=embedded, reused=len(examples) - embedded)
        return _LoadedIndex(path, contents, vector_of_row, update)


def check_vectors(vectors: Vectors, width: int, embedder: Embedder, saved_in: Path) -> None:
    """Refuse vectors of the wrong width or not finite, which would give arbitrary shots."""
    if vectors.shape[-1] != width:
        raise ModelError(
            f"The embedder {embedder.identity!r} gives {vectors.shape[-1]} numbers a text, and its "
            f"saved index has {width}. The model has changed: delete the folder {saved_in}."
        )
    if not np.isfinite(vectors).all():
        raise ModelError(
            f"The embedder {embedder.identity!r} gave a vector that is not finite. "
            "Set the task's `embedder` to another model."
        )


def _load_or_build(
    path: Path,
    keys: Digests,
    text_at: Callable[[int], str],
    embedder: Embedder,
    progress: Progress,
) -> tuple[IndexContents, NDArray[np.bool_]]:
    """Return the index of the texts with these sorted `keys`, and which had to be embedded."""
    none = np.zeros(len(keys), dtype=bool)
    with suppress(UnusableIndexError):
        return _load_saved(path, keys), none
    with storage.build_lock(path.parent) as writable:
        try:
            # Whoever held the lock may have built it.
            return _load_saved(path, keys), none
        except UnusableIndexError as problem:
            # Path.exists() raises where the folder cannot be entered.
            if os.path.lexists(path):
                # Only the words: the error keeps the file mapped, and Windows from replacing it.
                log.warning("The index %s %s. Building it again.", path, str(problem))
        builder = _IndexBuilder(keys, embedder, path.parent)
        mostly_reused = [
            other
            for other in storage.indexes_with_same_embedder(path)
            if builder.reuse(other) > 0.5
        ]
        embedded = builder.missing.copy()
        builder.embed(text_at, progress)
        contents = IndexContents(builder.vectors, make_sketch(builder.vectors))
        if writable:
            # First, since it may free the space that the new file needs.
            storage.remove_stale_indexes(path, mostly_reused=mostly_reused)
            try:
                write_index(path, keys, contents, embedder=embedder.identity)
                # So that this process shares it too.
                contents = read_index(path, keys)
            except (OSError, UnusableIndexError) as error:
                storage.warn_unsaved(path.parent, error)
        return contents, embedded


def _load_saved(path: Path, keys: Digests) -> IndexContents:
    contents = read_index(path, keys)
    storage.mark_used(path)
    return contents


class _IndexBuilder:
    """Fills in an index's vectors from other saved indexes, and embeds the rest."""

    def __init__(self, keys: Digests, embedder: Embedder, saved_in: Path) -> None:
        self.missing = np.ones(len(keys), dtype=bool)
        self.vectors: Vectors = np.empty((len(keys), 0), dtype=np.float32)
        self._keys = keys
        self._embedder = embedder
        self._saved_in = saved_in

    def reuse(self, other: Path) -> float:
        """Copy what a saved index has, and return the share of its texts that are wanted."""
        try:
            keys = read_keys(other)
            places = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
            shared = self._keys[places] == keys
            useful = np.flatnonzero(shared & self.missing[places])
            if len(useful):
                saved = read_index(other, keys)
                for step in np.array_split(useful, ceil(len(useful) / _VECTORS_PER_STEP)):
                    self._fill(places[step], saved.intact_vectors(step))
        except UnusableIndexError:
            return 0
        return int(shared.sum()) / max(len(keys), 1)

    def embed(self, text_at: Callable[[int], str], progress: Progress) -> None:
        places = np.flatnonzero(self.missing)
        if not len(places):
            return
        # Before the bar starts, since a download draws its own.
        self._embedder.load()
        with progress("Embedding the pool", len(places)) as advance:
            for start in range(0, len(places), _TEXTS_PER_STEP):
                step = places[start : start + _TEXTS_PER_STEP]
                self._fill(step, self._embedder.embed(list(map(text_at, step.tolist()))))
                advance(len(step))

    def _fill(self, places: NDArray[np.intp], vectors: Vectors) -> None:
        if not self.vectors.size:
            self.vectors = np.empty((len(self._keys), vectors.shape[1]), dtype=np.float32)
        check_vectors(vectors, self.vectors.shape[1], self._embedder, self._saved_in)
        self.vectors[places] = vectors
        self.missing[places] = False
