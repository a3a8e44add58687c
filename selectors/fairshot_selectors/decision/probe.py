"""The probe: a linear classifier on a text's embedding and n-grams, trained on the pool."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from fairshot_core.logistic import fit_logistic
from fairshot_core.progress import Progress, no_progress
from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.selector import ShotSelector

Numbers = NDArray[np.float64]
_Floats32 = NDArray[np.float32]

_EMBEDDING_SCALE = 0.5
_FOLDS = 5
_L2 = 2.0
_ITERATIONS = 60
_MOST_ROWS = 20_000
_MOST_WEIGHTS = 2_000_000
_ABSENT_LOGIT = -5.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Probe:
    """A trained linear classifier. Each array's last axis has a place for each of the labels."""

    columns: NDArray[np.int64]
    """The columns of the lexical index that it reads, in rising order."""
    gram_weights: _Floats32
    embedding_weights: _Floats32
    intercepts: _Floats32
    unseen_logits: _Floats32
    """Each pool row's logits, from a fit that had neither its text nor a near copy."""

    def logits(self, selector: ShotSelector, text: str, left_out: bytes | None) -> Numbers:
        """Return the text's logits, centred on 0, without help from the row keyed `left_out`."""
        row = selector.text_keys.first_row(left_out)
        logits = (
            self._logits_of_new_text(selector, text) if row is None else self.unseen_logits[row]
        )
        centred: Numbers = logits.astype(np.float64) - logits.mean()
        return centred

    def _logits_of_new_text(self, selector: ShotSelector, text: str) -> _Floats32:
        embedding = _EMBEDDING_SCALE * selector.retriever.dense.embed(text)
        logits: _Floats32 = self.intercepts + embedding @ self.embedding_weights
        if len(self.columns):
            columns, weights = selector.retriever.lexical.vector(text)
            places = np.searchsorted(self.columns, columns).clip(max=len(self.columns) - 1)
            read = self.columns[places] == columns
            logits = logits + weights[read] @ self.gram_weights[places[read]]
        return logits


def train_probe(
    selector: ShotSelector, *, reweigh: bool, progress: Progress = no_progress
) -> Probe:
    """Average five fits, each of which leaves out a fifth of the `families` of near copies.

    So the probe can also be judged on the pool's own rows.
    """
    pool, lexical = selector.pool, selector.retriever.lexical.matrix
    holders = np.diff(lexical.indptr)
    commonest = np.argsort(-holders, kind="stable")[: _MOST_WEIGHTS // len(pool.labels)]
    columns = np.sort(commonest[holders[commonest] > 1]).astype(np.int64)
    grams = lexical[:, columns].tocsr()
    embeddings = _EMBEDDING_SCALE * selector.retriever.dense.vectors(range(len(pool.examples)))

    numbers = {label: number for number, label in enumerate(pool.labels)}
    classes = np.array([numbers[example.label] for example in pool.examples])
    weights, families = _training_weights(selector, reweigh), selector.families.numbers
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


def _training_weights(selector: ShotSelector, reweigh: bool) -> Numbers:
    """Weigh the pool's rows. Of a large pool only a sample counts, with its thin cells whole."""
    weights = np.array(selector.groups.weights) ** reweigh
    if len(weights) <= _MOST_ROWS:
        return weights
    cells = list(map(cell_of, selector.pool.examples))
    sizes = Counter(cells)
    chances = np.minimum(1, _MOST_ROWS / len(sizes) / np.array([sizes[cell] for cell in cells]))
    drawn = np.random.RandomState(0).random_sample(len(weights)) < chances
    sampled: Numbers = drawn * weights / chances
    return sampled / float(sampled[drawn].mean())
