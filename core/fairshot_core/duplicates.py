"""Families of texts that are the same or nearly so, found in near-linear time.

Similarity is the Jaccard index of two texts' runs of four characters, estimated by MinHash. Only
pairs that agree on a whole band of hashes are compared (Leskovec, Rajaraman and Ullman, "Mining
of Massive Datasets", chapter 3).
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fairshot_core.names import text_key

Positions: TypeAlias = NDArray[np.int64]
Hashes: TypeAlias = NDArray[np.uint32]

_SHINGLE = 4
_BANDS, _BAND_HASHES = 24, 4
_NEAR, _VERY_NEAR = 0.7, 0.9
_SMALL_FAMILY = 10
_MAX_FAMILY_SHARE = 0.05
_BATCH_CHARACTERS = 50_000  # Small enough to stay in the processor's cache.
_BATCH_PAIRS = 20_000
_MIX = np.uint64(0x9E3779B97F4A7C15)
_PUNCTUATION = re.compile(r"[\W_]+")


class DuplicateFamilies(NamedTuple):
    """Which texts are copies or near copies of each other."""

    numbers: list[int]
    """One for each text, which its copies and near copies share."""
    templated: int
    """How many texts are so alike, as if from a template, that only the closest share one."""


def duplicate_families(texts: Sequence[str], *, among: int = 0) -> DuplicateFamilies:
    """Group texts into families of copies and near copies. The result is repeatable.

    If they were picked from `among` more, a family may be as large as it could be there.
    """
    distinct: dict[str, int] = {}
    copies = [distinct.setdefault(_normalize(text), len(distinct)) for text in texts]
    if not distinct:
        return DuplicateFamilies([], 0)
    signatures = np.concatenate([_minhash_signatures(batch) for batch in _batches(list(distinct))])
    pairs, similarity = _near_pairs(signatures)

    # Similarity is not transitive: texts made from one template chain into a family so large
    # that no even split exists. There, only small knots of very near copies are kept.
    families, sizes = _components(pairs, len(distinct))
    chained = sizes > max(_SMALL_FAMILY, _MAX_FAMILY_SHARE * max(len(distinct), among))
    if chained.any():
        pairs = pairs[~chained[pairs[:, 0]] | (similarity >= _VERY_NEAR)]
        _, sizes = _components(pairs, len(distinct))
        still_chained = chained & (sizes > _SMALL_FAMILY)
        families, _ = _components(pairs[~still_chained[pairs[:, 0]]], len(distinct))
    return DuplicateFamilies([int(family) for family in families[copies]], int(chained.sum()))


def _normalize(text: str) -> str:
    key = text_key(text)
    spaced = _PUNCTUATION.sub(" " if key.isascii() else _keep_combining_marks, key)
    return " ".join(spaced.split()) or key


def _keep_combining_marks(found: re.Match[str]) -> str:
    """Keep the vowels of Hindi and Thai, but not U+FE0F, which colours an emoji."""
    return "".join(
        character
        if unicodedata.category(character).startswith("M") and character != "\ufe0f"
        else " "
        for character in found[0]
    )


def _batches(texts: list[str]) -> Iterator[list[str]]:
    start = characters = 0
    for end, text in enumerate(texts, 1):
        characters += len(text)
        if characters >= _BATCH_CHARACTERS or end == len(texts):
            yield texts[start:end]
            start, characters = end, 0


def _minhash_signatures(texts: list[str]) -> Hashes:
    """For each text, find the least value of each hash function over its shingles."""
    padded = [f" {text} ".ljust(_SHINGLE) for text in texts]
    codes = np.frombuffer("".join(padded).encode("utf-32-le"), dtype="<u4").astype(np.uint64)
    mixed = np.zeros(len(codes) - _SHINGLE + 1, dtype=np.uint64)
    for offset in range(_SHINGLE):
        mixed = (mixed + codes[offset : offset + len(mixed)]) * _MIX
        mixed ^= mixed >> np.uint64(29)

    lengths = np.array([len(text) for text in padded])
    across_texts = (np.cumsum(lengths)[:-1, None] - np.arange(1, _SHINGLE)).ravel()
    shingles = (np.delete(mixed, across_texts) >> np.uint64(32)).astype(np.uint32)
    counts = lengths - _SHINGLE + 1
    starts = np.cumsum(counts) - counts
    # RandomState's stream is frozen, so a seed gives the same split under every numpy.
    factors = np.random.RandomState(0).randint(2**32, size=_BANDS * _BAND_HASHES, dtype=np.uint32)
    return np.column_stack([np.minimum.reduceat(shingles * (odd | 1), starts) for odd in factors])


def _near_pairs(signatures: Hashes) -> tuple[Positions, NDArray[np.float64]]:
    keys = np.zeros((_BANDS, len(signatures)), dtype=np.uint64)
    for offset in range(_BAND_HASHES):
        keys = (keys + signatures[:, offset::_BAND_HASHES].T) * _MIX
    found = []
    for band in range(_BANDS):
        # Comparing only neighbours keeps a crowded bucket linear. A second band orders them.
        order = np.lexsort((keys[band - 1], keys[band]))
        shared = keys[band, order[:-1]] == keys[band, order[1:]]
        found.append(order[:-1][shared] * len(signatures) + order[1:][shared])
    pairs = np.column_stack(np.divmod(np.unique(np.concatenate(found)), len(signatures)))
    similarity = np.concatenate(
        [
            (signatures[batch[:, 0]] == signatures[batch[:, 1]]).mean(axis=1)
            for batch in np.array_split(pairs, 1 + len(pairs) // _BATCH_PAIRS)
        ]
    )
    return pairs[similarity >= _NEAR], similarity[similarity >= _NEAR]


def _components(pairs: Positions, count: int) -> tuple[Positions, Positions]:
    """Return each text's family, and that family's size."""
    links = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    families = connected_components(links, directed=False)[1].astype(np.int64)
    return families, np.bincount(families)[families]
