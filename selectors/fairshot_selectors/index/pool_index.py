"""The vectors of one pool, loaded or built when they are first needed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_selectors.digests import digest
from fairshot_selectors.embedders import Embedder, Vectors
from fairshot_selectors.index.build import check_vectors, load_or_build
from fairshot_selectors.index.folder import index_path, mark_used
from fairshot_selectors.index.search import inner_products
from fairshot_selectors.openmp import single_threaded_faiss

_MARK_EVERY_SECONDS = 24 * 3600
_RECENT_VECTORS = 2048


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexUpdate:
    """How many of the pool's rows had their text embedded, and how many had a saved vector."""

    embedded: int
    reused: int


@dataclass(frozen=True, slots=True)
class _Loaded:
    path: Path
    vectors: Vectors
    """One for each distinct text, in the order of their digests, whatever the pool's order."""
    vector_of_row: NDArray[np.int64]
    update: IndexUpdate


class PoolIndex:
    """Thread-safe. Depends only on the pool's texts and on the embedder."""

    def __init__(
        self, pool: Dataset, *, embedder: Embedder, folder: Path, progress: Progress = no_progress
    ) -> None:
        self._pool = pool
        self._embedder = embedder
        self._folder = folder
        self._progress = progress
        self._loaded: _Loaded | None = None
        self._loading = Lock()
        self._marked_at = time.time()
        self._recent: dict[bytes, Vectors] = {}
        self._remembering = Lock()

    def update(self) -> IndexUpdate:
        """Load the saved index, or else build and save it, embedding only the new texts."""
        return self._ready().update

    def prepare(self, *, for_texts: bool = False) -> None:
        """Do all the slow work that the first search would: for a vector, or also for a text."""
        self.update()
        single_threaded_faiss()
        if for_texts:
            self._embedder.load()

    def mark_in_use(self) -> None:
        """Keep the file of a long-running process from looking abandoned. Cheap to call often."""
        if self._loaded and time.time() - self._marked_at > _MARK_EVERY_SECONDS:
            self._marked_at = time.time()
            mark_used(self._loaded.path)

    def vectors(self, rows: Sequence[int]) -> Vectors:
        index = self._ready()
        return index.vectors[index.vector_of_row[list(rows)]]

    def cosines(self, target: str | Vectors, rows: NDArray[np.int64]) -> Vectors:
        """Of a text or a vector with each of `rows`."""
        index = self._ready()
        vector = self.embedded(target) if isinstance(target, str) else target.ravel()
        check_vectors(vector, index.vectors.shape[1], self._embedder, self._folder)
        return inner_products(vector, index.vectors, index.vector_of_row[rows])

    def embedded(self, text: str) -> Vectors:
        """The vector of any text. The shots and the decision rule of a request share one."""
        key = digest(text)
        with self._remembering:
            vector = self._recent.get(key)
        if vector is None:
            vector = self._embedder.embed([text])[0]
            with self._remembering:
                self._recent[key] = vector
                if len(self._recent) > _RECENT_VECTORS:
                    del self._recent[next(iter(self._recent))]
        return vector

    def _ready(self) -> _Loaded:
        with self._loading:
            if self._loaded is None:
                self._loaded = self._load()
            return self._loaded

    def _load(self) -> _Loaded:
        # The exact text, since a model may tell apart spellings that count as one shot.
        row_keys = [digest(example.text) for example in self._pool.examples]
        texts = dict(sorted(zip(row_keys, (it.text for it in self._pool.examples), strict=True)))
        identity, source = self._embedder.identity, self._pool.source
        path = index_path(self._folder, embedder=identity, source=source, keys=list(texts))
        vectors, new = load_or_build(path, texts, self._embedder, self._progress)
        positions = {key: position for position, key in enumerate(texts)}
        vector_of_row = np.array([positions[key] for key in row_keys], dtype=np.int64)
        embedded = sum(key in new for key in row_keys)
        update = IndexUpdate(embedded=embedded, reused=len(row_keys) - embedded)
        return _Loaded(path, vectors, vector_of_row, update)
