"""Near copies in a pool: those that would repeat a shot, and those that a replay leaves out."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import ceil
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairshot_core.names import text_key
from fairshot_core.records import Example
from fairshot_selectors.digests import TextDigests, text_digest

_SHINGLE = 4
_MIN_JACCARD = 0.8
_CHARACTERS_COMPARED = 2000
# In a pool made from one template every row is a near copy, and the search must end somewhere.
_MAX_DROPPED = 100

# Of two near copies' shingles, counted together, the share that only one of them has.
_MAX_UNSHARED = (1 - _MIN_JACCARD) / (1 + _MIN_JACCARD)
_SIGNATURE_BITS = 2039  # A prime.
_CACHED_SIGNATURES = 16_384
_CACHED_SHINGLE_SETS = 32


class _BitSignature(NamedTuple):
    """A bitmap of a row's shingles, which is enough to tell it from nearly all other rows."""

    row: int
    label: str
    bits: int
    """One bit is set for each shingle."""
    allowance: int
    """How many of the bits could differ in a near copy."""


class NearCopyDetector:
    """Tells near copies: rows with one label that share most of their character shingles.

    Rows with different labels are a contrast, which is worth showing. The detector is thread-safe.
    """

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        self.signature = lru_cache(_CACHED_SIGNATURES)(self._make_signature)
        self._shingles = lru_cache(_CACHED_SHINGLE_SETS)(self._find_shingles)

    def copies_any(self, row: int, others: Iterable[_BitSignature]) -> bool:
        """Tell whether `row` is a near copy of any of the `others`."""
        _, label, bits, allowance = self.signature(row)
        for other, other_label, other_bits, other_allowance in others:
            # Each bit that differs stands for a shingle that only one has. This settles most pairs.
            if other_label == label and (
                (bits ^ other_bits).bit_count() <= allowance + other_allowance
            ):
                first, second = self._shingles(row), self._shingles(other)
                shared = len(first & second)
                if shared >= _MIN_JACCARD * (len(first) + len(second) - shared):
                    return True
        return False

    def _make_signature(self, row: int) -> _BitSignature:
        low_bytes = self._compared_text(row).encode("utf-32-le", "surrogatepass")[::4]
        # Each shingle's four bytes as one number. The numbers overlap, as the shingles do.
        shingles = np.ndarray(len(low_bytes) - _SHINGLE + 1, np.uint32, low_bytes, 0, (1,)).astype(
            np.int64
        )
        bits = np.zeros(_SIGNATURE_BITS, dtype=bool)
        bits[shingles % _SIGNATURE_BITS] = True
        packed = int.from_bytes(np.packbits(bits).tobytes())
        return _BitSignature(
            row, self._examples[row].label, packed, ceil(len(shingles) * _MAX_UNSHARED)
        )

    def _find_shingles(self, row: int) -> set[str]:
        text = self._compared_text(row)
        return {text[at : at + _SHINGLE] for at in range(len(text) - _SHINGLE + 1)}

    def _compared_text(self, row: int) -> str:
        return f" {text_key(self._examples[row].text[:_CHARACTERS_COMPARED])} ".ljust(_SHINGLE)


class NearCopyFilter:
    """Keeps near copies out of one request's shots, and remembers those that it dropped."""

    def __init__(self, detector: NearCopyDetector) -> None:
        self._detector = detector
        self._taken: list[_BitSignature] = []
        self.dropped: dict[int, None] = {}
        """The dropped rows, in the order in which they came up."""

    def take(self, row: int) -> None:
        """Record that `row` has become a shot."""
        self._taken.append(self._detector.signature(row))

    def repeats(self, row: int) -> bool:
        """Tell whether `row` is a near copy of a shot, and if so record it as dropped."""
        if len(self.dropped) < _MAX_DROPPED and self._detector.copies_any(row, self._taken):
            self.dropped[row] = None
        return row in self.dropped


class PoolFamilies:
    """The pool's families of near copies, as `split` finds them.

    Only replays need them, so they are found when one first asks. The class is thread-safe.
    """

    def __init__(self, examples: Sequence[Example], keys: TextDigests) -> None:
        self._examples = examples
        self._keys = keys
        self._numbers: NDArray[np.int64] | None = None
        self._lock = Lock()

    @property
    def found(self) -> bool:
        """Whether `numbers` is at hand, and so costs no time."""
        return self._numbers is not None

    @property
    def numbers(self) -> NDArray[np.int64]:
        """A number for each row, which its near copies share."""
        with self._lock:
            if self._numbers is None:
                from fairshot_core.duplicates import duplicate_families

                texts = [example.text for example in self._examples]
                self._numbers = np.array(duplicate_families(texts).numbers)
            return self._numbers

    def keys_of(self, text: str | None) -> frozenset[bytes]:
        """Return the `text_digest` of `text` and its near copies, if the pool holds it."""
        if text is None or (row := self._keys.first_row(text_digest(text))) is None:
            return frozenset()
        members = np.flatnonzero(self.numbers == self.numbers[row])
        return frozenset(map(self._keys.__getitem__, members.tolist()))
