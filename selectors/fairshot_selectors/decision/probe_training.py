"""Training the probe, so that it can also be judged on the pool's own rows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from fairshot_core.logistic import fit_logistic
from fairshot_core.progress import Progress, no_progress
from fairshot_selectors.decision.probe import EMBEDDING_SCALE, Probe
from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.selector import Selector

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
