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
    """Turns texts into vectors. An implementation must be thread-safe."""

    @property
    def identity(self) -> str:
        """A name that differs wherever the vectors do, known without loading the model."""

    @property
    def instant(self) -> bool:
        """Whether one text takes less time than a hop to a thread. Read it after `load`."""

    def load(self) -> None:
        """Load the model now, rather than in the first call to `embed`."""

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text. It does not depend on the other texts."""


class LazyEmbedder(ABC, Generic[Model]):
    """An embedder that loads its model once, on first use."""

    instant = False

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self._model: Model | None = None
        self._lock = Lock()

    def load(self) -> None:
        self._get_model()

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = self._encode(self._get_model(), texts).astype(np.float32, copy=False)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        unit: Vectors = vectors / np.maximum(lengths, 1e-12)
        return unit

    def _get_model(self) -> Model:
        with self._lock:
            if self._model is None:
                self._model = self._load_model()
            return self._model

    @abstractmethod
    def _load_model(self) -> Model: ...

    @abstractmethod
    def _encode(self, model: Model, texts: Sequence[str]) -> Vectors: ...


def clip_for_tokenizer(text: str, max_tokens: int) -> str:
    """Shorten a text and mend its broken emoji before a tokenizer sees it.

    Tokenizers read a whole text before they cut it, and raise on half a surrogate pair.
    """
    start = text.strip()[: max_tokens * _CHARACTERS_PER_TOKEN]
    return start.encode("utf-8", "replace").decode("utf-8")
