"""Hashes that are the same in every process, which Python's `hash()` is not."""

from collections.abc import Iterable
from hashlib import sha256
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.names import text_key

DIGEST_BYTES = 16
DIGEST_TYPE = np.dtype(f"S{DIGEST_BYTES}")

Digests: TypeAlias = NDArray[np.bytes_]
"""An array of digests, which sort and compare as bytes. One taken out loses trailing zeros."""


def digest(content: str | bytes) -> bytes:
    """Return the first bytes of the content's SHA-256."""
    if isinstance(content, str):
        # JSON can carry half a surrogate pair, which strict UTF-8 refuses.
        content = content.encode("utf-8", "surrogatepass")
    return sha256(content).digest()[:DIGEST_BYTES]


def digests(texts: Iterable[str]) -> Digests:
    """Return the digest of each text, as an array."""
    return np.fromiter(map(digest, texts), dtype=DIGEST_TYPE)


def sorting_order(keys: Digests) -> NDArray[np.intp]:
    """Return a stable `argsort`. Bytes compare slowly, so it sorts by the first eight first."""
    rough = np.argsort(keys.view(">u8")[::2].astype(np.uint64), kind="stable")
    return rough[np.argsort(keys[rough], kind="stable")]


def text_digest(text: str) -> bytes:
    """Return a digest that is equal for texts that count as the same shot."""
    return digest(text_key(text))


class TextDigests:
    """The `text_digest` of each row, in a fifth of the memory of a list and a set."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._packed = digests(map(text_key, texts)).tobytes()
        self._keys = np.frombuffer(self._packed, dtype=DIGEST_TYPE)
        self._order = sorting_order(self._keys)
        ordered = self._keys[self._order]
        self.distinct = len(ordered) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))

    def __getitem__(self, row: int) -> bytes:
        return self._packed[row * DIGEST_BYTES : (row + 1) * DIGEST_BYTES]

    def first_row(self, key: bytes | None) -> int | None:
        """Return the first row with this key, or None."""
        if key is None:
            return None
        place = self._keys.searchsorted(key, sorter=self._order)
        found = self._order[place : place + 1].tolist()
        return found[0] if found and self[found[0]] == key else None
