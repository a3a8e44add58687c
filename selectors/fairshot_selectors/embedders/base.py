"""What the index needs of an embedder, and what the built-in ones share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from threading import Lock
from typing import Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Vectors: TypeAlias = NDArray[np.float32]
Model = TypeVar("Model")

# Far above any language's average, so the model's own limit is what cuts real text.
_CHARACTERS_PER_TOKEN = 32


class Embedder(Protocol):
    """Turns texts into vectors. Thread-safe."""

    @property
    def identity(self) -> str:
        """Differs between embedders whose vectors differ. Known without loading the model."""

    @property
    def instant(self) -> bool:
        """Whether one text takes less time than a hop to a thread. Read it after `load`."""

    def load(self) -> None:
        """Load the model now, rather than in the first call to `embed`."""

    def embed(self, texts: Sequence[str]) -> Vectors:
        """A unit vector for each of one or more texts, the same whatever the other texts are."""


class LazyEmbedder(ABC, Generic[Model]):
    """An embedder that loads its model once, on first use."""

    instant = False

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self._model: Model | None = None
        self._loading = Lock()

    def load(self) -> None:
        self._loaded()

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = self._encode(self._loaded(), texts).astype(np.float32, copy=False)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        unit: Vectors = vectors / np.maximum(lengths, 1e-12)
        return unit

    def _loaded(self) -> Model:
        with self._loading:
            if self._model is None:
                self._model = self._load_model()
            return self._model

    @abstractmethod
    def _load_model(self) -> Model: ...

    @abstractmethod
    def _encode(self, model: Model, texts: Sequence[str]) -> Vectors: ...


def tokenizable(text: str, max_tokens: int) -> str:
    """Tokenizers read a whole text before they cut it, and raise on half a surrogate pair."""
    start = text.strip()[: max_tokens * _CHARACTERS_PER_TOKEN]
    return start.encode("utf-8", "replace").decode("utf-8")
