"""Fits a rule's weights, and judges them on rows that they were not fitted on."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from fairshot_selectors.decision.pool_model import Numbers
from fairshot_selectors.decision.rule import LabelNumbers, Mask, Rule, RuleInputs, Weights

_FOLDS = 5
# Few rows leave the weights near these, which trust each source about half way.
_PRIOR_WEIGHT = 0.5
_L2_ON_WEIGHTS, _L2_ON_OFFSETS = 2.0, 1.0
_FEWEST_WITH_PROBABILITIES = 10


def fit_rule(
    inputs: RuleInputs,
    gold: LabelNumbers,
    *,
    labels: Sequence[str],
    row_weights: Numbers,
    unjudged: tuple[int, ...] = (),
) -> tuple[Rule, Numbers]:
    """Fit a rule on the rows that the backend answered.

    The probe is left out unless it lowers the cross-validated loss.

    Args:
        inputs: What the backend and the pool model said of each row.
        gold: The place in `labels` of each row's gold label.
        labels: The pool's labels, in its order.
        row_weights: How much each row counts. Weights that make every cell of a label and a group
            count alike keep both from gaining by being common.
        unjudged: The places of the labels that the rows cannot check the rule on.

    Returns:
        The rule, which `Rule.for_setup` completes, and each row's scores from a rule that was
        fitted without it.
    """

    def fit_weights(backend: Numbers, rows: Mask, with_probe: bool) -> Weights:
        features = np.stack([backend, inputs.vote, inputs.probe * with_probe], axis=2)
        # A label with no row stays out of the fit, which would learn never to give it.
        present, classes = np.unique(gold[rows], return_inverse=True)
        fitted = _conditional_logit(features[rows][:, present], classes, row_weights[rows])
        offsets = np.zeros(len(labels))
        (of_backend, of_vote, of_probe), offsets[present] = fitted[:3].tolist(), fitted[3:]
        return Weights(
            backend=of_backend, vote=of_vote, probe=of_probe * with_probe, offsets=offsets.tolist()
        )

    def fit_on(rows: Mask, with_probe: bool) -> Rule:
        scored, for_probabilities = rows & inputs.has_probabilities, None
        if scored.sum() >= _FEWEST_WITH_PROBABILITIES:
            for_probabilities = fit_weights(inputs.log_probabilities, scored, with_probe)
        return Rule(
            labels=tuple(labels),
            for_answers=fit_weights(inputs.one_hot_answers, rows, with_probe),
            for_probabilities=for_probabilities,
            unjudged=unjudged,
        )

    answered = inputs.answered
    # The rows of a cell have the same label and weight, so this deals each cell out evenly.
    folds = np.argsort(np.lexsort((row_weights, gold))) % _FOLDS
    trials = []
    for with_probe in (False, True):
        scores = np.zeros_like(inputs.vote)
        for fold in range(_FOLDS):
            rule = fit_on(answered & (folds != fold), with_probe)
            scores[folds == fold] = rule.scores(inputs)[folds == fold]
        losses = -log_softmax(scores, axis=1)[np.arange(len(scores)), gold]
        trials.append((float((losses * row_weights)[answered].sum()), with_probe, scores))
    _, with_probe, scores = min(trials, key=lambda trial: trial[:2])
    return fit_on(answered, with_probe), scores


def _conditional_logit(features: Numbers, gold: LabelNumbers, weights: Numbers) -> Numbers:
    """Return a weight of 0 or more for each source, followed by an offset for each label.

    The weights are shared by all labels, so a few hundred rows fit a rule for dozens of them.
    """
    rows, labels, sources = features.shape
    prior = np.concatenate([np.full(sources, _PRIOR_WEIGHT), np.zeros(labels)])
    l2 = np.concatenate([np.full(sources, _L2_ON_WEIGHTS), np.full(labels, _L2_ON_OFFSETS)])
    if not rows:
        return prior
    weights, right = weights / weights.mean(), (np.arange(rows), gold)

    def loss_and_gradient(point: Numbers) -> tuple[float, Numbers]:
        log_probabilities = log_softmax(features @ point[:sources] + point[sources:], axis=1)
        errors = np.exp(log_probabilities)
        errors[right] -= 1
        errors *= weights[:, None]
        gradient = np.concatenate([np.tensordot(errors, features, 2), errors.sum(axis=0)])
        loss = -weights @ log_probabilities[right] + l2 @ (point - prior) ** 2 / 2
        return loss, gradient + l2 * (point - prior)

    bounds = [(0, None)] * sources + [(None, None)] * labels
    fitted: Numbers = minimize(
        loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds
    ).x
    return fitted
