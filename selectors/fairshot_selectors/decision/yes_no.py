"""The statistics of a yes-or-no question for each label: weights, thresholds and confidence."""

import numpy as np
from scipy.special import expit, log_expit, logit

from fairshot_selectors.questions import Mask, Numbers

_LOWEST_THRESHOLD = 0.05
# F1 is highest if a label that nothing predicts goes to every text, which would flag them all. So
# unless it gains this much on that, it is given only where it is this much likelier than usual.
_LEAST_GAIN, _LEAST_LIFT = 1.05, 1.2
_ROUNDS = 20
_L2_ON_WHOLE = 4.0


def fit_yes_no(
    sources: Numbers, gold: Mask, *, weights: Numbers, prior: Numbers, l2: Numbers
) -> Numbers:
    """Return a weight of 0 or more for each source, followed by an offset for each label.

    `sources` are rows × labels × sources, and the result gives each label's log-odds. All labels
    share the weights. Each number is drawn towards its `prior` by its `l2`.
    """
    from scipy.optimize import minimize

    if not len(gold):
        return prior
    count, weights = sources.shape[2], (weights / weights.mean())[:, None]

    def loss_and_gradient(point: Numbers) -> tuple[float, Numbers]:
        logits = sources @ point[:count] + point[count:]
        errors = weights * (expit(logits) - gold)
        gradient = np.concatenate([errors.ravel() @ sources.reshape(-1, count), errors.sum(axis=0)])
        loss = (weights * log_losses(logits, gold)).sum() + l2 @ (point - prior) ** 2 / 2
        return loss, gradient + l2 * (point - prior)

    bounds = [(0, None)] * count + [(None, None)] * gold.shape[1]
    fitted: Numbers = minimize(
        loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7
    ).x
    return fitted


def log_losses(logits: Numbers, answers: Mask) -> Numbers:
    """Return how surprising each answer is, given the log-odds of a yes."""
    return np.asarray(-log_expit(np.where(answers, logits, -logits)))


def f1_thresholds(logits: Numbers, weights: Numbers) -> Numbers:
    """Return, as log-odds, each label's threshold for the highest F1, given calibrated `logits`.

    That is half of the F1 that it leads to (Lipton and others, "Optimal thresholding of classifiers
    to maximize F1 measure", 2014). Trying every threshold would chase the luck of a few rows.
    """
    chances, weights = expit(logits), weights / weights.sum()
    shares = weights @ chances
    thresholds = np.zeros_like(shares)
    for _ in range(_ROUNDS):
        given = chances >= thresholds
        thresholds = weights @ (chances * given) / (shares + weights @ given).clip(min=1e-12)
    predictable = thresholds > _LEAST_GAIN * shares / (1 + shares)
    thresholds = np.where(predictable, thresholds, _LEAST_LIFT * shares)
    return np.asarray(logit(thresholds.clip(_LOWEST_THRESHOLD, 0.5)))


def whole_log_odds(logits: Numbers, given: Mask) -> Numbers:
    """Return the log-odds that all of a row's answers are right, if labels were independent."""
    surprise = log_losses(logits, given).sum(axis=-1).clip(1e-12, 700)
    return np.asarray(-np.log(np.expm1(surprise)))


def fit_whole(logits: Numbers, given: Mask, gold: Mask, weights: Numbers) -> tuple[float, float]:
    """Return a slope and an offset for `whole_log_odds`, since labels are not independent."""
    slope, offset = fit_yes_no(
        whole_log_odds(logits, given)[:, None, None],
        np.asarray((given == gold).all(axis=1, keepdims=True)),
        weights=weights,
        prior=np.array([1.0, 0.0]),
        l2=np.full(2, _L2_ON_WHOLE),
    ).tolist()
    return slope, offset
