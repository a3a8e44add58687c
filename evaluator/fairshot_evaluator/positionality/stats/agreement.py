"""Krippendorff's α, in time that does not grow with the number of points on the scale."""

from typing import Literal, TypeAlias

import numpy as np

from fairshot_core.stats.bootstrap import Floats, Integers
from fairshot_evaluator.positionality.stats.panel import Panel, Undefined

Level: TypeAlias = Literal["ordinal", "interval", "nominal"]


def alpha(panel: Panel, level: Level = "ordinal") -> float | Undefined:
    """Items are the units. One with a single rating pairs with nothing, and so plays no part."""
    cells = panel.cells
    pairable = panel.counts[cells.row] > 1
    if not pairable.any():
        return Undefined("no item was rated by two of the group")
    _, unit = np.unique(cells.row[pairable], return_inverse=True)
    values, point = np.unique(cells.value[pairable], return_inverse=True)
    if len(values) == 1:
        return Undefined("the items with several ratings all got the same one")
    count = cells.count[pairable].astype(float)
    totals = np.asarray(np.bincount(point, count), float)
    if level == "ordinal":  # Its distance between two points is that between their mid-ranks.
        values = np.cumsum(totals) - totals / 2
    positions = None if level == "nominal" else values
    within = _distances(unit, count, None if positions is None else positions[point])
    overall = _distances(np.zeros(len(totals), np.int64), totals, positions)[0]
    observed = (within / (np.bincount(unit, count) - 1)).sum()
    return float(1 - observed / (overall / (totals.sum() - 1)))


def _distances(unit: Integers, count: Floats, position: Floats | None) -> Floats:
    """Each unit's sum of squared distances over pairs of ratings: without positions, 0 or 1."""
    size = np.bincount(unit, count)
    if position is None:
        return np.asarray(size**2 - np.bincount(unit, count**2), float)
    mean = np.bincount(unit, count * position) / size
    return np.asarray(2 * size * np.bincount(unit, count * (position - mean[unit]) ** 2), float)
