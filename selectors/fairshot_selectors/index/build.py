"""Getting a vector for every text: from its saved index, from other indexes, or by embedding."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fairshot_core.errors import ModelError
from fairshot_core.progress import Progress
from fairshot_selectors.embedders import Embedder, Vectors
from fairshot_selectors.index import folder
from fairshot_selectors.index.file import UnusableIndexError, read_keys, read_vectors, write_index

logger = logging.getLogger(__name__)

_TEXTS_PER_STEP = 64


def load_or_build(
    path: Path, texts: Mapping[bytes, str], embedder: Embedder, progress: Progress
) -> tuple[Vectors, set[bytes]]:
    """The vectors of `texts`, in their order, and the keys of those that had to be embedded."""
    keys = list(texts)
    folder.mark_used(path)
    with suppress(UnusableIndexError):
        return read_vectors(path, keys), set()
    with folder.building(path.parent) as writable:
        try:
            # Whoever held the lock may have built it.
            return read_vectors(path, keys), set()
        except UnusableIndexError as problem:
            # Path.exists() raises where the folder cannot be entered.
            if os.path.lexists(path):
                logger.warning("The index %s %s. Building it again.", path, problem)
        draft = _Draft(keys, embedder, path.parent)
        mostly_reused = [other for other in folder.same_embedder(path) if draft.reuse(other) > 0.5]
        embedded = set(draft.missing)
        draft.embed(texts, progress)
        if writable:
            # First, since it may free the space that the new file needs.
            folder.tidy(path, mostly_reused=mostly_reused)
            try:
                write_index(path, keys, draft.vectors, embedder=embedder.identity)
            except OSError as error:
                folder.warn_unsaved(path.parent, error)
        return draft.vectors, embedded


def check_vectors(vectors: Vectors, width: int, embedder: Embedder, saved_in: Path) -> None:
    """Refuse what would otherwise give arbitrary shots without a sign."""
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


class _Draft:
    """An index whose vectors are being filled in."""

    def __init__(self, keys: Sequence[bytes], embedder: Embedder, saved_in: Path) -> None:
        self.missing = {key: position for position, key in enumerate(keys)}
        self.vectors: Vectors = np.empty((len(keys), 0), dtype=np.float32)
        self._keys = frozenset(keys)
        self._embedder = embedder
        self._saved_in = saved_in

    def reuse(self, other: Path) -> float:
        """Copy what a saved index has. Returns the share of its texts that this one has too."""
        try:
            keys = read_keys(other)
            useful = [position for position, key in enumerate(keys) if key in self.missing]
            if useful:
                vectors = read_vectors(other, keys)
                self._fill([keys[position] for position in useful], vectors[useful])
        except UnusableIndexError:
            return 0
        return len(self._keys.intersection(keys)) / max(len(keys), 1)

    def embed(self, texts: Mapping[bytes, str], progress: Progress) -> None:
        keys = list(self.missing)
        if not keys:
            return
        # Before the bar starts, since a download draws its own.
        self._embedder.load()
        with progress("Embedding the pool", len(keys)) as advance:
            for start in range(0, len(keys), _TEXTS_PER_STEP):
                step = keys[start : start + _TEXTS_PER_STEP]
                self._fill(step, self._embedder.embed([texts[key] for key in step]))
                advance(len(step))

    def _fill(self, keys: Sequence[bytes], vectors: Vectors) -> None:
        if not self.vectors.size:
            self.vectors = np.empty((len(self._keys), vectors.shape[1]), dtype=np.float32)
        check_vectors(vectors, self.vectors.shape[1], self._embedder, self._saved_in)
        self.vectors[[self.missing.pop(key) for key in keys]] = vectors
