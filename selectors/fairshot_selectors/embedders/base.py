"""What the index needs of an embedder, and what the built-in ones share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Vectors: TypeAlias = NDArray[np.float32]
Model = TypeVar("Model")

BATCH_TEXTS = 16
"""Up to so many texts are embedded in the caller's thread. More at once would gain little."""

# Far above any language's average, so the model's own limit is what cuts real text.
_CHARACTERS_PER_TOKEN = 32
_CHARACTERS_JUDGED = 1000
_IN_NO_VOCABULARY = "\U0010fffd"  # The last character for private use.
_RECALLED_TEXTS = 256
_RECALLED_CHARACTERS = 4096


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

    def unread_share(self, text: str) -> float:
        """Return the share of the text that its vector says nothing of, or 0 if that is unknown."""


class NoEmbedder:
    """Stands in for a model where texts are compared by their characters alone."""

    # What a model of that name would have had, so that a task which never embedded keeps its hash.
    identity = "model:none:"
    instant = True

    def load(self) -> None:
        pass

    def embed(self, texts: Sequence[str]) -> Vectors:
        return np.ones((len(texts), 1), dtype=np.float32)

    def unread_share(self, text: str) -> float:
        return 1


class RecallingTokenizer:
    """Wraps a `tokenizers.Tokenizer`, so that a text's vector and its coverage share one run."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._recalling = lru_cache(_RECALLED_TEXTS)(tokenizer.encode)

    def encode(self, text: str) -> Any:
        short = len(text) <= _CHARACTERS_JUDGED  # Of a longer one, each reads another part.
        return self._recalling(text) if short else self._tokenizer.encode(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)


class TokenCoverage:
    """Measures how much of a text a tokenizer has no tokens for. It is thread-safe."""

    def __init__(self, tokenizer: Any) -> None:
        """`tokenizer` is a `tokenizers.Tokenizer`, whose settings no longer change."""
        self._tokenizer = tokenizer
        self._max_tokens = (tokenizer.truncation or {}).get("max_length")
        self._unknown: int | None = None
        # Each kind of tokenizer records its unknown token in another way, so ask it for one.
        # It has none if it drops the character, spells it in bytes, or raises a plain Exception.
        with suppress(Exception):
            [token] = tokenizer.model.tokenize(_IN_NO_VOCABULARY)
            self._unknown = token.id
        self._longest_word = getattr(tokenizer.model, "max_input_chars_per_word", 0)
        self._is_piece = lru_cache(_RECALLED_CHARACTERS)(self._has_pieces_for)

    def unread_share(self, text: str) -> float:
        """Return the share of characters, white space aside, that are dropped or unknown."""
        text = _mend(text.strip()[:_CHARACTERS_JUDGED])
        if self._can_spell(text):
            return 0
        encoding = self._tokenizer.encode(text)
        spans = encoding.offsets
        if len(spans) == self._max_tokens:
            text = text[: max(end for _, end in spans)]
        unread, position = [], 0
        for token, (start, end) in zip(encoding.ids, spans, strict=True):
            # The mark that some put before a word claims its first character, known or not.
            if token == self._unknown:
                position = min(position, start)
            elif end > position:
                unread.append(text[position:start])
                position = end
        unread.append(text[position:])
        return _length("".join(unread)) / max(_length(text), 1)

    def _can_spell(self, text: str) -> bool:
        """Tell, without running it, that WordPiece could spell the text out if it had to."""
        return (
            self._longest_word > 0
            and all(map(self._is_piece, set(text)))
            and max(map(len, text.split()), default=0) <= self._longest_word
        )

    def _has_pieces_for(self, character: str) -> bool:
        if character in " \t\r\n":
            return True
        model, normalizer = self._tokenizer.model, self._tokenizer.normalizer
        plain = normalizer.normalize_str(character) if normalizer else character
        pieces = plain, model.continuing_subword_prefix + plain
        return len(plain) == 1 and all(model.token_to_id(piece) is not None for piece in pieces)


class LazyEmbedder(ABC, Generic[Model]):
    """An embedder that loads its model once, on first use."""

    instant = False

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self._model: Model | None = None
        self._lock = Lock()

    def load(self) -> None:
        self._get_model()

    def unread_share(self, text: str) -> float:
        return self._coverage.unread_share(text) if self._coverage else 0

    def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = self._encode(self._get_model(), texts).astype(np.float32, copy=False)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        unit: Vectors = vectors / np.maximum(lengths, 1e-12)
        return unit

    @cached_property
    def _coverage(self) -> TokenCoverage | None:
        tokenizer = self._tokenizer_of(self._get_model())
        return None if tokenizer is None else TokenCoverage(tokenizer)

    def _get_model(self) -> Model:
        with self._lock:
            if self._model is None:
                self._model = self._load_model()
            return self._model

    @abstractmethod
    def _load_model(self) -> Model: ...

    @abstractmethod
    def _encode(self, model: Model, texts: Sequence[str]) -> Vectors: ...

    @abstractmethod
    def _tokenizer_of(self, model: Model) -> Any:
        """Return the model's `tokenizers.Tokenizer`, or None if it has another kind."""


def clip_for_tokenizer(text: str, max_tokens: int) -> str:
    """Shorten a text and mend its broken emoji before a tokenizer sees it.

    Tokenizers read a whole text before they cut it, and raise on half a surrogate pair.
    """
    return _mend(text.strip()[: max_tokens * _CHARACTERS_PER_TOKEN])


def _mend(text: str) -> str:
    return text.encode("utf-8", "replace").decode("utf-8")


def _length(text: str) -> int:
    return len("".join(text.split()))
