"""Fitting a decision rule's weights, and judging them on rows that they were not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from fairshot_core.progress import Progress
from fairshot_core.records import Example
from fairshot_evaluator.tuning.sample import Sample
from fairshot_selectors.decision.pool_model import train_probe
from fairshot_selectors.decision.rule import (
    NO_LABEL,
    UNBEATABLE,
    Integers,
    Numbers,
    Weights,
    pool_says,
)
from fairshot_selectors.selector import Selector

Mask = NDArray[np.bool_]

_FOLDS = 5
# Few rows leave the weights near these, which trust each source about half way.
_USUAL_WEIGHT = 0.5
_PULL_ON_WEIGHTS, _PULL_ON_OFFSETS = 2.0, 1.0
_FEWEST_WITH_PROBABILITIES = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleInputs:
    """What was said of each row. The tables have a column for each label."""

    answer: Integers
    """The backend's label, or NO_LABEL."""
    log_probabilities: Numbers
    has_probabilities: Mask
    vote: Numbers
    probe: Numbers

    @property
    def answer_table(self) -> Numbers:
        return np.asarray(self.answer[:, None] == np.arange(self.vote.shape[1]), dtype=np.float64)

    @property
    def backend_scores(self) -> Numbers:
        """Highest for the label that it answered, even if it was sampled against the odds."""
        agrees = self.has_probabilities & (self.log_probabilities.argmax(axis=1) == self.answer)
        return np.where(agrees[:, None], self.log_probabilities, self.answer_table)


@dataclass(frozen=True, slots=True)
class Combiner:
    for_answers: Weights
    for_probabilities: Weights | None
    unjudged: tuple[int, ...]
    """The labels that no row could check the rule on. As answers, they stand."""

    def scores(self, said: RuleInputs) -> Numbers:
        """As `Rule.probabilities` has them, for many rows at once."""
        scores = self.for_answers.scores(said.answer_table, said.vote, said.probe)
        if self.for_probabilities is not None:
            finer = self.for_probabilities.scores(said.log_probabilities, said.vote, said.probe)
            scores = np.where(said.has_probabilities[:, None], finer, scores)
        stands = np.isin(said.answer, self.unjudged)[:, None] & (said.answer_table > 0)
        return scores + stands * UNBEATABLE

    def shifted(self, by: Numbers) -> "Combiner":
        def shift(weights: Weights) -> Weights:
            return weights.model_copy(update={"offsets": tuple((weights.offsets + by).tolist())})

        finer = self.for_probabilities
        return Combiner(shift(self.for_answers), shift(finer) if finer else None, self.unjudged)


def fit_rule(said: RuleInputs, sample: Sample) -> tuple[Combiner, Numbers]:
    """The combiner for all rows, and each row's scores from one that was fitted without it.

    Every cell counts alike, so neither a group nor a label gains by being common. The probe is
    left out unless it lowers the cross-validated loss.
    """
    usable = said.answer != NO_LABEL
    # The rows take turns by cell, so dealing them out cell by cell keeps the folds even.
    folds = np.argsort(np.lexsort((sample.evenly, sample.gold))) % _FOLDS
    tried = []
    for with_probe in (False, True):
        scores = np.zeros_like(said.vote)
        for fold in range(_FOLDS):
            combiner = _fit_on(usable & (folds != fold), said, sample, with_probe)
            scores[folds == fold] = combiner.scores(said)[folds == fold]
        losses = -log_softmax(scores, axis=1)[np.arange(len(scores)), sample.gold]
        tried.append((float((losses * sample.evenly)[usable].sum()), with_probe, scores))
    _, with_probe, scores = min(tried, key=lambda it: it[:2])
    return _fit_on(usable, said, sample, with_probe), scores


def _fit_on(rows: Mask, said: RuleInputs, sample: Sample, with_probe: bool) -> Combiner:
    def weights(backend: Numbers, rows: Mask) -> Weights:
        features = np.stack([backend, said.vote, said.probe * with_probe], axis=2)
        # A label with no row stays out of the fit, which would learn never to give it.
        present, gold = np.unique(sample.gold[rows], return_inverse=True)
        found = _conditional_logit(features[rows][:, present], gold, sample.evenly[rows])
        offsets = np.zeros(len(sample.labels))
        (backends, votes, probes), offsets[present] = found[:3].tolist(), found[3:]
        return Weights(
            backend=backends, vote=votes, probe=probes * with_probe, offsets=offsets.tolist()
        )

    finer = rows & said.has_probabilities
    enough = finer.sum() >= _FEWEST_WITH_PROBABILITIES
    for_probabilities = weights(said.log_probabilities, finer) if enough else None
    return Combiner(weights(said.answer_table, rows), for_probabilities, sample.unjudged)


def _conditional_logit(features: Numbers, gold: Integers, weights: Numbers) -> Numbers:
    """A weight of 0 or more for each source, then an offset for each label.

    The weights are shared by all labels, so a few hundred rows fit a rule for dozens of them.
    """
    rows, labels, sources = features.shape
    usual = np.concatenate([np.full(sources, _USUAL_WEIGHT), np.zeros(labels)])
    pull = np.concatenate([np.full(sources, _PULL_ON_WEIGHTS), np.full(labels, _PULL_ON_OFFSETS)])
    if not rows:
        return usual
    weights, right = weights / weights.mean(), (np.arange(rows), gold)

    def loss_and_gradient(at: Numbers) -> tuple[float, Numbers]:
        log_probabilities = log_softmax(features @ at[:sources] + at[sources:], axis=1)
        errors = np.exp(log_probabilities)
        errors[right] -= 1
        errors *= weights[:, None]
        gradient = np.concatenate([np.tensordot(errors, features, 2), errors.sum(axis=0)])
        loss = -weights @ log_probabilities[right] + pull @ (at - usual) ** 2 / 2
        return loss, gradient + pull * (at - usual)

    bounds = [(0, None)] * sources + [(None, None)] * labels
    found: Numbers = minimize(
        loss_and_gradient, usual, jac=True, method="L-BFGS-B", bounds=bounds
    ).x
    return found


class PoolModel:
    """A row of the pool is left out of its own vote and probe, and so are its near copies."""

    def __init__(self, selector: Selector, progress: Progress) -> None:
        self.selector = selector
        self.families: list[int] = selector.families.numbers.tolist()
        self.probe = train_probe(selector, self.families, progress)
        self._said: dict[str, tuple[Numbers, Numbers]] = {}

    def of(self, examples: Sequence[Example]) -> tuple[Numbers, Numbers]:
        """The votes and the probe's logits: a line for each example, a column for each label."""
        for text in (it.text for it in examples if it.text not in self._said):
            self._said[text] = pool_says(self.selector, self.probe, text, text)
        votes, logits = zip(*(self._said[it.text] for it in examples), strict=True)
        return np.array(votes), np.array(logits)
