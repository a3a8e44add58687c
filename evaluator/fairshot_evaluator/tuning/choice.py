"""The choice among set-ups that were measured on the same rows.

A task that was never tuned gets the one that is expected to do best. A tuned one keeps what it has,
unless a paired test finds another clearly better.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairshot_core.stats.gaps import ALPHA
from fairshot_evaluator.tuning import DEFAULT_MAX_F1_LOSS
from fairshot_evaluator.tuning.candidates import Candidate
from fairshot_evaluator.tuning.sample import SearchSample
from fairshot_selectors.questions import Numbers

_PARTS = 10  # So that many labels take little memory.

Reason: TypeAlias = Literal[
    "best-expected",
    "more-accurate",
    "fairer",
    "as-asked",
    "above-random",
    "nothing-better",
    "nothing-above-random",
]


@dataclass(frozen=True, slots=True)
class Recommendation:
    """The chosen set-up, and why it was chosen."""

    candidate: Candidate
    reason: Reason

    @property
    def changes(self) -> bool:
        """Whether it replaces the current set-up."""
        return self.reason not in ("nothing-better", "nothing-above-random")


def shortlist(
    candidates: Sequence[Candidate], max_f1_loss: float, floors: Sequence[Candidate] = ()
) -> list[Candidate]:
    """Return the most accurate set-up and those that buy fairness cheaply, the best first.

    Ties go to the earlier. None is listed that is no better than guessing. Unless the user has
    raised `max_f1_loss`, fairness is not bought by falling clearly below one of the `floors`.
    """
    useful = [candidate for candidate in candidates if candidate.figures.above_random]
    if not useful:
        return []
    best = max(useful, key=lambda candidate: candidate.macro_f1)
    floors = floors if max_f1_loss <= DEFAULT_MAX_F1_LOSS else ()
    # Evenness that does nothing for the worst-served group only pulls the others down.
    lifting = [
        candidate
        for candidate in useful
        if candidate.macro_f1 >= best.macro_f1 - max_f1_loss
        and candidate.worst_group_recall > best.worst_group_recall
        and not any(_is_more_accurate(floor, candidate, ALPHA) for floor in floors)
    ]
    return sorted([best, *lifting], key=lambda listed: -listed.macro_f1 - listed.fairness)


def replacement(
    shortlisted: Sequence[Candidate], current: Candidate, *, finalists: int
) -> Recommendation | None:
    """Return the first that is clearly better than a tuned task's `current` set-up, if any is.

    `finalists` counts all the set-ups that a search may set against it. By Bonferroni's correction,
    chance alone lets one of them through in at most 5% of searches.
    """
    if shortlisted and not current.figures.above_random:
        return Recommendation(shortlisted[0], "above-random")
    sample = current.sample
    alpha = ALPHA / finalists / (2 if sample.has_groups else 1)
    for candidate in shortlisted:
        if candidate is current:
            break
        if _is_more_accurate(candidate, current, alpha):
            return Recommendation(candidate, "more-accurate")
        lifts = candidate.worst_group_recall > current.worst_group_recall
        if lifts and _p_value(sample.unevenness, current.hits, candidate.hits, sample) < alpha:
            return Recommendation(candidate, "fairer")
    return None


def _is_more_accurate(first: Candidate, second: Candidate, alpha: float) -> bool:
    if first.macro_f1 <= second.macro_f1:
        return False
    return _p_value(first.sample.macro_f1, first.predicted, second.predicted, first.sample) < alpha


def _p_value(
    figure: Callable[[NDArray[Any]], Numbers],
    first: NDArray[Any],
    second: NDArray[Any],
    sample: SearchSample,
) -> float:
    """Test whether `first` has the higher figure, by swapping the two set-ups within rows."""
    # With a line for each label, a row's answers trade places together.
    draws = sample.swaps[:, None] if first.ndim > 1 else sample.swaps
    by_chance = np.concatenate(
        [
            figure(np.where(swaps, second, first)) - figure(np.where(swaps, first, second))
            for swaps in np.array_split(draws, _PARTS)
        ]
    )
    return float(np.mean(by_chance >= figure(first) - figure(second) - 1e-12))
