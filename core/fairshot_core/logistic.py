"""Multinomial logistic regression, with a weight for each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

_MAX_ITERATIONS = 1000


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
    features: ArrayLike | csr_array,
    classes: ArrayLike,
    *,
    l2: float,
    weights: ArrayLike | None = None,
    iterations: int = _MAX_ITERATIONS,
) -> LogisticModel:
    """Minimise the weighted sum of the rows' cross-entropies plus `l2` / 2 × |coefficients|².

    A weight of 2 is the same as a repeated row, and the intercepts are not penalised. This is
    scikit-learn's LogisticRegression with C = 1 / `l2`, or with two classes C = 2 / `l2`.
    """
    sparse = isinstance(features, csr_array)
    x: Any = features if sparse else np.asarray(features)
    x = x.astype(np.float64, copy=False)
    y = np.asarray(classes, dtype=np.int64)
    w = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=np.float64)
    if x.ndim != 2 or y.shape != x.shape[:1] or w.shape != y.shape:
        raise ValueError("Each row of features needs one class and one weight.")
    finite = np.isfinite(x.data if sparse else x).all() and np.isfinite(w).all()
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
        options={"maxiter": iterations, "gtol": 1e-6, "ftol": 1e-12},
    ).x.reshape(-1, len(present))
    return LogisticModel(classes=present, coefficients=table[:-1], intercepts=table[-1])
