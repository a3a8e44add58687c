"""Getting a vector for every text: from its saved index, from other indexes, or by embedding."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from math import ceil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairshot_core.errors import ModelError
from fairshot_core.progress import Progress
from fairshot_selectors.digests import Digests
from fairshot_selectors.embedders import Embedder, Vectors
from fairshot_selectors.index import folder
from fairshot_selectors.index.file import (
    Contents,
    UnusableIndexError,
    read_index,
    read_keys,
    write_index,
)
from fairshot_selectors.index.sketch import make_sketch

logger = logging.getLogger(__name__)

_TEXTS_PER_STEP = 64
_VECTORS_PER_STEP = 4096


def load_or_build(
    path: Path,
    keys: Digests,
    text_at: Callable[[int], str],
    embedder: Embedder,
    progress: Progress,
) -> tuple[Contents, NDArray[np.bool_]]:
    """The index of the texts with these sorted `keys`, and which of them had to be embedded."""
    none = np.zeros(len(keys), dtype=bool)
    with suppress(UnusableIndexError):
        return _load(path, keys), none
    with folder.building(path.parent) as writable:
        try:
            # Whoever held the lock may have built it.
            return _load(path, keys), none
        except UnusableIndexError as problem:
            # Path.exists() raises where the folder cannot be entered.
            if os.path.lexists(path):
                # Only the words: the error keeps the file mapped, and Windows from replacing it.
                logger.warning("The index %s %s. Building it again.", path, str(problem))
        draft = _Draft(keys, embedder, path.parent)
        mostly_reused = [other for other in folder.same_embedder(path) if draft.reuse(other) > 0.5]
        embedded = draft.missing.copy()
        draft.embed(text_at, progress)
        contents = Contents(draft.vectors, make_sketch(draft.vectors))
        if writable:
            # First, since it may free the space that the new file needs.
            folder.tidy(path, mostly_reused=mostly_reused)
            try:
                write_index(path, keys, contents, embedder=embedder.identity)
                # So that this process shares it too.
                contents = read_index(path, keys)
            except (OSError, UnusableIndexError) as error:
                folder.warn_unsaved(path.parent, error)
        return contents, embedded


def _load(path: Path, keys: Digests) -> Contents:
    contents = read_index(path, keys)
    folder.mark_used(path)
    return contents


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

    def __init__(self, keys: Digests, embedder: Embedder, saved_in: Path) -> None:
        self.missing = np.ones(len(keys), dtype=bool)
        self.vectors: Vectors = np.empty((len(keys), 0), dtype=np.float32)
        self._keys = keys
        self._embedder = embedder
        self._saved_in = saved_in

    def reuse(self, other: Path) -> float:
        """Copy what a saved index has. Returns the share of its texts that this one has too."""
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
