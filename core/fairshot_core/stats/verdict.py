"""Whether the groups' true recalls differ, and by more than the tolerance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

import numpy as np

from fairshot_core.stats.counts import Cell, Counts, comparable
from fairshot_core.stats.gaps import ALPHA, gap_bounds
from fairshot_core.stats.resampling import Floats, Integers, Interval

_PERMUTATIONS = 2000
_BATCH = 250  # permutations at a time, which bounds the memory that very many groups take

_Statistic: TypeAlias = Callable[[Integers, Integers], Floats]
"""From one label's hits (permutations × groups) and supports to a value for each permutation."""


class Verdict(StrEnum):
    EXCEEDS_TOLERANCE = "exceeds-tolerance"
    WITHIN_TOLERANCE = "within-tolerance"
    GAP_DETECTED = "gap-detected"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """The verdict and its evidence, which are None when no label has two groups."""

    verdict: Verdict | None
    p_value: float | None
    """Also None when no label has two cells of `min_support` rows."""
    gap_bounds: Interval | None
    noise_floor: float | None
    small_cells: tuple[Cell, ...]


def assess(counts: Counts, *, tolerance: float, min_support: int, seed: int) -> Assessment:
    """Judge `counts`, which must hold one row for each distinct text and group."""
    cells = counts.cells()
    small = tuple(cell for cell in cells if cell.support < min_support)
    bounds = gap_bounds(counts)
    p_value = _p_value([cell for cell in cells if cell.support >= min_support], seed)

    if bounds is None:
        verdict = None
    elif bounds[0] > tolerance:
        verdict = Verdict.EXCEEDS_TOLERANCE
    elif bounds[1] <= tolerance and not small:
        verdict = Verdict.WITHIN_TOLERANCE
    elif p_value is not None and p_value < ALPHA:
        verdict = Verdict.GAP_DETECTED
    else:
        verdict = Verdict.INCONCLUSIVE
    return Assessment(
        verdict=verdict,
        p_value=p_value,
        gap_bounds=bounds,
        # Small cells count here because they count in 1-GAP, which this is read against.
        noise_floor=_noise_floor(cells, seed),
        small_cells=small,
    )


def _p_value(cells: Sequence[Cell], seed: int) -> float | None:
    labels = _hits_and_support(cells)
    if not labels:
        return None
    observed = max(_chi_square(hits[None], support)[0] for hits, support in labels)
    # The same table in another order must count as a tie, despite rounding.
    as_large = _largest_when_shuffled(labels, _chi_square, seed) >= observed * (1 - 1e-9)
    return (1 + int(as_large.sum())) / (1 + _PERMUTATIONS)


def _noise_floor(cells: Sequence[Cell], seed: int) -> float | None:
    labels = _hits_and_support(cells)
    return float(1 - _largest_when_shuffled(labels, _gap, seed).mean()) if labels else None


def _hits_and_support(cells: Sequence[Cell]) -> list[tuple[Integers, Integers]]:
    return [
        (np.array([cell.hits for cell in same]), np.array([cell.support for cell in same]))
        for same in comparable(cells)
    ]


def _largest_when_shuffled(
    labels: Sequence[tuple[Integers, Integers]], statistic: _Statistic, seed: int
) -> Floats:
    """Shuffle each label's hits among its groups, and take the largest statistic over labels."""
    random = np.random.default_rng(seed)
    largest = np.zeros(_PERMUTATIONS)
    for hits, support in labels:
        for batch in largest.reshape(-1, _BATCH):
            shuffled = random.multivariate_hypergeometric(support, int(hits.sum()), _BATCH)
            np.maximum(batch, statistic(shuffled, support), out=batch)
    return largest


def _chi_square(hits: Integers, support: Integers) -> Floats:
    pooled = hits[0].sum() / support.sum()
    if pooled in (0, 1):
        return np.zeros(len(hits))
    deviations = (hits - pooled * support) ** 2 / (support * pooled * (1 - pooled))
    return np.asarray(deviations.sum(axis=1))


def _gap(hits: Integers, support: Integers) -> Floats:
    return np.asarray(np.ptp(hits / support, axis=1))
