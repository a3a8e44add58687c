"""What a pool's nearest rows say of many texts at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fairshot_core.progress import Progress, no_progress
from fairshot_core.stats.bootstrap import Floats
from fairshot_selectors.decision.pool_model import VOTERS, says, shares
from fairshot_selectors.embedders import Embedder, Vectors
from fairshot_selectors.index.lexical import LexicalIndex
from fairshot_selectors.index.search import highest_first
from fairshot_selectors.selector import Selector

_TEXTS_AT_ONCE = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class Soundings:
    """A line for each text."""

    texts: Sequence[str]
    votes: Floats
    """Each label's share, in the pool's order of labels."""
    membership: Floats
    """The share of the neighbours with a group that are in the one asked about."""
    nearest: Floats
    """The cosine with the nearest row."""
    vectors: Vectors | None

    def likeness(self, among: NDArray[np.intp]) -> Vectors:
        """The cosine of each of these texts with each of the others."""
        grams = LexicalIndex([self.texts[at] for at in among]).matrix
        spelling: Vectors = (grams @ grams.T).toarray()
        if self.vectors is None:
            return spelling
        hybrid = (spelling + self.vectors[among] @ self.vectors[among].T) / 2
        return hybrid.astype(np.float32, copy=False)


class Neighbours:
    """Nearness is hybrid, or without an `embedder`, which must be the selector's, lexical."""

    def __init__(
        self, selector: Selector, embedder: Embedder | None, progress: Progress = no_progress
    ) -> None:
        self.pool = selector.pool
        self._selector, self._embedder, self._progress = selector, embedder, progress
        numbers = {label: number for number, label in enumerate(self.pool.labels)}
        self._labels = np.array([numbers[it.label] for it in self.pool.examples])
        self._weights = np.array(selector.groups.weights)

    def left_out(self, rows: Sequence[int], families: Sequence[int]) -> list[str | None]:
        """The label that each of the pool's `rows` gets from those outside its family."""
        texts = [self.pool.examples[row].text for row in rows]
        vectors = self._selector.retriever.dense.vectors(rows) if self._embedder else None
        found: list[str | None] = []
        for row, cosines in zip(rows, self._cosines(texts, vectors, "Voting"), strict=True):
            others = (it for it in highest_first(cosines) if families[it] != families[row])
            voters = list(islice(others, VOTERS))
            found.append(self.pool.labels[self._vote(voters).argmax()] if voters else None)
        return found

    def sound(self, texts: Sequence[str], group: tuple[str, str] | None = None) -> Soundings:
        """`group` is an attribute and one of its values."""
        groups = [it.groups.get(group[0]) if group else None for it in self.pool.examples]
        known = np.flatnonzero([it is not None for it in groups])
        inside = np.array([group is not None and groups[row] == group[1] for row in known])
        vectors = self._embedded(texts)
        votes, membership, nearest = [], [], []
        for cosines in self._cosines(texts, vectors, "Comparing"):
            votes.append(self._vote(list(islice(highest_first(cosines), VOTERS))))
            nearest.append(cosines.max())
            near = list(islice(highest_first(cosines[known]), VOTERS))
            membership.append(np.average(inside[near], weights=says(len(near))) if near else 0.0)
        return Soundings(
            texts=texts,
            votes=np.array(votes),
            membership=np.array(membership),
            nearest=np.array(nearest, dtype=float),
            vectors=vectors,
        )

    def _vote(self, voters: list[int]) -> Floats:
        weights = self._weights[voters] * says(len(voters))
        votes = np.bincount(self._labels[voters], weights, len(self.pool.labels))
        return shares(np.asarray(votes, dtype=float))

    def _embedded(self, texts: Sequence[str]) -> Vectors | None:
        if self._embedder is None:
            return None
        parts = []
        with self._progress("Embedding the texts", len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                parts.append(self._embedder.embed(texts[start : start + _TEXTS_AT_ONCE]))
                advance(len(parts[-1]))
        return np.concatenate(parts)

    def _cosines(
        self, texts: Sequence[str], vectors: Vectors | None, doing: str
    ) -> Iterator[Vectors]:
        """Of each text with every row of the pool."""
        retriever = self._selector.retriever
        grams = retriever.lexical.matrix.T
        dense = None if vectors is None else retriever.dense.vectors(range(len(self._labels))).T
        with self._progress(doing, len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                part = slice(start, start + _TEXTS_AT_ONCE)
                columns, weights = zip(*map(retriever.lexical.vector, texts[part]), strict=True)
                starts = np.cumsum([0, *map(len, columns)], dtype=grams.indptr.dtype)
                lines = csr_array(
                    (np.concatenate(weights), np.concatenate(columns, dtype=starts.dtype), starts),
                    shape=(len(columns), grams.shape[0]),
                )
                cosines = (lines @ grams).toarray()
                if vectors is not None and dense is not None:
                    cosines = (cosines + vectors[part] @ dense) / 2
                yield from cosines
                advance(len(columns))
