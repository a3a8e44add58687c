"""Whether a classifier's confidence can be believed."""

import numpy as np
from numpy.typing import ArrayLike

BINS = 10


def calibration_error(confidences: ArrayLike, correct: ArrayLike) -> float | None:
    """Return the mean distance of confidence from accuracy, over ten bins of equal size.

    It is None without rows. Rows of equal confidence share their hits, so order does not matter.
    """
    levels, level, sizes = np.unique(confidences, return_inverse=True, return_counts=True)
    if not len(levels):
        return None
    excess = np.repeat(levels - np.bincount(level, np.asarray(correct, float)) / sizes, sizes)
    return float(sum(abs(part.sum()) for part in np.array_split(excess, BINS)) / len(excess))
