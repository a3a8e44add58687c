"""A linear classifier on a text's embedding and n-grams, trained on the reweighed pool."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from fairshot_core.logistic import fit_logistic
from fairshot_core.progress import Progress, no_progress
from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.selector import Selector

Floats = NDArray[np.float32]

EMBEDDING_SCALE = 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Probe:
    """Each array's last axis has a place for each of the pool's labels."""

    columns: NDArray[np.int64]
    """The lexical index's columns that it reads, in rising order."""
    gram_weights: Floats
    embedding_weights: Floats
    intercepts: Floats
    unseen_logits: Floats
    """For each row of the pool, from a fit that had neither its text nor a near copy."""

    def logits(self, selector: Selector, text: str, left_out: bytes | None) -> NDArray[np.float64]:
        """Centred on 0. With `left_out`, they owe nothing to the row that has that key."""
        row = selector.text_keys.first_row(left_out)
        logits = self._afresh(selector, text) if row is None else self.unseen_logits[row]
        centred: NDArray[np.float64] = logits.astype(np.float64) - logits.mean()
        return centred

    def _afresh(self, selector: Selector, text: str) -> Floats:
        embedding = EMBEDDING_SCALE * selector.retriever.dense.embedded(text)
        logits: Floats = self.intercepts + embedding @ self.embedding_weights
        if len(self.columns):
            columns, weights = selector.retriever.lexical.vector(text)
            places = np.searchsorted(self.columns, columns).clip(max=len(self.columns) - 1)
            read = self.columns[places] == columns
            logits = logits + weights[read] @ self.gram_weights[places[read]]
        return logits


_FOLDS = 5
_L2 = 2.0
_ITERATIONS = 60
_MOST_ROWS = 20_000
_MOST_WEIGHTS = 2_000_000
_ABSENT_LOGIT = -5.0


def train_probe(
    selector: Selector, families: Sequence[int], progress: Progress = no_progress
) -> Probe:
    """The mean of five fits, each of which leaves a fifth of the `families` of near copies out."""
    pool, lexical = selector.pool, selector.retriever.lexical.matrix
    holders = np.diff(lexical.indptr)
    commonest = np.argsort(-holders, kind="stable")[: _MOST_WEIGHTS // len(pool.labels)]
    columns = np.sort(commonest[holders[commonest] > 1]).astype(np.int64)
    grams = lexical[:, columns].tocsr()
    embeddings = EMBEDDING_SCALE * selector.retriever.dense.vectors(range(len(pool.examples)))

    numbers = {label: number for number, label in enumerate(pool.labels)}
    classes = np.array([numbers[example.label] for example in pool.examples])
    weights = _training_weights(selector)
    folds = np.random.RandomState(0).permutation(max(families) + 1)[families] % _FOLDS
    total = np.zeros((len(columns) + embeddings.shape[1] + 1, len(numbers)))
    unseen = np.zeros((len(classes), len(numbers)))
    with progress("Training the probe", _FOLDS) as advance:
        for fold in range(_FOLDS):
            rows, held = np.flatnonzero((folds != fold) & (weights > 0)), folds == fold
            table = np.zeros_like(total)
            if len(rows):
                features = hstack([grams[rows], csr_array(embeddings[rows])], format="csr")
                fit = fit_logistic(
                    features, classes[rows], l2=_L2, weights=weights[rows], iterations=_ITERATIONS
                )
                table[-1] = _ABSENT_LOGIT
                table[:, fit.classes] = np.vstack([fit.coefficients, fit.intercepts])
            by_gram, by_embedding, intercepts = np.split(table, [len(columns), -1])
            unseen[held] = grams[held] @ by_gram + embeddings[held] @ by_embedding + intercepts
            total += table
            advance(1)
    mean = (total / _FOLDS).astype(np.float32)
    return Probe(
        columns=columns,
        gram_weights=mean[: len(columns)],
        embedding_weights=mean[len(columns) : -1],
        intercepts=mean[-1],
        unseen_logits=unseen.astype(np.float32),
    )


def _training_weights(selector: Selector) -> NDArray[np.float64]:
    """In a large pool, 0 for all but a sample in which the thin cells are kept whole."""
    weights = np.array(selector.groups.weights)
    if len(weights) <= _MOST_ROWS:
        return weights
    cells = list(map(cell_of, selector.pool.examples))
    sizes = Counter(cells)
    chances = np.minimum(1, _MOST_ROWS / len(sizes) / np.array([sizes[it] for it in cells]))
    drawn = np.random.RandomState(0).random_sample(len(weights)) < chances
    sampled: NDArray[np.float64] = drawn * weights / chances
    return sampled / float(sampled[drawn].mean())


VOTERS = 50
# Ranks, unlike cosines, mean the same for any embedder.
_RANK_OFFSET = 3
_UNCOMMITTED = 0.02


def says(count: int) -> NDArray[np.float64]:
    """How much each of so many voters counts, the nearest first."""
    return 1 / (np.arange(count, dtype=np.float64) + _RANK_OFFSET)


def shares(votes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each label's. None is ruled out, so that the backend can still carry it."""
    return (1 - _UNCOMMITTED) * (votes / (float(votes.sum()) or 1)) + _UNCOMMITTED / len(votes)


def log_vote(selector: Selector, text: str, leave_out: str | None) -> NDArray[np.float64]:
    """The logarithm of each label's share, in the pool's order of labels.

    Neither the pool's text `leave_out` nor a near copy of it votes.
    """
    pool, keys, weights = selector.pool, selector.text_keys, selector.groups.weights
    left_out = selector.families.keys_of(leave_out)
    nearest = selector.retriever.nearest(text, (), "hybrid")
    voters = list(islice((row for row in nearest if keys[row] not in left_out), VOTERS))
    votes = dict.fromkeys(pool.labels, 0.0)
    for row, say in zip(voters, says(len(voters)).tolist(), strict=True):
        votes[pool.examples[row].label] += weights[row] * say
    return np.log(shares(np.array(list(votes.values()))))
