"""Probes: linear classifiers on a text's n-grams or embedding, trained on the pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from fairshot_core.logistic import Floats32, fit_roughly
from fairshot_core.progress import Progress
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index.lexical import TfIdf
from fairshot_selectors.questions import Numbers
from fairshot_selectors.reweighing import (
    cell_of,
    group_lifts,
    group_shares,
    label_shares,
    label_weights,
    strata,
)
from fairshot_selectors.selector import ShotSelector

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_EMBEDDING_SCALE = 0.5
_FOLDS = 4
_MOST_ROWS = 20_000
_MOST_WEIGHTS = 1_000_000
# A backend's mistakes are regular, and at full weight they outvote people's few rows.
_WEIGHT_OF_MODEL_LABELLED = 1 / 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """What a probe reads, and how it is trained."""

    grams: bool
    embedding: bool
    l2: float
    steps: int
    by_offsets: float = 0.5
    """How much of the reweighing of groups is done by offsets, and not by the rows' weights.

    Weights lose their force once a model can fit every row. An offset tells it during training how
    common each label is in the row's group, so it has no reason to learn that from the text (Menon
    and others, "Long-tail learning via logit adjustment", 2021).
    """


# Apart, each gets the weight that it earns: an embedder may know the pool's languages well, or not.
SEPARATE = (
    Recipe(grams=True, embedding=False, l2=0.2, steps=20),
    Recipe(grams=False, embedding=True, l2=0.02, steps=30),
)
FOR_SETS = (
    Recipe(grams=True, embedding=False, l2=0.1, steps=30),
    Recipe(grams=False, embedding=True, l2=0.2, steps=30),
)
JOINT = (Recipe(grams=True, embedding=True, l2=2, steps=30, by_offsets=0),)
"""The one probe that the weights in a rule of format 1 were fitted for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Probe:
    """A trained linear classifier. Each array's last axis has a place for each of the labels."""

    columns: NDArray[np.int64]
    """The columns of the lexical index that it reads, in rising order."""
    gram_weights: Floats32
    embedding_weights: Floats32
    intercepts: Floats32
    unseen_logits: Floats32
    """Each pool row's logits, from a fit that had neither its text nor a near copy."""


class ProbeReader:
    """Has some probes of one pool read texts that are not in it. It is thread-safe."""

    def __init__(self, probes: Sequence[Probe], tf_idf: TfIdf) -> None:
        self._probes = probes
        self._tf_idf = tf_idf
        # For each of the index's columns, its place in a probe's `gram_weights`, or -1.
        self._places = [
            np.full(len(tf_idf.ngrams) if len(probe.columns) else 0, -1, dtype=np.int32)
            for probe in probes
        ]
        for probe, places in zip(probes, self._places, strict=True):
            places[probe.columns] = np.arange(len(probe.columns))

    def logits(self, text: str, vector: Vectors) -> list[Floats32]:
        """Return each probe's logits, for one text: a product of many may round otherwise."""
        found, (columns, weights) = [], self._tf_idf.vector(text)
        for probe, place_of in zip(self._probes, self._places, strict=True):
            logits = probe.intercepts
            if len(probe.embedding_weights):
                logits = logits + (_EMBEDDING_SCALE * vector) @ probe.embedding_weights
            if len(place_of):
                places = place_of.take(columns)
                read = places >= 0
                logits = logits + weights[read] @ probe.gram_weights.take(places[read], axis=0)
            found.append(logits)
        return found


class _Targets:
    """The label of each row, and how much commoner each label is in the row's group."""

    def __init__(self, selector: ShotSelector, *, reweigh: bool) -> None:
        self.classes, labels = pool_classes(selector), len(selector.pool.labels)
        self.row_weights = np.array(label_weights(selector.pool.examples))
        self.lifts = np.zeros((len(self.classes), labels), dtype=np.float32)
        if reweigh:
            self.lifts = group_lifts(self.classes, labels, selector.groups.intersections)

    def weights(self, rows: NDArray[np.intp], own: Numbers, undone: float) -> Numbers:
        """Return some rows' `own` weights, with this part of their lifts `undone`."""
        return np.asarray(own / np.exp(undone * self.lifts[rows, self.classes[rows]]))


class _YesNoTargets:
    """The same with several labels for a text. For each, yes counts as much as no."""

    row_weights = 1

    def __init__(self, selector: ShotSelector, *, reweigh: bool) -> None:
        self.classes = answers = selector.groups.answers
        overall = label_shares(answers)
        shares = group_shares(answers, selector.groups.intersections) if reweigh else overall
        self.lifts = (np.zeros(answers.shape) + logit(shares) - logit(overall)).astype(np.float32)
        self._even = np.where(answers, 1 / overall, 1 / (1 - overall))
        self._own_lifts = np.where(answers, shares / overall, (1 - shares) / (1 - overall))

    def weights(self, rows: NDArray[np.intp], own: Numbers, undone: float) -> Numbers:
        return np.asarray(own[:, None] * self._even[rows] / self._own_lifts[rows] ** undone)


class ProbeTrainer:
    """A pool as arrays to train on. Every label counts alike, however many rows it has.

    With `reweigh`, it does so in every group, so the pool's link between the two is not copied.
    """

    def __init__(self, selector: ShotSelector, *, reweigh: bool) -> None:
        by_people, selector = len(selector.pool.examples), selector.training
        pool, lexical = selector.pool, selector.retriever.lexical.matrix
        holders = np.diff(lexical.indptr)
        commonest = np.argsort(-holders, kind="stable")[: _MOST_WEIGHTS // len(pool.labels)]
        self._columns = np.sort(commonest[holders[commonest] > 1]).astype(np.int64)
        self._grams = lexical[:, self._columns].tocsr()
        dense, rows = selector.retriever.dense, len(pool.examples)
        vectors = dense.vectors(range(rows)) if dense.has_embedder else np.ones((rows, 1), "f4")
        embeddings = _EMBEDDING_SCALE * vectors
        # What all embeddings have in common would only slow the descent.
        self._centre = embeddings.mean(axis=0)
        self._embeddings = embeddings - self._centre

        self._labels, self._weights = len(pool.labels), _sampling_weights(selector)
        self._targets = (_YesNoTargets if pool.multi_label else _Targets)(selector, reweigh=reweigh)
        self._weights *= self._targets.row_weights
        self._weights[by_people:] *= _WEIGHT_OF_MODEL_LABELLED
        self._folds = _folds(selector)

    def train(self, recipes: Sequence[Recipe], progress: Progress) -> list[Probe]:
        """Train a probe by each recipe: once without each fold, and then on every row."""
        with progress("Training the pool model", len(recipes) * (_FOLDS + 1)) as advance:
            probes = []
            for recipe in recipes:
                features = self._features(recipe)
                blank = np.zeros((features.shape[1] + 1, self._labels), dtype=np.float32)
                mean, unseen = blank.copy(), np.zeros_like(self._targets.lifts)
                for fold in range(_FOLDS):
                    held = np.flatnonzero(self._folds == fold)
                    table = self._fit(recipe, features, self._folds != fold, blank, recipe.steps)
                    unseen[held] = features[held] @ table[:-1] + table[-1]
                    mean += table / _FOLDS
                    advance(1)
                table = self._fit(recipe, features, self._folds >= 0, mean, recipe.steps // 2)
                probes.append(self._probe(recipe, table, unseen))
                advance(1)
        return probes

    def _features(self, recipe: Recipe) -> Floats32 | csr_array:
        from scipy.sparse import csr_array, hstack

        if recipe.grams and recipe.embedding:
            return csr_array(hstack([self._grams, csr_array(self._embeddings)]))
        features: Floats32 | csr_array = self._grams if recipe.grams else self._embeddings
        return features

    def _fit(
        self,
        recipe: Recipe,
        features: Floats32 | csr_array,
        allowed: NDArray[np.bool_],
        start: Floats32,
        steps: int,
    ) -> Floats32:
        rows = np.flatnonzero(allowed & (self._weights > 0))
        if not len(rows):
            return start
        weights = self._targets.weights(rows, self._weights[rows], 1 - recipe.by_offsets)
        return fit_roughly(
            features[rows],
            self._targets.classes[rows],
            start,
            l2=recipe.l2,
            weights=(weights / weights.mean(axis=0)).astype(np.float32),
            offsets=recipe.by_offsets * self._targets.lifts[rows],
            steps=steps,
        )

    def _probe(self, recipe: Recipe, table: Floats32, unseen: Floats32) -> Probe:
        columns = self._columns if recipe.grams else self._columns[:0]
        by_gram, by_embedding = table[: len(columns)], table[len(columns) : -1]
        return Probe(
            columns=columns,
            gram_weights=by_gram,
            embedding_weights=by_embedding,
            intercepts=table[-1] - self._centre[: len(by_embedding)] @ by_embedding,
            unseen_logits=unseen,
        )


def pool_classes(selector: ShotSelector) -> NDArray[np.intp]:
    """Return the place of each row's label among the pool's."""
    places = {label: place for place, label in enumerate(selector.pool.labels)}
    return np.array([places[example.label] for example in selector.pool.examples])


def _folds(selector: ShotSelector) -> NDArray[np.intp]:
    """Deal the families of near copies out in turns, so that each fold has its share of a label."""
    _, firsts, families = np.unique(
        selector.families.numbers, return_index=True, return_inverse=True
    )
    examples, keys = selector.pool.examples, selector.text_keys
    order = sorted(firsts.tolist(), key=lambda row: (examples[row].label, keys[row]))
    turns = np.empty(len(firsts), dtype=np.intp)
    turns[families[order]] = np.arange(len(order)) % _FOLDS
    return turns[families]


def _sampling_weights(selector: ShotSelector) -> Numbers:
    """Of a large pool only a sample counts, with its thin cells whole. The other rows get 0."""
    if len(selector.pool.examples) <= _MOST_ROWS:
        return np.ones(len(selector.pool.examples))
    cells = list(map(cell_of, selector.pool.examples))
    cells = list(map(strata(Counter(cells), selector.pool.label_space), cells))
    sizes = Counter(cells)
    chances = np.minimum(1, _MOST_ROWS / len(sizes) / np.array([sizes[cell] for cell in cells]))
    sampled: Numbers = (np.random.RandomState(0).random_sample(len(cells)) < chances) / chances
    return sampled
