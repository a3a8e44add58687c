"""Logistic regressions, with a weight for each row.

`fit_logistic` is exact. `fit_roughly` takes a few steps on millions of coefficients, and
`fit_conditional_logit` weighs a few sources that each score every class.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_softmax, softmax

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats32: TypeAlias = NDArray[np.float32]

_MAX_ITERATIONS = 1000
_STEPS_REMEMBERED = 4
_MAX_HALVINGS = 20
_SUFFICIENT_DECREASE = 1e-4
# Intercepts are the coefficients of a constant feature. A large one would slow the descent.
_CONSTANT = 0.3


@dataclass(frozen=True, slots=True, kw_only=True)
class LogisticModel:
    """A fitted multinomial logistic regression."""

    classes: NDArray[np.int64]
    """The classes that had any weight, in rising order, one for each column below."""
    coefficients: NDArray[np.float64]
    intercepts: NDArray[np.float64]

    def probabilities(self, features: ArrayLike) -> NDArray[np.float64]:
        """Return a row for each row of `features`, and a column for each class."""
        logits: NDArray[np.float64] = np.asarray(features) @ self.coefficients + self.intercepts
        return softmax(logits, axis=1)

    def predict(self, features: ArrayLike) -> NDArray[np.int64]:
        """Return the likeliest class for each row of `features`."""
        likeliest: NDArray[np.int64] = self.classes[self.probabilities(features).argmax(axis=1)]
        return likeliest


def fit_logistic(
    features: ArrayLike,
    classes: ArrayLike,
    *,
    l2: float,
    weights: ArrayLike | None = None,
) -> LogisticModel:
    """Minimise the weighted sum of the rows' cross-entropies plus `l2` / 2 × |coefficients|².

    A weight of 2 is the same as a repeated row, and the intercepts are not penalised. This is
    scikit-learn's LogisticRegression with C = 1 / `l2`, or with two classes C = 2 / `l2`.
    """
    from scipy.optimize import minimize

    x = np.asarray(features, dtype=np.float64)
    y = np.asarray(classes, dtype=np.int64)
    w = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=np.float64)
    if x.ndim != 2 or y.shape != x.shape[:1] or w.shape != y.shape:
        raise ValueError("Each row of features needs one class and one weight.")
    finite = np.isfinite(x).all() and np.isfinite(w).all()
    if not (finite and (w >= 0).all() and w.any()):
        raise ValueError("Features must be finite, and weights finite, not negative and not all 0.")
    if not w.all():
        x, y, w = x[w > 0], y[w > 0], w[w > 0]
    present, columns = np.unique(y, return_inverse=True)
    gold = np.arange(len(y)), columns
    # Dividing by the total weight makes the stopping rule the same for any number of rows.
    shares, penalty = w / w.sum(), l2 / w.sum()

    def loss_and_gradient(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        table = flat.reshape(-1, len(present))
        coefficients, intercepts = table[:-1], table[-1]
        log_probabilities = log_softmax(x @ coefficients + intercepts, axis=1)
        loss = -shares @ log_probabilities[gold] + penalty / 2 * np.sum(coefficients**2)
        errors = np.exp(log_probabilities)
        errors[gold] -= 1
        errors *= shares[:, None]
        return loss, np.vstack([x.T @ errors + penalty * coefficients, errors.sum(axis=0)]).ravel()

    table = minimize(
        loss_and_gradient,
        np.zeros((x.shape[1] + 1) * len(present)),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_ITERATIONS, "gtol": 1e-6, "ftol": 1e-12},
    ).x.reshape(-1, len(present))
    return LogisticModel(classes=present, coefficients=table[:-1], intercepts=table[-1])


def fit_roughly(
    features: Floats32 | csr_array,
    classes: NDArray[np.intp] | NDArray[np.bool_],
    start: Floats32,
    *,
    l2: float,
    weights: Floats32,
    offsets: Floats32,
    steps: int,
) -> Floats32:
    """Take some `steps` down the loss of `fit_logistic`, in single precision.

    `start` and the result have a column for each class, a row for each feature, and a last row of
    intercepts, which are penalised too. `offsets` are added to each row's logits during the fit.
    If `classes` and `weights` have a column for each class, each is a yes-or-no question.
    """
    gold = np.arange(len(classes)), classes

    def one_of_all(logits: Floats32) -> tuple[np.float32, Floats32]:
        logits -= logits.max(axis=1, keepdims=True)
        errors = np.exp(logits)
        totals = errors.sum(axis=1)
        loss = weights @ (np.log(totals) - logits[gold])
        errors *= (weights / totals)[:, None]
        errors[gold] -= weights
        return loss, errors

    def yes_or_no(logits: Floats32) -> tuple[np.float32, Floats32]:
        surprises = np.logaddexp(np.float32(0), np.where(classes, -logits, logits))
        return np.vdot(weights, surprises), weights * (expit(logits) - classes)

    def loss_and_gradient(table: Floats32) -> tuple[float, Floats32]:
        logits = features @ table[:-1] + _CONSTANT * table[-1] + offsets
        loss, errors = (one_of_all if classes.ndim == 1 else yes_or_no)(logits)
        loss = loss + l2 / 2 * np.vdot(table, table)
        gradient = l2 * table
        gradient[:-1] += features.T @ errors
        gradient[-1] += _CONSTANT * errors.sum(axis=0)
        return float(loss), gradient

    table = start.copy()
    table[-1] /= _CONSTANT
    table = _descend(loss_and_gradient, table, steps)
    table[-1] *= _CONSTANT
    return table


def fit_conditional_logit(
    scores: NDArray[np.float64],
    classes: NDArray[np.intp],
    *,
    weights: NDArray[np.float64],
    prior: NDArray[np.float64],
    l2: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return a weight of 0 or more for each source, followed by an offset for each class.

    `scores` are rows × classes × sources. All classes share the weights, so a few hundred rows are
    enough for dozens of them. Each number is drawn towards its `prior` by its `l2`.
    """
    from scipy.optimize import minimize

    if not len(classes):
        return prior
    _, count, sources = scores.shape
    weights, gold = weights / weights.mean(), (np.arange(len(classes)), classes)
    flat = scores.reshape(-1, sources)

    def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = (flat @ point[:sources]).reshape(-1, count) + point[sources:]
        log_probabilities = log_softmax(logits, axis=1)
        errors = np.exp(log_probabilities)
        errors[gold] -= 1
        errors *= weights[:, None]
        gradient = np.concatenate([errors.ravel() @ flat, errors.sum(axis=0)])
        loss = -weights @ log_probabilities[gold] + l2 @ (point - prior) ** 2 / 2
        return loss, gradient + l2 * (point - prior)

    bounds = [(0, None)] * sources + [(None, None)] * count
    fitted: NDArray[np.float64] = minimize(
        loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6
    ).x
    return fitted


def _descend(
    loss_and_gradient: Callable[[Floats32], tuple[float, Floats32]], point: Floats32, steps: int
) -> Floats32:
    """Run L-BFGS. SciPy's works in doubles, and on a million numbers costs more than the loss."""
    history: deque[tuple[Floats32, Floats32, float]] = deque(maxlen=_STEPS_REMEMBERED)
    loss, gradient = loss_and_gradient(point)
    scale = 1 / (float(np.linalg.norm(gradient)) or 1)
    for _ in range(steps):
        step, parts = -gradient, []
        for moved, change, curvature in reversed(history):
            parts.append(float(np.vdot(moved, step)) / curvature)
            step -= parts[-1] * change
        step *= scale
        for (moved, change, curvature), part in zip(history, reversed(parts), strict=True):
            step += (part - float(np.vdot(change, step)) / curvature) * moved
        for _ in range(_MAX_HALVINGS):
            new_loss, new_gradient = loss_and_gradient(new_point := point + step)
            if new_loss < loss + _SUFFICIENT_DECREASE * np.vdot(gradient, step):
                break
            step /= 2
        else:
            break  # Single precision can tell no more.
        change = new_gradient - gradient
        point, loss, gradient = new_point, new_loss, new_gradient
        if (curvature := float(np.vdot(step, change))) <= 0:
            break
        history.append((step, change, curvature))
        scale = curvature / float(np.vdot(change, change))
    return point
