"""A linear probe: logistic regression on the task's embeddings."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from fairshot_core.logistic import LogisticModel, fit_logistic
from fairshot_core.progress import Progress, no_progress
from fairshot_core.records import Dataset
from fairshot_evaluator.baselines.choosing import score_dev
from fairshot_evaluator.baselines.fitted import Fitted
from fairshot_evaluator.baselines.rows import Split, label_numbers, texts_of
from fairshot_selectors.embedders import Embedder, Vectors
from fairshot_selectors.index import PoolIndex
from fairshot_selectors.index.build import check_vectors

# Strongest first, so that a tie goes to the simpler model.
_L2 = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
_CLASS_WEIGHTS = ("none", "balanced")
_TEXTS_PER_STEP = 64


class Embeddings:
    """The pool's vectors come from its index. Other texts are embedded, and not saved."""

    def __init__(
        self, pool: Dataset, *, embedder: Embedder, folder: Path, progress: Progress = no_progress
    ) -> None:
        self.embedder = embedder
        self._folder = folder
        self._progress = progress
        self._index = PoolIndex(pool, embedder=embedder, folder=folder, progress=progress)
        self._rows = {example.text: row for row, example in enumerate(pool.examples)}

    def of(self, texts: Sequence[str]) -> Vectors:
        vectors = self._index.vectors([self._rows.get(text, 0) for text in texts])
        if new := [at for at, text in enumerate(texts) if text not in self._rows]:
            self.embedder.load()
            with self._progress("Embedding", len(new)) as advance:
                for start in range(0, len(new), _TEXTS_PER_STEP):
                    step = new[start : start + _TEXTS_PER_STEP]
                    embedded = self.embedder.embed([texts[at] for at in step])
                    check_vectors(embedded, vectors.shape[1], self.embedder, self._folder)
                    vectors[step] = embedded
                    advance(len(step))
        return vectors


def fit_probe(
    split: Split, embeddings: Embeddings, *, min_support: int, progress: Progress = no_progress
) -> Fitted:
    """The penalty and the class weights are those with the best macro-F1 on the dev rows."""
    train, dev = (embeddings.of(texts_of(part.examples)) for part in (split.train, split.dev))
    gold = np.array(label_numbers(split.train))
    balanced = len(gold) / (len(split.train.labels) * np.bincount(gold)[gold])

    def labels(model: LogisticModel, vectors: Vectors) -> list[str]:
        return [split.train.labels[number] for number in model.predict(vectors)]

    tried = []
    with progress("Fitting the probe", len(_L2) * len(_CLASS_WEIGHTS)) as advance:
        for l2, class_weight in product(_L2, _CLASS_WEIGHTS):
            weights = balanced if class_weight == "balanced" else None
            model = fit_logistic(train, gold, l2=l2, weights=weights)
            score = score_dev(split.dev, labels(model, dev), min_support=min_support)
            tried.append((score, model, {"l2": l2, "class_weight": class_weight}))
            advance(1)
    score, best, chosen = max(tried, key=lambda each: each[0].macro_f1)
    return Fitted(
        predict=lambda texts: labels(best, embeddings.of(texts)),
        settings={"embedder": embeddings.embedder.identity, **chosen, **score.as_settings()},
    )
