"""Candidates that are made from the texts: clusters, single words, and two kinds of wording.

Clusters follow topics, and seldom a dialect. A *pattern* is what a model of the finding half's
errors expects to go wrong. *Lookalikes* are a label's texts that are worded like the other labels',
which is how a dialect comes to be flagged: its harmless posts share words with offensive ones.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from fairshot_evaluator.slices.evidence import (
    LEAST_ROWS,
    Evidence,
    Floats,
    Mask,
    Proposal,
    Question,
    from_masks,
    one_hot,
)
from fairshot_evaluator.slices.records import Kind, Trait
from fairshot_evaluator.slices.words import Words
from fairshot_selectors.embedders import Vectors
from fairshot_selectors.index.search import centroids

_Features: TypeAlias = Vectors | csr_array

_CLUSTERS = (2, 4, 8, 16, 32, 64)
_POINTS_A_CLUSTER, _MOST_POINTS = 100, 4000
_DIMENSIONS, _POWER_STEPS = 48, 3
_SHARES = (0.02, 0.05, 0.1, 0.2)
"""How much of a question's rows a pattern, or its lookalikes, may take."""
_LEAST_TO_NAME = 15
"""Fewer rows in a half have no typical words, and such a slice has nothing else to go by."""
_MOST_MODELLED = 12
_FOLDS, _PENALTY, _STEPS = 4, 5, 20
_RARE = 0.002


def from_texts(
    evidence: Evidence, words: Words, embedded: Vectors | None, chance: np.random.Generator
) -> Iterator[Proposal]:
    """Propose candidates. Without an embedding, the clusters are of the texts' words."""
    features: list[_Features] = [] if embedded is None else [embedded - embedded.mean(axis=0)]
    if words.words:
        tf_idf = words.tf_idf()
        features.append(tf_idf)
        if embedded is None:
            embedded = _main_directions(tf_idf, evidence.distinct, chance)
        yield Proposal("word", words.held.tocsc(), lambda at: Trait("word", words.words[at]))
        for at, question in enumerate(evidence.questions[1:_MOST_MODELLED], 1):
            scores = _likeness(tf_idf, question.scope, evidence.distinct)
            yield _highest("lookalike", scores, at, evidence)
    if embedded is not None:
        yield from _clusters(embedded, evidence.distinct, chance)
    for own in features:
        for at, question in enumerate(evidence.questions[:_MOST_MODELLED]):
            yield _highest("pattern", _expected_errors(own, question, evidence), at, evidence)


def _clusters(vectors: Vectors, distinct: Mask, chance: np.random.Generator) -> Iterator[Proposal]:
    points = vectors[chance.permutation(np.flatnonzero(distinct))[:_MOST_POINTS]]
    for k in _CLUSTERS:
        if len(points) >= 3 * LEAST_ROWS * k:
            centres = centroids(points[: _POINTS_A_CLUSTER * k], k, int(chance.integers(2**31)))
            nearest = (vectors @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
            yield Proposal("cluster", one_hot(nearest, k))


def _main_directions(tf_idf: csr_array, distinct: Mask, chance: np.random.Generator) -> Vectors:
    """Project the texts on the directions in which their words vary most, as LSA does."""
    sample = tf_idf[chance.permutation(np.flatnonzero(distinct))[:_MOST_POINTS]]
    sketch = chance.standard_normal((sample.shape[0], _DIMENSIONS), dtype=np.float32)
    for _ in range(_POWER_STEPS):
        sketch = np.linalg.qr(sample @ (sample.T @ sketch))[0]
    projected = tf_idf @ np.linalg.qr(sample.T @ sketch)[0]
    return np.asarray(projected / np.linalg.norm(projected, axis=1)[:, None].clip(1e-6), "f4")


def _likeness(tf_idf: csr_array, scope: Mask, distinct: Mask) -> Floats:
    """Score how much each text is worded like those outside the `scope`. No error is read."""
    size, others = (max(int((rows & distinct).sum()), 1) for rows in (scope, ~scope))
    own, theirs = (scope & distinct) @ tf_idf / size, (~scope & distinct) @ tf_idf / others
    weights = 1 / np.sqrt(own + theirs + _RARE)
    # The second term takes a text's own words out of its label's mean.
    scores: Floats = tf_idf @ ((theirs - own) * weights) + tf_idf.power(2) @ weights / size
    return scores


def _expected_errors(features: _Features, question: Question, evidence: Evidence) -> Floats:
    """Score each row by a ridge regression on the finding half that has not seen its family."""
    surprises, folds = evidence.surprises(question), evidence.turns % _FOLDS
    known = question.scope & evidence.finding & evidence.distinct
    scores = np.zeros(len(surprises))
    for fold in range(_FOLDS):
        rows = np.flatnonzero(known & (folds != fold))
        if surprises[rows].any():
            weights = _ridge(features[rows], surprises[rows].astype(np.float32))
            scores += (features @ weights) * np.where(evidence.finding, folds == fold, 1 / _FOLDS)
    return scores


def _ridge(features: _Features, targets: Vectors) -> Vectors:
    return lsqr(features, targets, damp=_PENALTY**0.5, iter_lim=_STEPS)[0].astype(np.float32)


def _highest(kind: Kind, scores: Floats, question: int, evidence: Evidence) -> Proposal:
    """Propose the rows with the highest scores, as the same few shares of each half."""
    scope = evidence.questions[question].scope
    masks = np.zeros((len(_SHARES), len(scores)), dtype=bool)
    for half in (scope & evidence.finding, scope & ~evidence.finding):
        if (counted := half & evidence.distinct).any():
            edges = np.quantile(scores[counted], 1 - np.array(_SHARES))
            masks |= half & (scores > edges[:, None])
    masks[(masks & evidence.finding & evidence.distinct).sum(axis=1) < _LEAST_TO_NAME] = False
    return Proposal(kind, from_masks(list(masks)), question=question)
